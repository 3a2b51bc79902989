//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

// The router's addresses on the fixture's networks.
var (
	frontGateway, frontGateway6 = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00:a::1")
	backGateway, backGateway6   = netip.MustParseAddr("10.0.1.1"), netip.MustParseAddr("fd00:b::1")
)

// The node "far" is one hop beyond "outside", over a link that carries only farMTU towards it.
var (
	farAddr, farAddr6       = netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("2001:db8:3::7")
	farGateway, farGateway6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8:3::1")
)

const farMTU = "1280"

// routedFixture is a router between two dual-stack networks and the public one. h3 has no external link.
//
//	        h1           h2            h3
//	front   near, one    member        three
//	back                 two           deep
//
// near and deep have floating IPs, member is behind a VIP that has one, and the rest use SNAT.
type routedFixture struct {
	*lab.Lab
	cloud                               *lab.Cloud
	front, back                         *lab.Network
	router                              *lab.Router
	open                                lab.Fields
	near, deep, member, one, two, three *lab.Workload
	far                                 *lab.Node
	nearIP, deepIP, vip, publicVIP      netip.Addr
	// suffix keeps the names of its workloads apart from those of other cases.
	suffix string
}

// routedLab is the hosts and the world outside, on which each case builds a routedFixture of its own.
type routedLab struct {
	*lab.Lab
	far   *lab.Node
	cases int
}

func newRoutedLab(t *testing.T, options lab.Options) *routedLab {
	t.Helper()
	options.NoExternal = []string{"h3"}
	return addFarMachine(t, newLab(t, options))
}

func addFarMachine(t *testing.T, l *lab.Lab) *routedLab {
	t.Helper()
	outside := l.Outside()
	outside.Serve(t, memberPort)
	far := addMachineBehind(t, l, outside, "far", netip.PrefixFrom(farAddr, 24), netip.PrefixFrom(farAddr6, 64))
	iproute(t, outside, "route add", farAddr.String(), "dev eth1 mtu", farMTU)
	iproute(t, outside, "route add", farAddr6.String(), "dev eth1 mtu lock", farMTU)
	return &routedLab{Lab: l, far: far}
}

// run gives a case a new project, router and workloads, so that it meets nothing that another has left.
func (l *routedLab) run(t *testing.T, name string, test func(*routedFixture, *testing.T)) {
	t.Run(name, func(t *testing.T) {
		l.ExpectDrops(t)
		test(l.newFixture(t), t)
	})
}

func (l *routedLab) newFixture(t *testing.T) *routedFixture {
	t.Helper()
	l.cases++
	cloud := l.Project(t, fmt.Sprint("case", l.cases))
	s := &routedFixture{Lab: l.Lab, far: l.far, cloud: cloud, suffix: fmt.Sprint(l.cases), open: lab.Groups(cloud.OpenGroup())}
	s.front, s.back = cloud.Network("front", "10.0.0.0/24"), cloud.Network("back", "10.0.1.0/24")
	addSubnet := func(network *lab.Network, cidr string) { cloud.Subnet(network, cidr) }
	if l.Options.BGP {
		addSubnet = grantPrefix(t, cloud, "fd00::/28").draw
	}
	addSubnet(s.front, "fd00:a::/64")
	addSubnet(s.back, "fd00:b::/64")
	s.router = cloud.Router("site", s.front, s.back)
	s.near, s.one = s.serving(t, "near", "h1", s.front), s.serving(t, "one", "h1", s.front)
	s.member, s.two = s.serving(t, "member", "h2", s.front), s.serving(t, "two", "h2", s.back)
	s.deep, s.three = s.serving(t, "deep", "h3", s.back), s.serving(t, "three", "h3", s.front)
	s.nearIP, s.deepIP = cloud.FloatingIP(s.near.ID).Addr, cloud.FloatingIP(s.deep.ID).Addr
	balancer := cloud.LoadBalancer("site", s.front.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		balancer.Listen(protocol, vipPort, "SOURCE_IP_PORT").Add(s.member, memberPort)
	}
	s.vip, s.publicVIP = balancer.VIP, cloud.FloatingIP(balancer.PortID).Addr

	// Every fixture has the same tenant addresses.
	if !l.Options.BGP {
		lab.Must(t, l.Outside().AddRoute(netip.MustParsePrefix("fd00::/16"), s.router.Gateway.Addresses.V6()))
	}
	forgetPathMTUs(t, l.Outside(), l.far)
	l.CatchUp(t)
	return s
}

func (s *routedFixture) snatIP() netip.Addr { return s.router.Gateway.Addresses.V4() }

func (s *routedFixture) routerPath() string { return "routers/" + s.router.ID }

// attach gives the fixture's router an interface on each of a network's subnets.
func (s *routedFixture) attach(network *lab.Network) {
	for _, subnet := range network.Subnets {
		s.cloud.Put(s.routerPath()+"/add_router_interface", lab.Fields{"subnet_id": subnet})
	}
}

// routerPort returns the id of the fixture's router's port on a subnet.
func (s *routedFixture) routerPort(t *testing.T, subnetID string) string {
	t.Helper()
	ports := s.cloud.List("ports?device_id=" + s.router.ID + "&fixed_ips=subnet_id%3D" + subnetID)
	lab.Must(t, exactly(len(ports), 1))
	return ports[0].ID()
}

