//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"neutrino/loader"
	"neutrino/test/lab"
)

func TestRouting(t *testing.T) { testRouting(t, "xdp") }

func testRouting(t *testing.T, hook string) {
	t.Parallel()
	l := newRoutedLab(t, lab.Options{Hook: hook})
	l.run(t, "routing crosses only two hosts", (*routedFixture).testRoutingIsDirect)
	l.run(t, "ping", (*routedFixture).testPing)
	l.run(t, "traceroute", (*routedFixture).testTraceroute)
	l.run(t, "unreachable", (*routedFixture).testUnreachable)
	l.run(t, "appliance", (*routedFixture).testAppliance)
	l.run(t, "neighbours", (*routedFixture).testNeighbours)
	l.run(t, "provider subnet", (*routedFixture).testProviderSubnet)
	l.run(t, "firewalls", (*routedFixture).testFirewalls)
	l.run(t, "admin state", (*routedFixture).testAdminState)
}

func patienceInSeconds() string { return fmt.Sprint(lab.Patience().Seconds()) }

func (s *routedFixture) testRoutingIsDirect(t *testing.T) {
	// Whichever host is the router's gateway, it is the bystander of one of these pairs.
	for i, pair := range [][2]*lab.Workload{{s.one, s.two}, {s.one, s.deep}, {s.three, s.two}} {
		client, server := pair[0], pair[1]
		wires := map[string]*lab.Capture{"public": s.Outside().Capture(t, "eth0")}
		for _, host := range s.Hosts() {
			wires[host.Name] = host.Wire(t, host.UnderlayLink())
		}
		text := fmt.Sprint("between subnets ", i)
		for _, to := range []netip.Addr{server.V4(), server.V6()} {
			conn, err := client.Open(lab.UDP(to, memberPort))
			lab.Must(t, err)
			_, err = conn.Write([]byte(text))
			lab.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(lab.Patience()))))
			_, err = conn.Read(make([]byte, 200))
			lab.Must(t, errors.Join(err, conn.Close()))
		}
		for name, wire := range wires {
			want := 0
			if name == client.Host.Name || name == server.Host.Name {
				want = 4 // a question and an answer in each family
			}
			if got := len(wire.Frames(containing(text))); got != want {
				t.Errorf("from %s to %s, %s carried %d packets, want %d", client.Name, server.Name, name, got, want)
			}
		}
	}
	echoAs(t, s.three.Node, s.deep.V4(), s.three.V4())
	echoAs(t, s.three.Node, s.deep.V6(), s.three.V6())
	for _, workload := range []*lab.Workload{s.one, s.deep} {
		echoAs(t, workload.Node, farAddr6, workload.V6())
		echoAs(t, s.far, workload.V6(), farAddr6)
	}
}

// checkPing sends one echo request, and checks how many routers the reply crossed.
func checkPing(t *testing.T, from *lab.Node, to netip.Addr, routers int) {
	t.Helper()
	output := from.Run(t, "ping", "-n", "-c", "1", "-W", patienceInSeconds(), to.String())
	if !strings.Contains(output, fmt.Sprintf("from %v: icmp_seq=1 ttl=%d ", to, 64-routers)) {
		t.Errorf("%s should hear %v across %d routers:\n%s", from.Name, to, routers, output)
	}
}

func (s *routedFixture) testPing(t *testing.T) {
	gateway6 := s.router.Gateway.Addresses.V6()
	for _, from := range []*lab.Workload{s.one, s.three} {
		for _, own := range []netip.Addr{frontGateway, frontGateway6, backGateway, backGateway6, s.snatIP(), gateway6} {
			checkPing(t, from.Node, own, 0)
		}
		checkPing(t, from.Node, s.two.V4(), 1)
		checkPing(t, from.Node, s.two.V6(), 1)
		checkPing(t, from.Node, lab.RemoteAddr6, 1)
	}
	for _, c := range s.outbound(lab.RemoteAddr) {
		checkPing(t, c.client, lab.RemoteAddr, 1)
	}
	for to, routers := range map[netip.Addr]int{s.snatIP(): 0, gateway6: 0, s.nearIP: 1, s.deepIP: 1, s.deep.V6(): 1} {
		checkPing(t, s.Outside(), to, routers)
	}
}

