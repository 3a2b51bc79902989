package hostnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Routing is what the host's main table says of the ways to routed networks.
type Routing struct {
	// Devices lead to a router, by a route or a BGP session.
	Devices []int
	// Default4 and Default6 mean that one of them has a default route of that IP version.
	Default4, Default6 bool
}

// ReadRouting leaves out devices that cannot carry the programs' frames, such as a VPN's.
func ReadRouting() (routing Routing, err error) {
	routes, err := listRoutes(netlink.FAMILY_ALL)
	links := linkCache{}
	for _, route := range routes {
		for _, device := range devicesToRouters(route) {
			if link, _ := links.byIndex(device); link.Ethernet {
				routing.Devices = append(routing.Devices, device)
				if prefixOf(route).Bits() == 0 {
					routing.Default4, routing.Default6 = routing.Default4 || route.Family == unix.AF_INET, routing.Default6 || route.Family == unix.AF_INET6
				}
			}
		}
	}
	for _, device := range sessionDevices() {
		if link, _ := links.byIndex(device); link.Ethernet {
			routing.Devices = append(routing.Devices, device)
		}
	}
	routing.Devices = slices.Compact(slices.Sorted(slices.Values(routing.Devices)))
	return routing, err
}

// sessionDevices returns those with a BGP session to a neighbour. The host announces there, and so
// gets traffic there, even while another neighbour's routes are better.
func sessionDevices() (devices []int) {
	const bgpPort = 179
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := netlink.SocketDiagTCP(family) // A kernel without tcp_diag leaves only the routes to go by.
		for _, socket := range sockets {
			if socket.State != netlink.TCP_ESTABLISHED || socket.ID.SourcePort != bgpPort && socket.ID.DestinationPort != bgpPort {
				continue
			} else if socket.ID.Interface != 0 {
				devices = append(devices, int(socket.ID.Interface))
			} else if routes, _ := netlink.RouteGet(socket.ID.Destination); len(routes) == 1 && len(devicesToRouters(routes[0])) == 0 {
				devices = append(devices, routes[0].LinkIndex)
			}
		}
	}
	return devices
}

// lookupSysctls are what the programs need in order to follow the host's routes. The kernel answers them only for a
// device that forwards, and nothing arrives on loopback to be forwarded. By default it would hash no ports, and so
// give all the traffic to one peer the same next hop.
var lookupSysctls = []string{
	"ipv4/conf/lo/forwarding", "ipv6/conf/lo/forwarding", "ipv4/fib_multipath_hash_policy", "ipv6/fib_multipath_hash_policy",
}

const netSysctls = "/proc/sys/net/"

// AllowRouteLookups turns on those of lookupSysctls that are off.
func (o Originals) AllowRouteLookups() error {
	for _, key := range lookupSysctls {
		value, err := os.ReadFile(netSysctls + key)
		if errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(string(value)) != "0" {
			continue
		}
		err = errors.Join(err, o.record("lo", func(original *Original) {
			original.SysctlsOff = slices.Compact(slices.Sorted(slices.Values(append(original.SysctlsOff, key))))
		}))
		if err == nil {
			err = keepingAdvertisedRoutes(func() error { return os.WriteFile(netSysctls+key, []byte("1"), 0) })
		}
		if err != nil {
			return fmt.Errorf("set the sysctl net.%s to 1, for the programs to follow the host's routes: %w", strings.ReplaceAll(key, "/", "."), err)
		}
	}
	return nil
}

// keepingAdvertisedRoutes makes a change to forwarding, at which the kernel would forget the default routes
// that it has from router advertisements, unless their devices have accept_ra at 2.
func keepingAdvertisedRoutes(change func() error) error {
	routes, err := listRoutes(unix.AF_INET6)
	if err != nil {
		return err
	}
	for _, route := range routes {
		if route.Protocol != unix.RTPROT_RA {
			continue
		}
		link, _ := LinkByIndex(route.LinkIndex)
		if value, _ := os.ReadFile(sysctlPath("ipv6", link.Name, "accept_ra")); string(value) == "1\n" && SetSysctl("ipv6", link.Name, "accept_ra", "2") == nil {
			defer SetSysctl("ipv6", link.Name, "accept_ra", "1") //nolint:errcheck // it has just been set
		}
	}
	return change()
}
