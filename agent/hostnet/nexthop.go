package hostnet

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/worker"
	"neutrino/control/model"
)

const refreshInterval = 2 * time.Second

// NextHop is how a frame for a peer leaves the host.
type NextHop struct {
	// Uplink's MTU is lowered to the route's, if that has one.
	Uplink
	Source, Destination model.MAC
	// Problem, if set, says why the peer cannot be reached yet. Keep what was written before.
	Problem string
	// Others are the route's further next hops, of those that have answered.
	Others []NextHop
}

// path is one next hop of a route, before its neighbour's MAC is known.
type path struct {
	NextHop
	next neighbour
}

type neighbour struct {
	ifindex int
	address netip.Addr
}

// Monitor follows the host's links, addresses, routes and neighbours.
type Monitor struct {
	changed worker.Signal
	events  io.Closer
	stop    chan struct{}
	stopped sync.WaitGroup

	mu sync.Mutex
	// known holds the neighbours in use, each with its last MAC, or zero before the first.
	known map[neighbour]model.MAC
}

// NewMonitor starts following. The caller must Close it.
func NewMonitor() (*Monitor, error) {
	m := &Monitor{changed: worker.NewSignal(), stop: make(chan struct{})}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_NEIGH | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
		unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | unix.RTMGRP_IPV4_RULE | 1<<(unix.RTNLGRP_IPV6_RULE-1) |
		1<<(unix.RTNLGRP_IPV4_NETCONF-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1)
	var err error
	if m.events, err = subscribe(groups, m.handle); err != nil {
		return nil, err
	}
	m.stopped.Go(m.keepFresh)
	return m, nil
}

// Changed signals that a link, an uplink or a next hop may differ from when it was last read.
func (m *Monitor) Changed() <-chan struct{} { return m.changed }

// Close stops following. It leaves nothing in the kernel that does not expire.
func (m *Monitor) Close() error {
	close(m.stop)
	m.stopped.Wait()
	return m.events.Close()
}

