package agent

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"neutrino/agent/routes"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

func (a *Agent) prepareRoutes() {
	a.routes = routes.NewWriter(a.edges.Links, a.config.RouteTable, a.trouble("routes", "cannot bring the announced routes up to date"), a.wake.Raise)
	a.desired.Routed = a.config.RoutedNetworks
	// Empty maps serve no route that may be left.
	if settings, err := tables.Settings.In(a.edges.Tables).All(); err == nil && len(settings) == 0 {
		a.routes.Settle()
	}
	if a.replica.RoutesAny() {
		a.protectBus(a.busAddresses(context.Background()))
	}
}

// followBus keeps finding the bus's addresses, which tenants must not reach by way of a routed network.
func (a *Agent) followBus(ctx context.Context) {
	const interval = 10 * time.Second
	for len(a.config.RoutedNetworks) > 0 && ctx.Err() == nil {
		worker.Sleep(ctx, interval, nil)
		found := a.busAddresses(ctx)
		a.post(func() {
			a.protectBus(found)
			a.readUnderlay() // A new BGP session need not change any route.
		})
	}
}

func (a *Agent) busAddresses(ctx context.Context) (found []netip.Addr) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, node := range a.edges.BusURLs() {
		if parsed, err := url.Parse(node); err == nil {
			addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", parsed.Hostname()) // the next round tries again
			found = append(found, addresses...)
		}
	}
	return found
}

// protectBus forgets no address, since a name that cannot be resolved now may still lead there.
func (a *Agent) protectBus(found []netip.Addr) {
	a.replica.EditWiring(func(wiring *state.Wiring) {
		for _, address := range found {
			if address = address.Unmap().WithZone(""); !slices.Contains(wiring.Bus, address) {
				wiring.Bus = append(slices.Clip(wiring.Bus), address)
			}
		}
	})
}

// askWitnesses finds out whether a host that is alone is the last one left, or has been cut off. On a segment
// it would hear the others announce. Here it would go on drawing its share of all traffic, and lose that.
func (a *Agent) askWitnesses(ctx context.Context) {
	const interval = 500 * time.Millisecond
	for turn := 0; a.gateways != nil && len(a.config.RoutedNetworks) > 0 && ctx.Err() == nil; turn++ {
		worker.Sleep(ctx, interval, nil)
		silent := a.gateways.SilentWhileAlone()
		if len(silent) == 0 {
			continue
		}
		brief, cancel := context.WithTimeout(ctx, 5*time.Second)
		// With no answer it stays, as it would without a server.
		if reached, _ := rpc.IsReached.Do(brief, a.link, rpc.ID{ID: silent[turn%len(silent)]}); reached {
			a.shownOutcast.Store(time.Now().UnixNano())
			turn-- // That host is the likeliest to show it again.
		}
		cancel()
	}
}
