package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"neutrino/deploy/bgp"
)

// RoutedUplinks are a host's links under Options.BGP. Each leads to "outside", and has only link-local addresses.
var RoutedUplinks = []string{"up0", "up1"}

var (
	routerLinkLocal = netip.MustParsePrefix("fe80::1/64")
	hostLinkLocal   = netip.MustParsePrefix("fe80::2/64")
)

const (
	routerAS = 65000
	// loopbackSubnet is the underlay subnet of the hosts' tunnel addresses.
	loopbackSubnet = 2
)

// RouterLink names the device of "outside" that faces one of a host's RoutedUplinks.
func (n *Node) RouterLink(uplink string) string { return n.Name + uplink }

func (n *Node) autonomousSystem() int {
	_, octet := n.underlayPlace()
	return routerAS + octet
}

// RouteTable is the one into which the host's agent writes.
func (n *Node) RouteTable() int {
	if slices.Contains(n.lab.Options.FRR, n.Name) {
		return 254
	}
	return 242
}

// wireFabricRouter makes "outside" the router between the hosts, the server and the machines on External.
func wireFabricRouter(outside *Node) error {
	var errs []error
	for _, setting := range []string{
		"ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/fib_multipath_hash_policy", "ipv6/fib_multipath_hash_policy", "ipv4/conf/eth0/proxy_arp",
	} {
		errs = append(errs, outside.Sysctl("net/"+setting, "1"))
	}
	return errors.Join(append(errs, outside.Sysctl("net/ipv4/neigh/eth0/proxy_delay", "0"),
		outside.Connect("control", Underlay, underlayPrefixes(0, routerOctet)...))...)
}

func wireRoutedHost(host *Node) error {
	for _, uplink := range RoutedUplinks {
		cable := Segment(host.RouterLink(uplink))
		if err := errors.Join(
			host.lab.Fabric().Do(func() error { return addBridge(cable) }),
			host.connectUnnumbered(uplink, cable, hostLinkLocal),
			host.lab.Outside().connectUnnumbered(host.RouterLink(uplink), cable, routerLinkLocal),
		); err != nil {
			return err
		}
	}
	return host.Do(func() error { return setUp("lo", underlayPrefixes(host.underlayPlace())...) })
}

// connectUnnumbered gives the link no address but the one, so that a neighbour can name it.
func (n *Node) connectUnnumbered(link string, segment Segment, linkLocal netip.Prefix) error {
	const generation = "net/ipv6/conf/default/addr_gen_mode"
	return errors.Join(n.Sysctl(generation, "1"), n.Connect(link, segment, linkLocal), n.Sysctl(generation, "0"))
}

// startRouting returns when each host and the router have routes to each other, by both links.
func (l *Lab) startRouting(ctx context.Context) error {
	if err := l.Start(ctx, "outside/bgp"); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, host := range l.Hosts() {
		group.Go(func() error { return l.Start(ctx, host.Name+"/bgp") })
	}
	return group.Wait()
}

func (l *Lab) routingDaemons(node *Node) []daemon {
	if !node.isHost() {
		return []daemon{birdDaemon(node, l.routerConfig(), func() error { return nil })}
	}
	own := strings.NewReplacer("192.0.2.11", node.UnderlayAddr().String(), "65011", fmt.Sprint(node.autonomousSystem()))
	if slices.Contains(l.Options.FRR, node.Name) {
		return frrDaemons(node, own.Replace(bgp.FRR))
	}
	return []daemon{birdDaemon(node, own.Replace(bgp.BIRD), node.isRouted)}
}

func (n *Node) isRouted() error {
	for _, own := range underlayPrefixes(n.underlayPlace()) {
		there, thereErr := n.lab.Outside().RouteDevices(own)
		back, backErr := n.RouteDevices(netip.PrefixFrom(own.Addr(), 0).Masked())
		if err := errors.Join(thereErr, backErr); err != nil {
			return err
		} else if len(there) != len(RoutedUplinks) || len(back) != len(RoutedUplinks) {
			return fmt.Errorf("the router reaches %s by %v, and its default route has %v", own, there, back)
		}
	}
	return nil
}

// RouteDevices names the device of each next hop of the main table's route to exactly this prefix.
func (n *Node) RouteDevices(to netip.Prefix) ([]string, error) {
	all, err := n.routeDevices()
	return all[to], err
}

func (n *Node) routeDevices() (map[netip.Prefix][]string, error) {
	return Inside(n, func() (map[netip.Prefix][]string, error) {
		routes, routesErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
		links, err := netlink.LinkList()
		devices := map[netip.Prefix][]string{}
		for _, route := range routes {
			to, _ := netip.ParsePrefix(route.Dst.String()) // Other families' routes all go under the invalid one.
			for _, hop := range append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: route.LinkIndex}) {
				if i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == hop.LinkIndex }); i >= 0 {
					devices[to] = append(devices[to], links[i].Attrs().Name)
				}
			}
			slices.Sort(devices[to])
		}
		return devices, errors.Join(routesErr, err)
	})
}

// Edges names the hosts among which the router deals the packets for a prefix.
func (l *Lab) Edges(to netip.Prefix) ([]string, error) {
	devices, err := l.Outside().RouteDevices(to)
	return hostsBehind(devices), err
}