// NextHops returns an entry for each peer, as the host would route from local. It
// never waits: a neighbour that is still being resolved has a Problem, and Changed
// signals its answer. These peers' neighbours, and no earlier call's, are kept fresh,
// and one that falls silent keeps its last MAC.
func (m *Monitor) NextHops(local netip.Addr, peers []netip.Addr) (map[netip.Addr]NextHop, error) {
	hops := make(map[netip.Addr]NextHop, len(peers))
	via := make(map[netip.Addr][]path, len(peers))
	links := linkCache{}
	for _, peer := range peers {
		paths, err := routeTo(local, peer, links.byIndex)
		if err != nil {
			hops[peer] = NextHop{Problem: fmt.Sprintf("no way from %s to %s: %v", local, peer, err)}
		} else {
			via[peer] = paths
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	known := make(map[neighbour]model.MAC, len(via))
	for _, paths := range via {
		for _, path := range paths {
			known[path.next] = m.known[path.next]
		}
	}
	m.known = known
	if _, err := m.refresh(); err != nil {
		return nil, err
	}
	for peer, paths := range via {
		var answered []NextHop
		for _, path := range paths {
			if path.Destination = known[path.next]; path.Destination != (model.MAC{}) {
				answered = append(answered, path.NextHop)
			}
		}
		hop := paths[0].NextHop
		if len(answered) == 0 {
			hop.Problem = fmt.Sprintf("neighbour %s has not answered on %s", paths[0].next.address, hop.Name)
		} else {
			hop = answered[0]
			hop.Others = append(hop.Others, answered[1:]...)
		}
		hops[peer] = hop
	}
	return hops, nil
}

type linkCache map[int]Link

func (c linkCache) byIndex(ifindex int) (Link, error) {
	if link, ok := c[ifindex]; ok {
		return link, nil
	}
	link, err := LinkByIndex(ifindex)
	if err == nil {
		c[ifindex] = link
	}
	return link, err
}

// routeTo returns at least one path.
func routeTo(local, peer netip.Addr, byIndex func(int) (Link, error)) (paths []path, err error) {
	if local.Is4() != peer.Is4() {
		return nil, unix.EAFNOSUPPORT
	}
	routes, err := netlink.RouteGetWithOptions(peer.AsSlice(), &netlink.RouteGetOptions{SrcAddr: local.AsSlice()})
	if err != nil {
		return nil, err
	}
	if len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST {
		return nil, fmt.Errorf("%s is not another host's address", peer)
	}
	route := routes[0]
	for _, hop := range nextHopsOf(route, local, peer) {
		link, err := byIndex(hop.LinkIndex)
		if err != nil {
			return nil, err
		}
		uplink, err := uplinkUnder(link, byIndex)
		if err != nil {
			return nil, err
		}
		if route.MTU != 0 {
			uplink.MTU = min(uplink.MTU, route.MTU)
		}
		paths = append(paths, path{NextHop{Uplink: uplink, Source: link.MAC}, neighbour{hop.LinkIndex, cmp.Or(gatewayOf(hop), peer)}})
	}
	return paths, nil
}

// nextHopsOf returns the working ones of the table's entry, of which route is the kernel's pick for one flow.
func nextHopsOf(route netlink.Route, local, peer netip.Addr) []*netlink.NexthopInfo {
	picked := &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw, Via: route.Via}
	if gatewayOf(picked).IsValid() {
		entries, _ := netlink.RouteGetWithOptions(peer.AsSlice(), &netlink.RouteGetOptions{SrcAddr: local.AsSlice(), FIBMatch: true})
		for _, entry := range entries {
			down := func(hop *netlink.NexthopInfo) bool { return hop.Flags&(unix.RTNH_F_DEAD|unix.RTNH_F_LINKDOWN) != 0 }
			if working := slices.DeleteFunc(entry.MultiPath, down); len(working) > 0 {
				return working
			}
		}
	}
	return []*netlink.NexthopInfo{picked}
}

func gatewayOf(hop *netlink.NexthopInfo) netip.Addr {
	if via, ok := hop.Via.(*netlink.Via); ok {
		return addrFrom(via.Addr)
	}
	return addrFrom(hop.Gw)
}

// refresh reads the neighbour table into m.known, and tells the kernel that the
// unconfirmed entries are in use, which it cannot see since our packets bypass it.
// NTF_USE, unlike NTF_MANAGED, leaves no entry to clean up. The caller holds m.mu.
func (m *Monitor) refresh() (changed bool, err error) {
	if len(m.known) == 0 {
		return false, nil
	}
	entries, err := wholeDump(func() ([]netlink.Neigh, error) { return netlink.NeighList(0, unix.AF_UNSPEC) })
	if err != nil {
		return false, fmt.Errorf("list the host's neighbours: %w", err)
	}
	settled := map[neighbour]bool{}
	for _, entry := range entries {
		changed = m.learn(entry) || changed
		// Using an entry that an operator or a routing daemon wrote would make it an ordinary one.
		settled[neighbour{entry.LinkIndex, addrFrom(entry.IP)}] = entry.Flags&netlink.NTF_EXT_LEARNED != 0 ||
			entry.FlagsExt&netlink.NTF_EXT_MANAGED != 0 ||
			entry.State&^(netlink.NUD_STALE|netlink.NUD_FAILED) != 0
	}
	for next := range m.known {
		if settled[next] {
			continue
		}
		use := &netlink.Neigh{LinkIndex: next.ifindex, IP: next.address.AsSlice(), Flags: netlink.NTF_USE}
		if err := netlink.NeighSet(use); err != nil {
			// The device has just gone, or the table is full; the next round tries again.
			slog.Debug("cannot resolve a neighbour", "address", next.address, "error", err)
		}
	}
	return changed, nil
}

// learn notes the MAC of a neighbour in use and reports whether it changed.
func (m *Monitor) learn(entry netlink.Neigh) bool {
	key := neighbour{entry.LinkIndex, addrFrom(entry.IP)}
	last, inUse := m.known[key]
	if !inUse || len(entry.HardwareAddr) != len(last) || model.MAC(entry.HardwareAddr) == last {
		return false
	}
	m.known[key] = model.MAC(entry.HardwareAddr)
	return true
}

func (m *Monitor) handle(message syscall.NetlinkMessage) {
	switch message.Header.Type {
	case unix.RTM_DELNEIGH, unix.RTM_GETNEIGH:
	case unix.RTM_NEWNEIGH:
		entry, err := netlink.NeighDeserialize(message.Data)
		m.mu.Lock()
		defer m.mu.Unlock()
		if err == nil && m.learn(*entry) {
			m.changed.Raise()
		}
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		if !isOurRoute(message) {
			m.changed.Raise()
		}
	default:
		m.changed.Raise()
	}
}

func (m *Monitor) keepFresh() {
	ticker := time.NewTicker(refreshInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.stop:
			return
		case <-ticker.C:
		}
		m.mu.Lock()
		changed, err := m.refresh()
		m.mu.Unlock()
		if changed || err != nil {
			m.changed.Raise()
		}
	}
}
