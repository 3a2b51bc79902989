package l2

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func (p planner) network(id string) {
	network := p.Networks.Get(p.View, id)
	entry := loader.Network{Number: network.Number, Mtu: uint16(network.MTU), Physical: network.Type.IsPhysical()}
	if vlan := p.VLANs.Get(p.View, id); vlan != nil {
		entry.LocalVlan = *vlan
	}
	route := loader.Route{Vni: network.VNI, Mac: loader.MACOf(p.ownMAC()), External: network.External}
	if entry.Physical {
		entry.Vlan = network.VLAN
		link, linked := p.putSegment(network)
		entry.UplinkIfindex, entry.LegIfindex = link.Ifindex, link.LegIfindex
		if p.Routes(network) {
			entry.Routed, entry.Vlan = true, link.VLAN
			entry.Mtu = uint16(min(network.MTU, cmp.Or(p.Wiring.Get(p.View, p.Self).ExitMTU, network.MTU)))
			p.putPublicSubnets(network)
		}
		if !linked || p.DeadLinks.Get(p.View, network.PhysicalNetwork) != nil {
			if route.ViaHost = p.linkedHost(network); route.ViaHost != 0 {
				entry.UplinkIfindex = 0
			}
		}
		tables.Endpoints.Put(p.Entries, loader.NewEndpointKey(network.VNI, p.ownMAC()), loader.Endpoint{Kind: loader.EndpointFrontend})
	} else {
		tables.FloodLists.Put(p.Entries, network.VNI, p.floodList(network))
		if entry.LocalVlan != 0 {
			tables.LocalVLANs.Put(p.Entries, uint32(entry.LocalVlan), network.VNI)
		}
	}
	tables.Networks.Put(p.Entries, network.VNI, entry)
	tables.Tallies.Put(p.Entries, network.Number, loader.Present{})
	p.putRoutes(network, route)
}

// putSegment plans a physical network's arrival, if this host has a link to it.
func (p planner) putSegment(network *model.Network) (link state.PhysicalLink, linked bool) {
	wiring := p.Wiring.Get(p.View, p.Self)
	if wiring == nil {
		return link, false
	}
	if link, linked = wiring.Physical[network.PhysicalNetwork]; linked && !link.Routed {
		uplink := state.Uplink{Ifindex: link.Ifindex, VLAN: network.VLAN}
		segment := segmentOf(wiring, uplink)
		segment.Vni = network.VNI
		tables.Segments.Put(p.Entries, segmentKey(uplink), segment)
	}
	return link, linked
}

// putPublicSubnets tells the uplinks which routed network an address is on. Only an admin makes one external.
func (p planner) putPublicSubnets(network *model.Network) {
	for _, subnet := range network.Subnets {
		if network.External {
			tables.Routes.Put(p.Entries, loader.NewPrefixKey(loader.FabricTable, subnet.CIDR), loader.Route{Kind: loader.RouteConnected, Vni: network.VNI})
		}
	}
}

// linkedHost picks another host with a working link to the network, or zero. Hosts pick differently, to spread the load.
func (p planner) linkedHost(network *model.Network) uint16 {
	const mostWatched = 3
	linked := slices.DeleteFunc(p.PhysicalHosts.Get(p.View, network.PhysicalNetwork), func(name string) bool { return name == p.Self })
	self := p.Hosts.Get(p.View, p.Self)
	if len(linked) == 0 || self == nil {
		return 0
	}
	first := int(self.Number) % len(linked)
	from := plan.Candidates{Hosts: slices.Concat(linked[first:], linked[:first])[:min(mostWatched, len(linked))]}
	return p.Gateway(network, election.Group{Key: loader.AddressKey{Vni: network.VNI}}, from).Active
}

// otherHosts appends the numbers that are not there yet of the named hosts, except this one.
func (p planner) otherHosts(numbers []uint16, names []string) []uint16 {
	for _, name := range names {
		if host := p.Hosts.Get(p.View, name); host != nil && name != p.Self && !slices.Contains(numbers, host.Number) {
			numbers = append(numbers, host.Number)
		}
	}
	return numbers
}

func (p planner) floodList(network *model.Network) (list loader.FloodList) {
	hosts := p.otherHosts(nil, p.NetworkHosts.Get(p.View, network.ID))
	if len(hosts) > loader.MaxFloodHosts {
		p.Fail(fmt.Errorf("it has ports on %d other hosts, and a broadcast can reach %d: split the network", len(hosts), loader.MaxFloodHosts))
		return list
	}
	list.WithPorts = uint16(len(hosts))
	for _, router := range p.routersOf(network) {
		for _, port := range router.Interfaces {
			hosts = p.otherHosts(hosts, p.NetworkHosts.Get(p.View, port.NetworkID))
		}
		hosts = p.otherHosts(hosts, router.GatewayHosts)
	}
	// A host that only routes here and does not fit learns of a moved address when it next asks.
	list.Total = uint16(copy(list.Hosts[:], hosts))
	return list
}

func (p planner) routersOf(network *model.Network) []*model.Router {
	var routers []*model.Router
	for _, id := range network.RouterIDs {
		if router := p.Routers.Get(p.View, id); router != nil {
			routers = append(routers, router)
		}
	}
	return routers
}

// putRoutes plans the network's own routing table. Only a physical network has a gateway that is not one of our routers.
func (p planner) putRoutes(network *model.Network, leaving loader.Route) {
	// Backwards, so that the first subnet's gateway is the one that stays.
	routed := p.IsRouted(network)
	for _, subnet := range slices.Backward(network.Subnets) {
		route := leaving
		route.Kind = loader.RouteConnected
		tables.Routes.Put(p.Entries, loader.NewPrefixKey(network.Number, subnet.CIDR), route)
		if network.Type.IsPhysical() && (subnet.GatewayIP.IsValid() || routed) {
			route.Kind, route.NextHop = loader.RouteVia, loader.IPOf(subnet.GatewayIP)
			tables.Routes.Put(p.Entries, loader.NewPrefixKey(network.Number, netip.PrefixFrom(subnet.CIDR.Addr(), 0)), route)
		}
	}
}
