package hostnet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// RouteProtocol marks Neutrino's routes in the kernel.
const RouteProtocol = 242

// Route is a blackhole route for a routing daemon to announce. The programs take its packets before the kernel routes them.
type Route struct {
	Prefix netip.Prefix `json:"prefix"`
	Table  uint32       `json:"table"`
	Metric uint32       `json:"metric"`
}

func (r Route) String() string { return fmt.Sprintf("%s in table %d", r.Prefix, r.Table) }

func (r Route) request() *netlink.Route {
	address := r.Prefix.Addr()
	return &netlink.Route{
		Dst:   &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(r.Prefix.Bits(), address.BitLen())},
		Table: int(r.Table), Priority: int(r.Metric), Type: unix.RTN_BLACKHOLE, Protocol: RouteProtocol,
	}
}

func prefixOf(route netlink.Route) netip.Prefix {
	if route.Dst == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := route.Dst.Mask.Size()
	return netip.PrefixFrom(addrFrom(route.Dst.IP), bits)
}

// RouteTables is the kernel's.
type RouteTables struct{}

// Routes returns Neutrino's, from every table.
func (RouteTables) Routes() (routes []Route, err error) {
	found, err := wholeDump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: RouteProtocol, Type: unix.RTN_BLACKHOLE},
			netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TYPE)
	})
	if err != nil {
		return nil, fmt.Errorf("list the announced routes: %w", err)
	}
	for _, route := range found {
		routes = append(routes, Route{prefixOf(route), uint32(route.Table), uint32(route.Priority)})
	}
	return routes, nil
}

// AddRoute fails if other software has the same one.
func (RouteTables) AddRoute(route Route) error {
	if err := netlink.RouteAdd(route.request()); err != nil {
		return fmt.Errorf("add the route to %s: %w", route, err)
	}
	return nil
}

// DeleteRoute succeeds if there is none.
func (RouteTables) DeleteRoute(route Route) error {
	if err := netlink.RouteDel(route.request()); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("delete the route to %s: %w", route, err)
	}
	return nil
}

// WatchRoutes calls removed, from another goroutine, whenever one of Neutrino's may have been deleted, until the result is closed.
func (RouteTables) WatchRoutes(removed func()) (io.Closer, error) {
	return subscribe(unix.RTMGRP_IPV4_ROUTE|unix.RTMGRP_IPV6_ROUTE, func(message syscall.NetlinkMessage) {
		if message.Header.Type == unix.NLMSG_OVERRUN || message.Header.Type == unix.RTM_DELROUTE && isOurRoute(message) {
			removed()
		}
	})
}

func isOurRoute(message syscall.NetlinkMessage) bool {
	return len(message.Data) >= unix.SizeofRtMsg && nl.DeserializeRtMsg(message.Data).Protocol == RouteProtocol
}
