package liveness

import (
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Fabric is what failover must know of the deployment.
type Fabric struct {
	Self       model.Host
	TunnelType model.TunnelType
	Hosts      map[uint16]model.Host
	// NextHops lead to the other hosts through the underlay.
	NextHops map[uint16]state.NextHop
	// Underlay has this host's devices on the underlay, and Uplinks those on physical networks, by name.
	Underlay []state.Uplink
	Uplinks  map[string]state.PhysicalLink
	// Exits are the devices of the routed ones, and HasDefaultRoute means that they lead outside, in each IP version that those networks have.
	Exits           []state.Exit
	HasDefaultRoute bool
	// Stale means that the lists come from a snapshot, and that the server may have changed them since.
	Stale bool
}

// Concerns reports whether a change in the replica can alter what FabricOf returns.
func Concerns(r *state.Replica, changed state.Ref) bool {
	return changed.Kind == rpc.KindHost || changed.Kind == state.KindNextHop || changed.Kind == state.KindWiring ||
		changed.Kind == rpc.KindNetwork && r.Routes(r.Networks.Get(nil, changed.ID))
}

// FabricOf copies it from a replica that has this host.
func FabricOf(r *state.Replica) Fabric {
	wiring := r.Wiring.Get(nil, r.Self)
	fabric := Fabric{
		Self: *r.Hosts.Get(nil, r.Self), Hosts: map[uint16]model.Host{}, NextHops: map[uint16]state.NextHop{},
		TunnelType: wiring.TunnelType, Underlay: wiring.Underlay, Uplinks: wiring.Physical, Stale: wiring.Restored,
		Exits: wiring.Exits, HasDefaultRoute: wiring.Default4 || wiring.Default6,
	}
	for _, id := range r.Networks.IDs() {
		if network := r.Networks.Get(nil, id); r.Routes(network) && slices.ContainsFunc(network.Subnets, func(subnet model.Subnet) bool {
			return subnet.CIDR.Addr().Is4() && !wiring.Default4 || subnet.CIDR.Addr().Is6() && !wiring.Default6
		}) {
			fabric.HasDefaultRoute = false
		}
	}
	for _, name := range r.Hosts.IDs() {
		host := r.Hosts.Get(nil, name)
		fabric.Hosts[host.Number] = *host
		if hop := r.NextHops.Get(nil, host.TunnelIP.String()); hop != nil {
			fabric.NextHops[host.Number] = *hop
		}
	}
	return fabric
}

// PhysicalNetwork names the link on which a peer is watched. It is empty for a witness.
func (f *Fabric) PhysicalNetwork(who election.Peer) string {
	for _, name := range f.Hosts[who.Host].PhysicalNetworks {
		if election.LinkOf(name) == who.Link {
			return name
		}
	}
	return ""
}

// sharesSegment reports whether this host and the peer both bridge the link.
func (m *Monitor) sharesSegment(who election.Peer) bool {
	own := m.links[who.Link]
	return who.Link != 0 && own != nil && !own.routed && !slices.Contains(m.fabric.Hosts[who.Host].RoutedNetworks, own.name)
}