// checkRoute runs traceroute to the last of the hops.
func checkRoute(t *testing.T, from *lab.Node, method string, hops ...netip.Addr) {
	t.Helper()
	wait := patienceInSeconds()
	output := from.Run(t, "traceroute", method, "-n", "-q", "1", "-N", "1", "-w", wait+",0,0", "-m", fmt.Sprint(len(hops)), hops[len(hops)-1].String())
	var got []netip.Addr
	for _, line := range strings.Split(output, "\n")[1:] {
		hop, _ := netip.ParseAddr(strings.Fields(line)[1]) // A silent hop is the zero address.
		got = append(got, hop)
	}
	if !slices.Equal(got, hops) {
		t.Errorf("traceroute %s from %s should show %v:\n%s", method, from.Name, hops, output)
	}
}

func (s *routedFixture) testTraceroute(t *testing.T) {
	s.ExpectDrops(t, "ttl_exceeded")
	for _, method := range []string{"--udp", "--icmp", "--tcp"} {
		checkRoute(t, s.one.Node, method, frontGateway, s.deep.V4())
		checkRoute(t, s.one.Node, method, frontGateway6, s.deep.V6())
		checkRoute(t, s.near.Node, method, frontGateway, lab.GatewayAddr, farAddr)
		checkRoute(t, s.deep.Node, method, backGateway, lab.GatewayAddr, farAddr)
		checkRoute(t, s.two.Node, method, backGateway, lab.GatewayAddr, farAddr)
		checkRoute(t, s.three.Node, method, frontGateway, lab.GatewayAddr, farAddr)
		checkRoute(t, s.deep.Node, method, backGateway6, lab.GatewayAddr6, farAddr6)
		checkRoute(t, s.far, method, farGateway, s.snatIP(), s.nearIP)
		checkRoute(t, s.far, method, farGateway, s.snatIP(), s.deepIP)
		checkRoute(t, s.far, method, farGateway6, s.router.Gateway.Addresses.V6(), s.deep.V6())
	}
}

func (s *routedFixture) testUnreachable(t *testing.T) {
	s.ExpectDrops(t, "no_route", "no_neighbor", "port_closed")
	network := s.cloud.Network("island", "10.0.2.0/24", "fd00:c::/64")
	s.cloud.RouterWith(lab.Fields{"name": "island"}, network)
	castaway := s.serving(t, "castaway", "h2", network)
	s.CatchUp(t)
	checkFails(t, castaway.Node, lab.TCP(lab.RemoteAddr, memberPort), syscall.ENETUNREACH)
	checkFails(t, castaway.Node, lab.TCP(lab.RemoteAddr6, memberPort), syscall.ENETUNREACH)
	checkFails(t, s.one.Node, lab.UDP(frontGateway, memberPort), syscall.ECONNREFUSED)
	checkFails(t, s.one.Node, lab.TCP(backGateway6, memberPort), syscall.ECONNREFUSED)
	checkFails(t, s.Outside(), lab.UDP(s.snatIP(), 53), syscall.ECONNREFUSED)

	// The router first asks for the neighbour for three seconds.
	checkFails(t, s.one.Node, lab.TCP(netip.MustParseAddr("10.0.1.99"), memberPort), syscall.EHOSTUNREACH)
}

func TestRouterErrorsAreLimited(t *testing.T) { testErrorsAreLimited(t, "xdp") }

