package dhcp

import (
	"fmt"
	"testing"

	"github.com/mdlayher/ndp"

	"neutrino/control/model"
)

func TestWhatIsNoLongerOfferedIsWithdrawn(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*workload)
		want   string
	}{
		"nothing":     {func(*workload) {}, ""},
		"the router":  {func(w *workload) { w.routers = nil }, "router 0s, route fd09:: 0s"},
		"a route":     {func(w *workload) { w.network.Subnets[1].HostRoutes = nil }, "router 2h30m0s, route fd09:: 0s"},
		"a server":    {func(w *workload) { w.network.Subnets[1].DNSNameservers = nil }, "router 2h30m0s, servers [fd00::53] 0s"},
		"the address": {func(w *workload) { w.port.FixedIPs = nil }, "router 0s, prefix fd00:: 0s, route fd09:: 0s, servers [fd00::53] 0s"},
	} {
		w := newWorkload(modeSLAAC, modeSLAAC)
		w.network.Subnets[1].HostRoutes = []model.Route{{Destination: prefix("fd09::/64"), NextHop: addr("fd00::1")}}
		before := Advertisements(w.port, w.network, w.routers)
		test.change(&w)
		got := ""
		for _, frame := range before.Withdrawn(Advertisements(w.port, w.network, w.routers)).Frames() {
			ra := must(ndp.ParseMessage(frame[54:])).(*ndp.RouterAdvertisement)
			if got += fmt.Sprint("router ", ra.RouterLifetime); model.MAC(frame[6:]) != routerMAC {
				t.Errorf("%s: the sender is %s", name, model.MAC(frame[6:]))
			}
			for _, option := range ra.Options {
				switch o := option.(type) {
				case *ndp.PrefixInformation:
					got += fmt.Sprint(", prefix ", o.Prefix, " ", o.ValidLifetime)
				case *ndp.RouteInformation:
					got += fmt.Sprint(", route ", o.Prefix, " ", o.RouteLifetime)
				case *ndp.RecursiveDNSServer:
					got += fmt.Sprint(", servers ", o.Servers, " ", o.Lifetime)
				}
			}
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
