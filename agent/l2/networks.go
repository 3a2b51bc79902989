package l2

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/gateway"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

func (p planner) network(id string) (*apply.Entries, error) {
	network, entries := p.Networks.Get(p.view, id), &apply.Entries{}
	entry := loader.Network{Number: network.Number, Mtu: uint16(network.MTU), Physical: network.Type.IsPhysical()}
	if vlan := p.VLANs.Get(p.view, id); vlan != nil {
		entry.LocalVlan = *vlan
	}
	route := loader.Route{Vni: network.VNI, Mac: loader.MACOf(p.ownMAC()), External: network.External}
	if entry.Physical {
		entry.Vlan = network.VLAN
		link, linked := p.putSegment(entries, network)
		entry.UplinkIfindex, entry.LegIfindex = link.Ifindex, link.LegIfindex
		if !linked || !p.LinkWorks(p.view, network) {
			if route.ViaHost = p.linkedHost(network); route.ViaHost != 0 {
				entry.UplinkIfindex = 0
			}
		}
		entries.Endpoints.Put(loader.NewEndpointKey(network.VNI, p.ownMAC()), loader.Endpoint{Kind: loader.EndpointFront})
	} else {
		list, err := p.floodList(network)
		if err != nil {
			return nil, err
		}
		entries.FloodLists.Put(network.VNI, list)
		if entry.LocalVlan != 0 {
			entries.LocalVLANs.Put(uint32(entry.LocalVlan), network.VNI)
		}
	}
	entries.Networks.Put(network.VNI, entry)
	entries.Tallies.Put(network.Number, loader.Present{})
	putRoutes(entries, network, route)
	return entries, nil
}

// putSegment plans a physical network's arrival, if this host has a link to it.
func (p planner) putSegment(entries *apply.Entries, network *model.Network) (link state.PhysicalLink, linked bool) {
	wiring := p.Wiring.Get(p.view, p.Self)
	if wiring == nil {
		return link, false
	}
	if link, linked = wiring.Physical[network.PhysicalNetwork]; linked {
		uplink := state.Uplink{Ifindex: link.Ifindex, VLAN: network.VLAN}
		entries.Segments.Put(segmentKey(uplink), loader.Segment{Vni: network.VNI, Underlay: slices.Contains(wiring.Underlay, uplink)})
	}
	return link, linked
}

// linkedHost picks another host with a working link to the network, or zero. Hosts pick differently, to spread the load.
func (p planner) linkedHost(network *model.Network) uint16 {
	const mostWatched = 3
	linked := slices.DeleteFunc(p.PhysicalHosts.Get(p.view, network.PhysicalNetwork), func(name string) bool { return name == p.Self })
	self := p.Hosts.Get(p.view, p.Self)
	if len(linked) == 0 || self == nil {
		return 0
	}
	first := int(self.Number) % len(linked)
	from := state.Candidates{Hosts: slices.Concat(linked[first:], linked[:first])[:min(mostWatched, len(linked))]}
	return p.Elect(p.view, network, gateway.Seat{Key: loader.AddressKey{Vni: network.VNI}}, from).Holder
}

// otherHosts appends the numbers that are not there yet of the named hosts, except this one.
func (p planner) otherHosts(numbers []uint16, names []string) []uint16 {
	for _, name := range names {
		if host := p.Hosts.Get(p.view, name); host != nil && name != p.Self && !slices.Contains(numbers, host.Number) {
			numbers = append(numbers, host.Number)
		}
	}
	return numbers
}

func (p planner) floodList(network *model.Network) (list loader.FloodList, err error) {
	hosts := p.otherHosts(nil, p.NetworkHosts.Get(p.view, network.ID))
	if len(hosts) > loader.MaxFloodHosts {
		return list, fmt.Errorf("it has ports on %d other hosts, and a broadcast can reach %d: split the network", len(hosts), loader.MaxFloodHosts)
	}
	list.WithPorts = uint16(len(hosts))
	for _, router := range p.routersOf(network) {
		for _, port := range router.Interfaces {
			hosts = p.otherHosts(hosts, p.NetworkHosts.Get(p.view, port.NetworkID))
		}
		hosts = p.otherHosts(hosts, router.GatewayHosts)
	}
	// A host that only routes here and does not fit learns of a moved address when it next asks.
	list.Total = uint16(copy(list.Hosts[:], hosts))
	return list, nil
}

func (p planner) routersOf(network *model.Network) []*model.Router {
	var routers []*model.Router
	for _, id := range network.RouterIDs {
		if router := p.Routers.Get(p.view, id); router != nil {
			routers = append(routers, router)
		}
	}
	return routers
}

// putRoutes plans the network's own routing table. Only a physical network has a gateway that is not one of our routers.
func putRoutes(entries *apply.Entries, network *model.Network, leaving loader.Route) {
	// Backwards, so that the first subnet's gateway is the one that stays.
	for _, subnet := range slices.Backward(network.Subnets) {
		route := leaving
		route.Kind = loader.RouteConnected
		entries.Routes.Put(loader.NewPrefixKey(network.Number, subnet.CIDR), route)
		if network.Type.IsPhysical() && subnet.GatewayIP.IsValid() {
			route.Kind, route.NextHop = loader.RouteVia, loader.IPOf(subnet.GatewayIP)
			entries.Routes.Put(loader.NewPrefixKey(network.Number, netip.PrefixFrom(subnet.GatewayIP, 0)), route)
		}
	}
}
