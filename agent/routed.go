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
		a.post(func() { a.protectBus(found) })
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
