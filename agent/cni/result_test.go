package cni

import (
	"net/netip"
	"testing"

	current "github.com/containernetworking/cni/pkg/types/100"
)

func TestAResultFollowsThatOfAnEarlierPlugin(t *testing.T) {
	c := &call{config: config{PrevResult: []byte(`{"cniVersion": "1.0.0", "interfaces": [{"name": "lo"}], "ips": [{"interface": 0, "address": "127.0.0.1/8"}]}`)}}
	own := &current.Result{
		Interfaces: []*current.Interface{{Name: "eth0"}},
		IPs:        []*current.IPConfig{{Interface: new(0), Address: ipNet(netip.MustParsePrefix("10.0.0.5/24"))}},
	}
	all, err := c.afterPrevious(own)
	if err != nil || len(all.IPs) != 2 || all.Interfaces[*all.IPs[0].Interface].Name != "lo" || all.Interfaces[*all.IPs[1].Interface].Name != "eth0" {
		t.Errorf("got %+v and %v", all, err)
	}
}
