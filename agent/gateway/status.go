package gateway

import (
	"cmp"
	"maps"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/local"
	"neutrino/loader"
)

var kindNames = map[loader.AddressKind]string{loader.AddressRouter: "router", loader.AddressFloating: "floating_ip", loader.AddressVIP: "vip"}

// Status may be called from any goroutine. It is empty until the first Configure.
func (w *Watcher) Status() local.Gateways {
	status := local.Gateways{Standings: w.standings(), Addresses: []local.AddressStatus{}}
	fabric := w.fabric.Load()
	if fabric == nil {
		return status
	}
	for _, r := range w.election.Results() {
		var hosts []string
		for _, host := range append([]uint16{r.Home}, r.Hosts...) {
			if name := fabric.Hosts[host].Name; name != "" && !slices.Contains(hosts, name) {
				hosts = append(hosts, name)
			}
		}
		var announcers []string
		for _, host := range r.Announcers {
			announcers = append(announcers, fabric.Hosts[host].Name)
		}
		for _, address := range r.Addresses {
			if r.Routed && address.Ip.Addr().IsLinkLocalUnicast() {
				continue
			}
			status.Addresses = append(status.Addresses, local.AddressStatus{
				Address: address.Ip.Addr(), VNI: address.Vni, Kind: kindNames[r.Kind], Holder: fabric.Hosts[r.Active].Name, Announced: r.Announce, Hosts: hosts,
				Routed: r.Routed, Announcers: announcers,
			})
		}
	}
	slices.SortFunc(status.Addresses, func(a, b local.AddressStatus) int {
		return cmp.Or(cmp.Compare(a.VNI, b.VNI), a.Address.Compare(b.Address))
	})
	return status
}

// Findings says what is wrong with this host's links, by physical network. Do not modify the result.
func (w *Watcher) Findings() map[string]string { return *w.findings.Load() }

func (w *Watcher) standings() []local.HostStanding {
	own, peers := []local.HostStanding{}, []local.HostStanding{}
	fabric, states := w.fabric.Load(), w.states.Load()
	if states == nil {
		return own
	}
	for name := range fabric.Uplinks {
		own = append(own, local.HostStanding{Host: fabric.Self.Name, PhysicalNetwork: name, Standing: states.OwnOn(election.LinkOf(name)).String()})
	}
	for who, peer := range states.Peers {
		if name := fabric.PhysicalNetwork(who); name != "" {
			peers = append(peers, local.HostStanding{Host: fabric.Hosts[who.Host].Name, PhysicalNetwork: name, Standing: peer.State.String(), AgentStopped: !peer.Stopped.IsZero()})
		}
	}
	byName := func(a, b local.HostStanding) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PhysicalNetwork, b.PhysicalNetwork))
	}
	slices.SortFunc(own, byName)
	slices.SortFunc(peers, byName)
	return append(own, peers...)
}

// SilentWhileAlone names the watched hosts, in order, if this one hears none of them.
func (w *Watcher) SilentWhileAlone() (names []string) {
	states, fabric := w.states.Load(), w.fabric.Load()
	if states == nil || !slices.Contains(slices.Collect(maps.Values(states.Own)), loader.StateAlone) {
		return nil
	}
	for who := range states.Peers {
		names = append(names, fabric.Hosts[who.Host].Name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
