package model

import (
	"net/netip"
	"slices"
)

// WorkloadRoutes returns the routes that a workload on the subnet should have: its host routes,
// and a default route by the gateway unless one of them is a default route already. An
// unspecified next hop means that the destination is on the link.
func (s Subnet) WorkloadRoutes() []Route {
	routes := slices.Clone(s.HostRoutes)
	if s.GatewayIP.IsValid() && !slices.ContainsFunc(routes, func(route Route) bool { return route.Destination.Bits() == 0 }) {
		routes = append(routes, Route{Destination: netip.PrefixFrom(s.GatewayIP, 0).Masked(), NextHop: s.GatewayIP})
	}
	return routes
}
