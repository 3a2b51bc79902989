//go:build root

package e2e

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

func TestNAT(t *testing.T) { testNAT(t, lab.Options{}) }

func testNAT(t *testing.T, options lab.Options) {
	t.Parallel()
	l := newRoutedLab(t, options)
	l.run(t, "translation", (*routedFixture).testTranslation)
	l.run(t, "other protocols", (*routedFixture).testOtherProtocols)
	l.run(t, "floating IPs from inside", (*routedFixture).testHairpin)
	if !options.BGP { // These watch ARP, and give the outside a next hop. TestBGP has their counterparts.
		l.run(t, "SNAT disabled", (*routedFixture).testWithoutSNAT)
		l.run(t, "a floating IP moves", (*routedFixture).testFloatingIPMoves)
	}
	l.run(t, "one source port on three hosts", (*routedFixture).testSameSourcePort)
	l.run(t, "a fresh workload's burst", (*routedFixture).testBurst)
	l.run(t, "a server that closes first", (*routedFixture).testServerClosesFirst)
	l.run(t, "hole punching", (*routedFixture).testHolePunching)
	l.run(t, "port forwarding", (*routedFixture).testForwarding)
	l.run(t, "a router behind a router", (*routedFixture).testNestedRouter)
	l.run(t, "an interface is added again", (*routedFixture).testNewInterface)
	l.run(t, "a workload's own tunnel", (*routedFixture).testOwnTunnel)
	l.run(t, "fragments out of order", (*routedFixture).testOvertakingFragments)
	l.run(t, "several routes", (*routedFixture).testSeveralRoutes)
	l.run(t, "closed ports", (*routedFixture).testClosedPorts)
}

func (s *routedFixture) testTranslation(t *testing.T) {
	watchForTenantAddresses(t, s.Lab)
	for _, c := range s.outbound(lab.RemoteAddr) {
		echoAs(t, c.client, lab.RemoteAddr, c.public)
		c.client.MustEcho(t, c.call("tcp"), megabyte)
	}
	for _, c := range s.inbound(s.Outside()) {
		for protocol, size := range map[string]int{"tcp": megabyte, "udp": 1000} {
			reply := c.client.MustEcho(t, c.call(protocol).Via(lab.RemoteAddr, 0), size)
			if reply.Server != c.workload.Name || reply.Peer.Addr() != lab.RemoteAddr {
				t.Errorf("%s %s: got %+v", protocol, c.name, reply)
			}
		}
	}
	if got := s.deep.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort).Via(netip.Addr{}, 900), 10).Peer.Port(); got != 900 {
		t.Errorf("a floating IP changed source port 900 to %d", got)
	}
}

// experimentalSocket speaks an IP protocol that has no ports.
func experimentalSocket(t *testing.T, node *lab.Node) *net.IPConn {
	t.Helper()
	socket, err := lab.Inside(node, func() (*net.IPConn, error) { return net.ListenIP("ip4:253", nil) })
	lab.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket
}

func (s *routedFixture) testOtherProtocols(t *testing.T) {
	watchForTenantAddresses(t, s.Lab)
	carry := func(from, to *net.IPConn, destination, seen netip.Addr) {
		t.Helper()
		sent, received := []byte("no ports, and no checksum"), make([]byte, 100)
		_, err := from.WriteToIP(sent, &net.IPAddr{IP: destination.AsSlice()})
		lab.Must(t, errors.Join(err, to.SetDeadline(time.Now().Add(lab.Patience()))))
		size, source, err := to.ReadFromIP(received)
		lab.Must(t, err)
		if !bytes.Equal(received[:size], sent) || source.String() != seen.String() {
			t.Errorf("%v got %q from %v, want %q from %v", destination, received[:size], source, sent, seen)
		}
	}
	outside, far := experimentalSocket(t, s.Outside()), experimentalSocket(t, s.far)
	for workload, floating := range map[*lab.Workload]netip.Addr{s.near: s.nearIP, s.deep: s.deepIP} {
		inside := experimentalSocket(t, workload.Node)
		carry(inside, outside, lab.GatewayAddr, floating)
		carry(outside, inside, floating, lab.GatewayAddr)
		carry(far, inside, floating, farAddr)
		carry(inside, far, farAddr, floating)
	}
	s.two.Host.AwaitDrop(t, "untranslated", func() {
		_, err := experimentalSocket(t, s.two.Node).WriteToIP([]byte("SNAT needs a port"), &net.IPAddr{IP: farAddr.AsSlice()})
		lab.Must(t, err)
	})
}