func hostsBehind(routerLinks []string) (hosts []string) {
	for _, link := range routerLinks {
		if host, _, cut := strings.Cut(link, "up"); cut {
			hosts = append(hosts, host)
		}
	}
	return slices.Compact(hosts)
}

// routerAgrees checks that the router sends each prefix to the hosts with the best route to it, and no other prefix to any.
func (l *Lab) routerAgrees(t T) error {
	best, wanted := map[netip.Prefix]uint32{}, map[netip.Prefix][]string{}
	for _, host := range l.Hosts() {
		for _, own := range underlayPrefixes(host.underlayPlace()) {
			wanted[own] = []string{host.Name}
		}
		for _, route := range host.status(t).Routes {
			if metric, known := best[route.Prefix]; !known || route.Metric < metric {
				best[route.Prefix], wanted[route.Prefix] = route.Metric, []string{host.Name}
			} else if route.Metric == metric {
				wanted[route.Prefix] = append(wanted[route.Prefix], host.Name)
			}
		}
	}
	devices, err := l.Outside().routeDevices()
	for _, to := range slices.AppendSeq(slices.Collect(maps.Keys(wanted)), maps.Keys(devices)) {
		if got := hostsBehind(devices[to]); !to.Addr().IsLinkLocalUnicast() && !slices.Equal(got, slices.Sorted(slices.Values(wanted[to]))) {
			return fmt.Errorf("it sends %s to %v, not to %v", to, got, wanted[to])
		}
	}
	return err
}

// routerConfig gives each host only default routes.
func (l *Lab) routerConfig() string {
	// The slower end sets the pace of BFD. Tests share the CPUs with many labs, whose sessions must not flap.
	interval := "100 ms"
	if l.Options.patientBFD {
		interval = "1 s"
	}
	config := fmt.Sprintf(`router id %[1]s;
protocol device {}
protocol bfd { interface "*" { interval %[3]s; multiplier 3; }; }
protocol radv { interface "h*" { min ra interval 3; max ra interval 4; min delay 1; default lifetime 0; }; }
protocol static { ipv4; route 0.0.0.0/0 unreachable; }
protocol static { ipv6; route ::/0 unreachable; }
protocol kernel { merge paths on limit 128; ipv4 { export filter { if source != RTS_BGP then reject; krt_prefsrc = %[1]s; accept; }; }; }
protocol kernel { merge paths on limit 128; ipv6 { export filter { if source != RTS_BGP then reject; krt_prefsrc = %[2]s; accept; }; }; }
template bgp host {
	local as %[4]d; bfd on; passive on; error wait time 1, 1;
	ipv4 { import all; export where source = RTS_STATIC; extended next hop on; };
	ipv6 { import all; export where source = RTS_STATIC; };
}
`, GatewayAddr, GatewayAddr6, interval, routerAS)
	for _, host := range l.Hosts() {
		for _, uplink := range RoutedUplinks {
			config += fmt.Sprintf("protocol bgp %s from host { interface %[1]q; neighbor %s as %d; }\n", host.RouterLink(uplink), hostLinkLocal.Addr(), host.autonomousSystem())
		}
	}
	return config
}

func birdDaemon(node *Node, config string, routed func() error) daemon {
	argv := func(context.Context) ([]string, error) {
		return []string{"bird", "-f", "-c", node.Path("bird.conf"), "-s", node.Path("bird.ctl")},
			os.WriteFile(node.Path("bird.conf"), []byte("log stderr all;\n"+config), 0o600)
	}
	ready := func(context.Context) error {
		_, err := os.Stat(node.Path("bird.ctl"))
		return errors.Join(err, routed())
	}
	return daemon{node: node, name: "bird", argv: argv, ready: ready}
}

// frrDaemons are configured through vtysh, as FRR's own service does it.
func frrDaemons(host *Node, config string) (daemons []daemon) {
	dir := host.Path("frr")
	for _, name := range []string{"zebra", "bfdd", "bgpd"} {
		argv := func(context.Context) ([]string, error) {
			argv := []string{"/usr/lib/frr/" + name, "-u", "root", "-g", "frrvty", "-P", "0", "-f", "/dev/null", "--log", "stdout", "--log-level", "warnings",
				"-i", host.Path("frr", name+".pid"), "-z", host.Path("frr", "zserv"), "--vty_socket", dir}
			if name == "bfdd" {
				argv = append(argv, "--bfdctl", host.Path("frr", "bfdd.sock"))
			}
			return argv, errors.Join(os.MkdirAll(dir, 0o700), os.RemoveAll(host.Path("frr", name+".vty")),
				os.WriteFile(host.Path("frr", "vtysh.conf"), nil, 0o600), os.WriteFile(host.Path("frr", "frr.conf"), []byte(config), 0o600))
		}
		configured := false
		ready := func(ctx context.Context) error {
			if _, err := os.Stat(host.Path("frr", name+".vty")); err != nil || name != "bgpd" {
				return err
			} else if !configured {
				if _, err := host.Command(ctx, "vtysh", "--vty_socket", dir, "--config_dir", dir, "-f", host.Path("frr", "frr.conf")).Output(); err != nil {
					return err
				}
				configured = true
			}
			return host.isRouted()
		}
		daemons = append(daemons, daemon{node: host, name: name, argv: argv, ready: ready})
	}
	return daemons
}
