package l3

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"

	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// routingTable keeps the kinds apart. For one prefix, local outranks connected, then extra, and then the gateway's default.
type routingTable struct {
	local, connected, defaults map[netip.Prefix]loader.Route
	extra                      map[netip.Prefix][]loader.Route
}

func newRoutingTable() routingTable {
	type routes = map[netip.Prefix]loader.Route
	return routingTable{routes{}, routes{}, routes{}, map[netip.Prefix][]loader.Route{}}
}

func (t routingTable) attach(port attachment, leaving loader.Route) {
	route := func(kind loader.RouteKind, local, nextHop netip.Addr) loader.Route {
		leaving.Kind, leaving.Local, leaving.NextHop = kind, loader.IPOf(local), loader.IPOf(nextHop)
		return leaving
	}
	for _, own := range port.addresses() {
		t.local[netip.PrefixFrom(own, own.BitLen())] = route(loader.RouteLocal, own, netip.Addr{})
	}
	subnets := port.subnets()
	for _, subnet := range subnets {
		t.connected[subnet.CIDR.Masked()] = route(loader.RouteConnected, port.sourceFor(subnet), netip.Addr{})
	}
	if !port.external {
		return
	}
	for _, subnet := range subnets {
		if port.routed {
			t.defaults[netip.PrefixFrom(subnet.CIDR.Addr(), 0).Masked()] = route(loader.RouteVia, port.sourceFor(subnet), netip.Addr{})
		}
	}
	// Backwards, so that each family's first address decides.
	for _, fixed := range slices.Backward(port.FixedIPs) {
		for _, subnet := range subnets {
			if subnet.ID == fixed.SubnetID && subnet.GatewayIP.IsValid() && subnet.GatewayIP != fixed.Address {
				t.defaults[netip.PrefixFrom(fixed.Address, 0).Masked()] = route(loader.RouteVia, fixed.Address, subnet.GatewayIP)
			}
		}
	}
}

// addExtra leaves out a route whose next hop is behind a port that is out of service.
func (t routingTable) addExtra(routes []model.Route) {
	for _, extra := range routes {
		for bits := extra.NextHop.BitLen(); bits >= 0; bits-- {
			if route, ok := t.connected[netip.PrefixFrom(extra.NextHop, bits).Masked()]; ok {
				route.Kind, route.NextHop = loader.RouteVia, loader.IPOf(extra.NextHop)
				t.extra[extra.Destination.Masked()] = append(t.extra[extra.Destination.Masked()], route)
				break
			}
		}
	}
}

func hopOf(route loader.Route) loader.AddressKey {
	return loader.AddressKey{Vni: route.Vni, Ip: route.NextHop}
}

// nextHop is an address that a route leads to.
type nextHop struct {
	loader.AddressKey
	// oneOfSeveral means that its flows have another to go to.
	oneOfSeveral bool
}

// nextHops lists all of a router's, also those that its plan leaves out for now.
func (p planner) nextHops(router *model.Router) (hops []nextHop) {
	table := newRoutingTable()
	for _, port := range p.attachments(router) {
		table.attach(port, loader.Route{Vni: port.network.VNI})
	}
	table.addExtra(router.Routes)
	for prefix, route := range table.defaults {
		if table.extra[prefix] == nil && route.NextHop != (loader.IP{}) {
			hops = append(hops, nextHop{hopOf(route), false})
		}
	}
	for _, routes := range table.extra {
		for _, route := range routes {
			hops = append(hops, nextHop{hopOf(route), len(routes) > 1})
		}
	}
	return hops
}

func (p planner) routes(router *model.Router, table routingTable) {
	finish := func(prefix netip.Prefix, route loader.Route) loader.Route {
		route.Masquerade = route.External && router.EnableSNAT && prefix.Addr().Is4()
		route.Scoped = slices.ContainsFunc(router.ScopedPrefixes, func(scoped netip.Prefix) bool {
			return route.External || scoped.Bits() <= prefix.Bits() && scoped.Overlaps(prefix)
		})
		return route
	}
	via := table.defaults
	for _, prefix := range slices.SortedFunc(maps.Keys(table.extra), netip.Prefix.Compare) {
		paths := p.working(table.extra[prefix])
		if via[prefix] = paths[0]; len(paths) == 1 {
			continue
		}
		var all loader.Multipath
		for i := range min(len(paths), len(all.Routes)) {
			all.Routes[i] = finish(prefix, paths[i])
		}
		// By the prefix, so that no other's change has a packet meet the wrong routes.
		key := loader.MultipathKey{Router: router.Number, Paths: crc32.ChecksumIEEE([]byte(prefix.String())) | 1}
		for tables.Multipaths.Rows(p.Entries)[key] != (loader.Multipath{}) {
			key.Paths += 2
		}
		tables.Multipaths.Put(p.Entries, key, all)
		paths[0].Paths = key.Paths
		via[prefix] = paths[0]
	}
	for _, routes := range []map[netip.Prefix]loader.Route{via, table.connected, table.local} {
		for prefix, route := range routes {
			tables.Routes.Put(p.Entries, loader.NewPrefixKey(router.Number, prefix), finish(prefix, route))
		}
	}
}

// working leaves out of several routes those whose next hop is down, unless all are.
func (p planner) working(routes []loader.Route) []loader.Route {
	if len(routes) == 1 {
		return routes
	}
	if up := slices.DeleteFunc(slices.Clone(routes), p.isDown); len(up) > 0 {
		return up
	}
	return routes
}

func (p planner) isDown(route loader.Route) bool {
	network := p.Networks.Get(p.View, cmp.Or(p.VNINetworks.Get(p.View, fmt.Sprint(route.Vni))...))
	address := route.NextHop.Addr()
	if port := (state.Topology{Replica: p.Replica, View: p.View}).PortAt(network.ID, address); port != nil && port.Host != "" &&
		(!port.AdminStateUp || port.Status == model.StatusDown) {
		return true
	}
	for _, id := range network.RouterIDs {
		if router := p.Routers.Get(p.View, id); router != nil {
			for _, port := range router.Ports() {
				if port.NetworkID == network.ID && port.FixedIPs.Has(address) {
					return p.networkOf(router, port) == nil
				}
			}
		}
	}
	return p.SilentHops.Get(p.View, state.NeighborID(hopOf(route))) != nil
}
