package agent

import (
	"cmp"
	"maps"
	"slices"

	"neutrino/agent/fetch"
	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
	"neutrino/agent/wiring"
	"neutrino/control/rpc"
)

// takeUpdate puts the fetcher's news in the replica.
func (a *Agent) takeUpdate(update fetch.Update) {
	for ref, object := range update.ByRef {
		if (ref.Kind == rpc.KindNetwork || ref.Kind == rpc.KindRouter) && a.replica.Has(ref) == (object == nil) {
			a.releasesChanged.Raise() // the server must know which of them the host holds
		}
	}
	a.replica.Apply(update.ByRef)
	a.moves.Amend(update.ByRef)
	a.replica.EditWiring(func(wiring *state.Wiring) { wiring.TunnelType = update.TunnelType })
	a.desired.TunnelType, a.desired.LocalIP = update.TunnelType, a.config.LocalIP
	a.covered = update.Tickets
	a.fetched = cmp.Or(update.Sync, a.fetched)
	hostsChanged := false
	for ref := range update.ByRef {
		hostsChanged = hostsChanged || ref.Kind == rpc.KindHost
	}
	if update.Sync != nil || hostsChanged {
		a.readUnderlay()
	}
}

// takeObserved puts the reconciler's news in the replica.
func (a *Agent) takeObserved(found wiring.Observed) {
	a.observed = found
	// The switch logs its own ill health.
	if a.edges.Switch.Health().Problem() == "" {
		a.wiringTrouble.Note(found.Err)
	}
	a.floodLink.Store(found.FloodLink)
	a.replica.Plugs.Replace(found.Plugs)
	a.replica.Devices.Replace(found.Devices)
	a.replica.DeviceMACs.Replace(found.MACs)
	a.replica.VLANs.Replace(found.VLANs)
	a.replica.EditWiring(func(wiring *state.Wiring) {
		wiring.FloodLinkIfindex, wiring.Physical = found.FloodLink, found.Physical
		wiring.Finisher, wiring.Merger = found.Finisher, found.Merger
	})
	if plugged := a.replica.Plugs.IDs(); !slices.Equal(plugged, a.plugged) {
		a.plugged, a.pluggedTicket = plugged, a.fetcher.SetPlugged(plugged)
	}
}

// readUnderlay starts a full sync if the MTU has changed, since the server must hear of that.
func (a *Agent) readUnderlay() {
	a.underlay.Read()
	a.desired.Underlay, a.desired.Exits = a.underlay.Uplinks, a.underlay.Exits
	if before := a.underlayMTU.Swap(int64(a.underlay.MTU)); before != 0 && before != int64(a.underlay.MTU) {
		a.fetcher.RequestSync()
	}
}

func (a *Agent) endpoint() rpc.Endpoint {
	return rpc.Endpoint{
		TunnelIP: a.config.LocalIP, TunnelType: a.config.TunnelType, UnderlayMTU: int(a.underlayMTU.Load()),
		PhysicalNetworks: append(slices.Sorted(maps.Keys(a.config.BridgeMappings)), a.config.RoutedNetworks...), RoutedNetworks: a.config.RoutedNetworks,
		ECN: true, KeepsRelaying: true, IntegrationBridge: a.config.IntegrationBridge,
	}
}

// readFlags copies into the replica what other goroutines know of this host's agents and links.
func (a *Agent) readFlags() {
	disabled, dead := map[string]bool{}, map[string]bool{}
	for _, m := range a.managers {
		if m.heartbeat.Disabled.Load() {
			disabled[string(m.heartbeat.State.Load().AgentType)] = true
		}
	}
	for name := range a.observed.Physical {
		if !a.elections.Linked(election.LinkOf(name)) {
			dead[name] = true
		}
	}
	a.replica.Disabled.Replace(disabled)
	a.replica.DeadLinks.Replace(dead)
}