// The limit is the host's, so this has a lab to itself.
func testErrorsAreLimited(t *testing.T, hook string) {
	t.Parallel()
	const probes, perSecond = 1000, 100
	l := newLab(t, lab.Options{Hosts: 1, Hook: hook})
	l.ExpectDrops(t, "port_closed")
	cloud := l.Cloud(t)
	network := cloud.Network("front", "10.0.0.0/24")
	cloud.Router("router", network)
	sender := cloud.Workload("sender", "h1", network, lab.Groups(cloud.OpenGroup()))
	capture, before := sender.Capture(t, "eth0"), sender.Host.Drops(t, "port_closed")
	socket, err := lab.Inside(sender.Node, func() (*net.UDPConn, error) { return net.ListenUDP("udp4", nil) })
	lab.Must(t, err)
	defer socket.Close()
	checkPing(t, sender.Node, frontGateway, 0)
	start := time.Now()
	for range probes {
		_, err := socket.WriteToUDPAddrPort(nil, netip.AddrPortFrom(frontGateway, 9))
		lab.Must(t, err)
	}
	lab.Eventually(t, "every probe to be counted", func() error { return exactly(sender.Host.Drops(t, "port_closed")-before, probes) })
	most := perSecond * (int(time.Since(start).Seconds()) + 2)
	answers := len(capture.Frames(func(frame lab.Frame) bool {
		icmp := lab.Layer[*layers.ICMPv4](frame)
		return icmp != nil && icmp.TypeCode.Type() == layers.ICMPv4TypeDestinationUnreachable
	}))
	if answers < perSecond || answers > most {
		t.Errorf("%d probes got %d errors, want %d to %d", probes, answers, perSecond, most)
	}
}

func (s *routedFixture) testAppliance(t *testing.T) {
	hidden, hidden6 := netip.MustParsePrefix("172.16.0.7/24"), netip.MustParsePrefix("fd00:16::7/64")
	pairs := []lab.Fields{{"ip_address": hidden.Masked()}, {"ip_address": hidden6.Masked()}}
	appliance := s.serving(t, "appliance", "h2", s.back, lab.Fields{"allowed_address_pairs": pairs})
	machine := addMachineBehind(t, s.Lab, appliance.Node, "hidden", hidden, hidden6)
	routes := lab.Fields{"router": lab.Fields{"routes": []lab.Fields{
		{"destination": hidden.Masked(), "nexthop": appliance.V4()}, {"destination": hidden6.Masked(), "nexthop": appliance.V6()},
	}}}
	s.cloud.Put(s.routerPath()+"/add_extraroutes", routes)
	s.CatchUp(t)
	for _, client := range []*lab.Workload{s.one, s.member, s.deep} {
		echoAs(t, client.Node, hidden.Addr(), client.V4())
		echoAs(t, client.Node, hidden6.Addr(), client.V6())
	}
	echoAs(t, machine, s.one.V4(), hidden.Addr())
	echoAs(t, machine, lab.RemoteAddr, s.snatIP())
	s.ExpectDrops(t, "ttl_exceeded")
	checkRoute(t, s.one.Node, "--udp", frontGateway, appliance.V4(), hidden.Addr())

	// The default route takes over, and outside knows no way there.
	s.cloud.Put(s.routerPath()+"/remove_extraroutes", routes)
	s.CatchUp(t)
	checkFails(t, s.one.Node, lab.TCP(hidden.Addr(), memberPort), syscall.ENETUNREACH)
}

func (s *routedFixture) testNeighbours(t *testing.T) {
	// Each sender gets a machine that no host has heard of. A datagram is not sent twice.
	var hop *lab.Node
	var address, address6 netip.Addr
	for i, c := range s.outbound(lab.RemoteAddr) {
		address, address6 = netip.AddrFrom4([4]byte{203, 0, 113, 240 + byte(i)}), netip.MustParseAddr(fmt.Sprint("2001:db8:1::f00", i))
		hop = addMachine(t, s.Lab, fmt.Sprint("cold", i), lab.External, netip.PrefixFrom(address, 24), netip.PrefixFrom(address6, 64))
		lab.Must(t, hop.AddRoute(netip.MustParsePrefix("fd00::/16"), s.router.Gateway.Addresses.V6()))
		echoAs(t, c.client, address, c.public)

		capture := hop.Capture(t, "eth0")
		s.checkFirstSYNArrives(t, c.workload, address6, capture)
	}

	beyond := netip.MustParseAddr("198.18.0.7")
	iproute(t, hop, "address add", beyond.String(), "dev lo")
	s.cloud.Update(s.routerPath(), lab.Fields{"routes": []lab.Fields{{"destination": "198.18.0.0/24", "nexthop": address}}})
	s.CatchUp(t)
	reach := func() {
		t.Helper()
		for _, c := range s.outbound(beyond) {
			c.client.Reach(t, c.call("udp"))
		}
	}
	for _, c := range s.outbound(beyond) {
		echoAs(t, c.client, beyond, c.public)
	}

	lab.Must(t, hop.Sysctl("net/ipv4/conf/eth0/arp_notify", "1"))
	iproute(t, hop, "link set eth0 address 02:00:00:00:aa:01")
	reach()

	// A hop that says nothing is asked again once its entry is old.
	lab.Must(t, hop.Sysctl("net/ipv4/conf/eth0/arp_notify", "0"))
	iproute(t, hop, "link set eth0 address 02:00:00:00:aa:02")
	for _, host := range s.Hosts() {
		ageNeighbours(t, host, 30)
	}
	reach()
}

