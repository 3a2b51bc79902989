package connsync

import (
	"encoding/gob"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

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
	if err := e.answer(t.Context(), near, "peer"); err == nil || !strings.Contains(err.Error(), "secret") {
		t.Errorf("a stranger was answered, with error %v", err)
	}
}

func TestAHostAsksOnlyWhatItNeeds(t *testing.T) {
	vip := func(last byte) loader.AddressKey {
		return loader.NewAddressKey(1, netip.AddrFrom4([4]byte{10, 0, 0, last}))
	}
	limited := conntrack.Pool{Hosts: map[uint32]uint16{10: 0, 11: 2, 12: 2}, Limited: []uint32{7}}
	wanted, counted, _ := New(Config{}).subscriptions(map[string]conntrack.Balancer{
		"limited": {VIP: vip(1), Pools: []conntrack.Pool{limited}},
		"checked": {VIP: vip(2), Checkers: []uint16{4}, Pools: []conntrack.Pool{{Hosts: map[uint32]uint16{13: 2, 14: 3}}}},
	}, nil)
	if want := (map[uint16]subscription{0: {Listeners: []uint32{7}}, 2: {Listeners: []uint32{7}}, 4: {Balancers: []string{"checked"}}}); !reflect.DeepEqual(wanted, want) || len(counted) != 1 {
		t.Errorf("it asks for %v, and counts %v", wanted, counted)
	}
}

func TestVerdictsLastWhileTheirHostIsHeard(t *testing.T) {
	var board Board
	now, asked := time.Now(), []string{"web"}
	expect := func(what string, after time.Duration, want Finding) {
		t.Helper()
		if findings := board.TakeFindings(now.Add(after)); findings == nil || findings["web"][7] != want || findings["other"] != nil {
			t.Errorf("%s: the findings are %v, want %v", what, findings, want)
		}
	}
	board.hear(1, asked, map[string]Verdicts{"web": {7: true}, "other": {8: false}}, now)
	board.hear(2, asked, map[string]Verdicts{"web": {7: false}}, now)
	expect("while both speak", 0, Finding{Passes: true, Fails: true})
	board.hear(2, asked, nil, now.Add(3*time.Second))
	expect("once the first is silent", 3*time.Second, Finding{Fails: true})
	board.hear(2, asked, map[string]Verdicts{"web": nil}, now.Add(4*time.Second))
	expect("once the second has stopped checking", 4*time.Second, Finding{Passes: true})
	expect("in the end", time.Minute, Finding{})
}
