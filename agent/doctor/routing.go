package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
)

// checkRouting has no findings on a host without routed networks.
func (e *exam) checkRouting(context.Context) {
	if len(e.RoutedNetworks) == 0 {
		return
	}
	written, err := hostnet.RouteTables{}.Routes()
	defaults, defaultsErr := hostnet.ReadDefaultRoutes()
	if err != nil || defaultsErr != nil {
		e.fail("let this process open a netlink socket", "%v", cmp.Or(err, defaultsErr))
		return
	}
	e.checkDefaultRoutes(defaults, written)
	for _, name := range e.RoutedNetworks {
		if e.running != nil && e.running.LinkProblems[name] != "" {
			e.fail("see `ip route` and `ip -6 route`", "on %s, %s", name, e.running.LinkProblems[name])
		}
	}
	e.checkTunnelAddress(defaults)
	e.checkSysctls(hostnet.LookupSysctlsOff(), written)
	if os.Geteuid() != 0 {
		e.skip("only root can look for the routing daemon")
	} else {
		e.checkRoutingDaemon(programsHere(), written)
	}
}

func hasIPv6(route hostnet.Route) bool { return route.Prefix.Addr().Is6() }

func (e *exam) checkDefaultRoutes(defaults hostnet.DefaultRoutes, written []hostnet.Route) {
	const remedy = "see that the routing daemon's sessions are up, and have the fabric send a default route"
	if len(defaults.IPv4)+len(defaults.IPv6) == 0 {
		e.fail(remedy, "the host has no default route by which to send on %s", strings.Join(e.RoutedNetworks, ", "))
		return
	}
	for i, hops := range []hostnet.Hops{defaults.IPv4, defaults.IPv6} {
		version := []string{"IPv4", "IPv6"}[i]
		if len(hops) > 0 {
			e.pass("the %s default route is via %s", version, hops.Join("and"))
		} else if slices.ContainsFunc(written, func(route hostnet.Route) bool { return hasIPv6(route) == (version == "IPv6") }) {
			e.warn(remedy, "the host announces %s addresses, and has no %[1]s default route", version)
		}
	}
}

// checkTunnelAddress leaves alone an underlay that has a device to itself.
func (e *exam) checkTunnelAddress(defaults hostnet.DefaultRoutes) {
	hops := defaults.IPv4
	if e.LocalIP.Is6() {
		hops = defaults.IPv6
	}
	for _, uplink := range e.underlay {
		isIt := func(hop hostnet.Hop) bool { return hop.Ifindex == uplink.Device }
		if !uplink.ForLoopback && slices.ContainsFunc(hops, isIt) && len(slices.DeleteFunc(slices.Clone(hops), isIt)) > 0 {
			e.warn("put an address on lo, have the routing daemon announce it, and make it local_ip",
				"the tunnel address %s is on %s, so tunnels end with that link although the host has others", e.LocalIP, uplink.Name)
		}
	}
}

func (e *exam) checkSysctls(off []string, written []hostnet.Route) {
	switch names := strings.Join(off, ", "); {
	case len(off) == 0:
		e.pass("the sysctls let the programs follow the host's routes")
	case e.running != nil && e.running.Ready:
		e.fail("run `sysctl "+strings.Join(off, "=1 ")+"=1`, and stop what resets it", "the programs need %s, which the agent cannot keep on", names)
	case len(written) > 0:
		e.fail("start the agent, or run `sysctl "+strings.Join(off, "=1 ")+"=1`", "the host announces addresses, and its programs cannot send without %s", names)
	default:
		e.pass("the agent will turn on %s", names)
	}
}

func (e *exam) checkRoutingDaemon(programs []string, written []hostnet.Route) {
	const mainTable = "set route_table = 254"
	switch {
	case slices.Contains(programs, "bird") && e.RouteTable != config.DefaultRouteTable:
		e.warn(fmt.Sprint("see that bird.conf has `kernel table ", e.RouteTable, "`"), "BIRD runs, but the shipped configuration reads table %d, and the routes are in table %d",
			config.DefaultRouteTable, e.RouteTable)
	case slices.Contains(programs, "bird"):
		e.pass("BIRD runs, to announce the routes in table %d", e.RouteTable)
	case !slices.Contains(programs, "zebra") && e.running != nil && len(e.running.BrokenPaths) > 0:
		e.fail("start it again", "neither BIRD nor FRR runs in this network namespace, and other hosts do not answer")
	case !slices.Contains(programs, "zebra"):
		e.warn("start one, configured as on the manual's page bgp.md", "neither BIRD nor FRR runs in this network namespace, to announce the routes in table %d", e.RouteTable)
	case !slices.Contains(programs, "bgpd"):
		e.warn("set bgpd=yes in /etc/frr/daemons, and restart FRR", "FRR runs without bgpd")
	case e.RouteTable == unix.RT_TABLE_MAIN:
		e.pass("FRR runs, to announce the routes in the main table")
	case slices.ContainsFunc(written, hasIPv6):
		e.fail(mainTable, "FRR reads IPv6 routes only from the main table, and this host's are in table %d", e.RouteTable)
	default:
		e.warn(mainTable, "FRR reads no IPv6 routes from table %d, and IPv4 ones only with `ip import-table`", e.RouteTable)
	}
}

// programsHere names the processes of this network namespace.
func programsHere() (names []string) {
	own, _ := os.Readlink("/proc/thread-self/ns/net")
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	for _, process := range processes {
		if namespace, err := os.Readlink(process + "/ns/net"); err == nil && namespace == own {
			name, _ := os.ReadFile(process + "/comm") // it may just have ended
			names = append(names, strings.TrimSpace(string(name)))
		}
	}
	return names
}