// checkFirstSYNArrives fails if the workload had to send its SYN again.
func (s *routedFixture) checkFirstSYNArrives(t *testing.T, from *lab.Workload, to netip.Addr, there *lab.Capture) {
	t.Helper()
	here := from.Capture(t, "eth0")
	from.MustEcho(t, lab.TCP(to, memberPort), 100)
	isSYN := func(frame lab.Frame) bool {
		tcp := lab.Layer[*layers.TCP](frame)
		return tcp != nil && tcp.SYN && !tcp.ACK
	}
	// A SYN that is sent again has a later timestamp among its options.
	sent, arrived := lab.Layer[*layers.TCP](here.Await("a SYN", isSYN)), lab.Layer[*layers.TCP](there.Await("a SYN", isSYN))
	if fmt.Sprint(sent.Options) != fmt.Sprint(arrived.Options) {
		t.Errorf("the first SYN of %s had %v, and the first to reach %v had %v", from.Name, sent.Options, to, arrived.Options)
	}
}

// ageNeighbours spares the test the wait until a host's neighbours are so many seconds older.
func ageNeighbours(t *testing.T, host *lab.Node, seconds uint32) {
	t.Helper()
	all := map[loader.AddressKey]loader.Neighbor{}
	eachPinned(t, host, "neighbors", func(key loader.AddressKey, neighbor loader.Neighbor) { all[key] = neighbor })
	table := openPinned(t, host, "neighbors")
	defer table.Close()
	for key, neighbor := range all {
		neighbor.Heard -= seconds
		lab.Must(t, table.Put(key, neighbor))
	}
}

func (s *routedFixture) testAdminState(t *testing.T) {
	// With no router to answer for it, a frame to its MAC is flooded to ports that it is not for.
	s.ExpectDrops(t, "not_on_this_host", "ingress_denied", "no_route")
	port, floating := "ports/"+s.routerPort(t, s.back.Subnets[0]), "floatingips/"+s.cloud.List("floatingips?port_id=" + s.near.ID)[0].ID()
	set := func(path string, up bool) {
		s.cloud.Update(path, lab.Fields{"admin_state_up": up})
		s.CatchUp(t)
		s.cloud.Await(port, "status", map[bool]string{true: "ACTIVE", false: "DOWN"}[up])
	}
	watchForTenantAddresses(t, s.Lab)

	set(s.routerPath(), false)
	s.cloud.Await(floating, "status", "DOWN")
	s.one.Blocked(t, lab.UDP(s.two.V4(), memberPort))
	s.one.Blocked(t, lab.UDP(lab.RemoteAddr, memberPort))
	s.Outside().Blocked(t, lab.UDP(s.nearIP, memberPort))
	echoAs(t, s.one.Node, s.three.V4(), s.one.V4())
	set(s.routerPath(), true)
	s.cloud.Await(floating, "status", "ACTIVE")
	s.Outside().Reach(t, lab.UDP(s.nearIP, memberPort))
	s.one.Reach(t, lab.UDP(s.two.V4(), memberPort))

	set(port, false)
	s.one.Blocked(t, lab.UDP(s.two.V4(), memberPort))
	s.two.Blocked(t, lab.UDP(lab.RemoteAddr, memberPort))
	s.Outside().Blocked(t, lab.UDP(s.deepIP, memberPort))
	echoAs(t, s.one.Node, lab.RemoteAddr, s.snatIP())
	set(port, true)
	for _, c := range s.crossings(s.Outside(), lab.RemoteAddr) {
		c.client.Reach(t, c.call("udp"))
	}
}