// serving plugs a workload that lets everything in and echoes on memberPort.
func (s *routedFixture) serving(t *testing.T, name, host string, network *lab.Network, extra ...lab.Fields) *lab.Workload {
	t.Helper()
	workload := s.cloud.Workload(name+s.suffix, host, network, append([]lab.Fields{s.open}, extra...)...)
	workload.Serve(t, memberPort)
	answerEveryProbe(t, workload.Node)
	return workload
}

// crossing is one way through the router between a workload and a machine outside.
type crossing struct {
	name     string
	client   *lab.Node
	to       netip.AddrPort
	workload *lab.Workload
	// public is the workload's address as the machine knows it.
	public netip.Addr
}

func (c crossing) call(protocol string) lab.Call { return lab.Call{Protocol: protocol, To: c.to} }

// outbound lists each translation that a workload can open, from hosts with and without the external link.
func (s *routedFixture) outbound(to netip.Addr) []crossing {
	server := netip.AddrPortFrom(to, memberPort)
	return []crossing{
		{"from a floating IP", s.near.Node, server, s.near, s.nearIP},
		{"from a floating IP by the gateway", s.deep.Node, server, s.deep, s.deepIP},
		{"by SNAT", s.two.Node, server, s.two, s.snatIP()},
		{"by SNAT and the gateway", s.three.Node, server, s.three, s.snatIP()},
	}
}

func (s *routedFixture) inbound(from *lab.Node) []crossing {
	return []crossing{
		{"to a floating IP", from, netip.AddrPortFrom(s.nearIP, memberPort), s.near, s.nearIP},
		{"to a floating IP by the gateway", from, netip.AddrPortFrom(s.deepIP, memberPort), s.deep, s.deepIP},
		{"to a public VIP", from, netip.AddrPortFrom(s.publicVIP, vipPort), s.member, s.publicVIP},
	}
}

func (s *routedFixture) crossings(machine *lab.Node, address netip.Addr) []crossing {
	return slices.Concat(s.outbound(address), s.inbound(machine))
}

// echoAs checks by TCP and UDP, each at its first attempt, which address the server sees.
func echoAs(t *testing.T, client *lab.Node, server, seen netip.Addr) {
	t.Helper()
	for _, call := range []lab.Call{lab.UDP(server, memberPort), lab.TCP(server, memberPort)} {
		if got := client.MustEcho(t, call, 1000).Peer.Addr(); got != seen {
			t.Errorf("%s by %v was seen as %v, want %v", client.Name, call, got, seen)
		}
	}
}

// sentFrom matches IPv4 packets by their source.
func sentFrom(prefix netip.Prefix) func(lab.Frame) bool {
	return func(frame lab.Frame) bool {
		ip := lab.Layer[*layers.IPv4](frame)
		return ip != nil && prefix.Contains(netip.AddrFrom4([4]byte(ip.SrcIP)))
	}
}

// watchForTenantAddresses fails the test if, before it ends, one reaches the public network's gateway.
func watchForTenantAddresses(t *testing.T, l *lab.Lab) {
	t.Helper()
	links, private, underlay := []string{"eth0"}, sentFrom(netip.MustParsePrefix("10.0.0.0/8")), sentFrom(netip.MustParsePrefix("10.99.0.0/16"))
	leaks := func(frame lab.Frame) bool {
		return private(frame) && (!l.Options.BGP || !underlay(frame) && lab.Layer[*layers.VXLAN](frame) == nil)
	}
	for _, host := range l.Hosts() {
		if l.Options.BGP {
			links = append(links, host.RouterLink(lab.RoutedUplinks[0]), host.RouterLink(lab.RoutedUplinks[1]))
		}
	}
	for _, link := range links {
		capture := l.Outside().Capture(t, link)
		t.Cleanup(func() {
			if leaked := capture.Frames(leaks); len(leaked) > 0 {
				t.Errorf("%d packets left untranslated, such as %v", len(leaked), leaked[0])
			}
		})
	}
}

func TestKernelL3(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2, NoExternal: []string{"h2"}})
	s := &routedFixture{Lab: l, cloud: l.Cloud(t)}
	s.open = lab.Groups(s.cloud.OpenGroup())
	s.front, s.back = s.cloud.Network("front", "10.0.0.0/24", "fd00:a::/64"), s.cloud.Network("back", "10.0.1.0/24", "fd00:b::/64")
	s.router = s.cloud.Router("site", s.front, s.back)
	s.one, s.deep = s.serving(t, "one", "h1", s.front), s.serving(t, "deep", "h2", s.back)
	s.deepIP = s.cloud.FloatingIP(s.deep.ID).Addr
	l.Outside().Serve(t, memberPort)
	l.CatchUp(t)

	echoAs(t, s.one.Node, s.deep.V4(), s.one.V4())
	echoAs(t, s.one.Node, s.deep.V6(), s.one.V6())
	echoAs(t, s.one.Node, lab.RemoteAddr, s.snatIP())
	echoAs(t, s.deep.Node, lab.RemoteAddr, s.deepIP)
	l.Outside().MustEcho(t, lab.TCP(s.deepIP, memberPort), megabyte)
	sendWithoutDF(t, l.Outside())
	l.Outside().MustEcho(t, lab.UDP(s.deepIP, memberPort), 4000)
	l.ExpectDrops(t, "ttl_exceeded")
	checkRoute(t, s.one.Node, "--udp", netip.MustParseAddr("10.0.0.1"), s.deep.V4())
}
