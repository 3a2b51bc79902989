package connsync

import (
	"encoding/gob"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"neutrino/agent/conntrack"
	"neutrino/agent/gateway/liveness"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestOnlyAgentsMayFollowAHost(t *testing.T) {
	e := New(Config{Fabric: func() *liveness.Fabric { return &liveness.Fabric{Self: model.Host{Secret: []byte("ours")}} }})
	near, far := net.Pipe()
	defer far.Close()
	go func() {
		_ = gob.NewEncoder(far).Encode(subscription{Nonce: "n", Proof: proof(model.Host{Secret: []byte("guess")}, "subscribe", "n")})
	}()
	if err := e.answer(t.Context(), near); err == nil || !strings.Contains(err.Error(), "secret") {
		t.Errorf("a stranger was answered, with error %v", err)
	}
}

func TestAHostAsksOnlyWhatItNeeds(t *testing.T) {
	vip := func(last byte) loader.AddressKey {
		return loader.NewAddressKey(1, netip.AddrFrom4([4]byte{10, 0, 0, last}))
	}
	limited := conntrack.Pool{Hosts: map[uint32]uint16{10: 0, 11: 2, 12: 2}, Limited: []uint32{7}}
	wanted, counted, _ := New(Config{}).subscriptions([]conntrack.Balancer{
		{VIP: vip(1), Pools: []conntrack.Pool{limited}},
		{VIP: vip(2), Pools: []conntrack.Pool{{Hosts: map[uint32]uint16{13: 2, 14: 3}}}},
	}, nil)
	if want := (map[uint16]subscription{0: {Listeners: []uint32{7}}, 2: {Listeners: []uint32{7}}}); !reflect.DeepEqual(wanted, want) || len(counted) != 1 {
		t.Errorf("it asks for %v, and counts %v", wanted, counted)
	}
}
