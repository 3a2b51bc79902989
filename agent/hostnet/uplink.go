package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

// Uplink is a way onto the wire: the device that programs attach to, and the tag
// that frames bear there.
type Uplink struct {
	// Name and Ifindex are of the NIC or bond, never of a VLAN device on it.
	Name    string
	Ifindex int
	// VLAN is 0 for untagged.
	VLAN uint16
	// MTU is that of the VLAN device, if there is one.
	MTU int
	// Device is the ifindex that routes name, and MAC that device's. They too are the VLAN device's.
	Device int
	MAC    model.MAC
	// ForLoopback means that the address in question is on loopback, and that this device only leads to a router.
	ForLoopback bool
}

// UplinkByName returns the uplink that a NIC, a bond or a VLAN device on either stands for.
func UplinkByName(name string) (Uplink, error) {
	link, err := LinkByName(name)
	if err != nil {
		return Uplink{}, err
	}
	return uplinkUnder(link, LinkByIndex)
}

func uplinkUnder(link Link, byIndex func(int) (Link, error)) (Uplink, error) {
	if link.Lower == 0 {
		return Uplink{Name: link.Name, Ifindex: link.Ifindex, MTU: link.MTU, Device: link.Ifindex, MAC: link.MAC}, nil
	}
	lower, err := byIndex(link.Lower)
	if err != nil {
		return Uplink{}, fmt.Errorf("parent of VLAN device %s: %w", link.Name, err)
	}
	if lower.Lower != 0 {
		return Uplink{}, fmt.Errorf("device %s has two VLAN tags: use a NIC, a bond, or one VLAN on either", link.Name)
	}
	return Uplink{Name: lower.Name, Ifindex: lower.Ifindex, VLAN: link.VLAN, MTU: link.MTU, Device: link.Ifindex, MAC: link.MAC}, nil
}

// UplinksOf returns where packets for one of the host's addresses arrive. That is the
// device that holds it or, for an address on loopback, each device that leads to a router.
func UplinksOf(address netip.Addr) ([]Uplink, error) {
	addresses, err := listAddresses(familyOf(address))
	if err != nil {
		return nil, err
	}
	var indexes []int
	for _, held := range addresses {
		if addrFrom(held.IP) == address {
			indexes = append(indexes, held.LinkIndex)
		}
	}
	if len(indexes) == 0 {
		return nil, fmt.Errorf("no device of this host has the address %s: choose one that `ip address` lists", address)
	}
	if !slices.Contains(indexes, loopbackIfindex) {
		return UplinksAt(indexes)
	}
	routes, err := listRoutes(familyOf(address))
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		indexes = append(indexes, devicesToRouters(route)...)
	}
	uplinks, err := UplinksAt(indexes)
	if err == nil && len(uplinks) == 0 {
		err = fmt.Errorf("address %s is on loopback and no route leads to a router: see that the routing daemon's sessions are up, add a route, or use a NIC's address", address)
	}
	for i := range uplinks {
		uplinks[i].ForLoopback = true
	}
	return uplinks, err
}

const loopbackIfindex = 1

// UplinksAt leaves out loopback, and the devices that have gone.
func UplinksAt(indexes []int) (uplinks []Uplink, err error) {
	for _, ifindex := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		link, err := LinkByIndex(ifindex)
		if ifindex == loopbackIfindex || errors.Is(err, ErrNoLink) {
			continue
		} else if err != nil {
			return nil, err
		}
		uplink, err := uplinkUnder(link, LinkByIndex)
		if err != nil {
			return nil, err
		}
		uplinks = append(uplinks, uplink)
	}
	return uplinks, nil
}

func devicesToRouters(route netlink.Route) []int {
	if route.Gw != nil || route.Via != nil {
		return []int{route.LinkIndex}
	}
	var indexes []int
	for _, path := range route.MultiPath {
		indexes = append(indexes, path.LinkIndex)
	}
	return indexes
}

// DefaultTunnelAddress returns the address that the best default route sends from,
// IPv4 before IPv6, or else the host's only global address, in the same order.
func DefaultTunnelAddress() (netip.Addr, error) {
	var candidates []netip.Addr
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		addresses, err := listAddresses(family)
		if err != nil {
			return netip.Addr{}, err
		}
		addresses = slices.DeleteFunc(addresses, func(held netlink.Addr) bool {
			// The flag marks IPv4 secondaries and short-lived IPv6 addresses.
			return !held.IP.IsGlobalUnicast() || held.Flags&unix.IFA_F_SECONDARY != 0
		})
		routes, err := listRoutes(family)
		if err != nil {
			return netip.Addr{}, err
		}
		if source := defaultSource(routes, addresses); source.IsValid() {
			return source, nil
		}
		if len(candidates) == 0 {
			for _, held := range addresses {
				candidates = append(candidates, addrFrom(held.IP))
			}
		}
	}
	if len(candidates) != 1 {
		return netip.Addr{}, fmt.Errorf("the host has no default route and its addresses are %v: configure the tunnel address", candidates)
	}
	return candidates[0], nil
}

func defaultSource(routes []netlink.Route, addresses []netlink.Addr) netip.Addr {
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return a.Priority - b.Priority })
	for _, route := range routes {
		if route.Dst != nil && !route.Dst.IP.IsUnspecified() {
			continue
		}
		if route.Src != nil {
			return addrFrom(route.Src)
		}
		devices := append(devicesToRouters(route), route.LinkIndex)
		for _, held := range addresses {
			if slices.Contains(devices, held.LinkIndex) {
				return addrFrom(held.IP)
			}
		}
	}
	return netip.Addr{}
}

func listAddresses(family int) ([]netlink.Addr, error) {
	addresses, err := wholeDump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, family) })
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	return addresses, nil
}

func listRoutes(family int) ([]netlink.Route, error) {
	routes, err := wholeDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, family) })
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	return routes, nil
}

func familyOf(address netip.Addr) int {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func addrFrom(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// SourceFor returns the address from which the host sends to another, or zero if it has no route.
func SourceFor(remote netip.Addr) netip.Addr {
	routes, err := netlink.RouteGet(remote.AsSlice())
	if err != nil || len(routes) == 0 {
		return netip.Addr{}
	}
	return addrFrom(routes[0].Src)
}