func (s *routedFixture) testHairpin(t *testing.T) {
	for _, from := range []struct {
		*lab.Workload
		seen netip.Addr
	}{{s.near, s.nearIP}, {s.deep, s.deepIP}, {s.one, s.snatIP()}, {s.two, s.snatIP()}, {s.three, s.snatIP()}} {
		for _, floating := range []netip.Addr{s.nearIP, s.deepIP} {
			echoAs(t, from.Node, floating, from.seen)
			from.MustEcho(t, lab.TCP(floating, memberPort), megabyte)
			from.Run(t, "ping", "-c", "1", "-W", patienceInSeconds(), floating.String())
		}
		from.MustEcho(t, lab.TCP(s.publicVIP, vipPort), megabyte)
	}
	s.member.MustEcho(t, lab.TCP(s.publicVIP, vipPort), megabyte)
}

// claiming matches arriving ARP that gives the address's MAC: announcements, or else replies.
func claiming(address netip.Addr, gratuitous bool) func(lab.Frame) bool {
	return func(frame lab.Frame) bool {
		arp := lab.Layer[*layers.ARP](frame)
		return speakingFor(address)(frame) && bytes.Equal(arp.SourceProtAddress, arp.DstProtAddress) == gratuitous
	}
}

func (s *routedFixture) testFloatingIPMoves(t *testing.T) {
	// Until each host has heard of a move, it steers to the port that had the address.
	s.ExpectDrops(t, "not_on_this_host")
	outside := s.Outside()
	path := "floatingips/" + s.cloud.Create("floatingips", lab.Fields{"floating_network_id": s.cloud.Public().ID}).ID()
	s.cloud.Await(path, "status", "DOWN")
	address := netip.MustParseAddr(s.cloud.Get(path)["floating_ip_address"].(string))
	call := lab.UDP(address, memberPort)
	wires := map[string]*lab.Capture{}
	for _, host := range s.Hosts()[:2] {
		wires[host.Name] = host.Wire(t, host.ExternalLink())
	}
	count := func(host string, gratuitous bool) int {
		return len(wires[host].Frames(claiming(address, gratuitous)))
	}
	// Casts alone bring each change, and ACTIVE means that it works.
	associate := func(workload *lab.Workload) {
		t.Helper()
		s.cloud.Update(path, lab.Fields{"port_id": workload.ID})
		s.cloud.Await(path, "status", "ACTIVE")
		if workload.Host.ExternalLink() != "" {
			lab.Eventually(t, "repeated announcements", func() error { return atLeast(count(workload.Host.Name, true), 3) })
			echoAs(t, workload.Node, lab.RemoteAddr, address)
		}
		lab.Eventually(t, "the address to lead to "+workload.Name, func() error {
			if reply := outside.Reach(t, call); reply.Server != workload.Name {
				return errors.New("it leads to " + reply.Server)
			}
			return nil
		})
	}
	answers := func() (h1, h2 int) {
		s.CatchUp(t)
		wires["h1"].Reset()
		wires["h2"].Reset()
		iproute(t, outside, "neighbour flush to", address.String())
		_, _ = outside.Echo(lab.Call{Protocol: "udp", To: call.To, Timeout: lab.Scaled(500 * time.Millisecond)}, 10) // Only its ARP matters.
		return count("h1", false), count("h2", false)
	}

	associate(s.one)
	associate(s.two)
	if h1, h2 := answers(); h1 != 0 || h2 == 0 {
		t.Errorf("after the move from h1 to h2, they answered ARP %d and %d times", h1, h2)
	}
	echoAs(t, s.one.Node, lab.RemoteAddr, s.snatIP())
	associate(s.three)

	conn, err := s.three.Open(lab.UDP(lab.RemoteAddr, memberPort))
	lab.Must(t, err)
	defer conn.Close()
	seenAs := func(want netip.Addr) {
		t.Helper()
		if reply, err := conn.Echo(10); err != nil || reply.Peer.Addr() != want {
			t.Errorf("an open flow got %+v and %v, want to be seen as %v", reply, err, want)
		}
	}
	seenAs(address)
	s.cloud.Update(path, lab.Fields{"port_id": nil})
	s.cloud.Await(path, "status", "DOWN")
	if h1, h2 := answers(); h1+h2 != 0 {
		t.Errorf("for a free address, h1 and h2 answered ARP %d and %d times", h1, h2)
	}
	seenAs(s.snatIP())

	associate(s.one)
	s.cloud.Delete(path)
	s.CatchUp(t)
	outside.Blocked(t, call)
	echoAs(t, s.one.Node, lab.RemoteAddr, s.snatIP())
}
