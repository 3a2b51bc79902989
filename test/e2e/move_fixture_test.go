//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

// pairPort is where a pair's answerer listens.
const pairPort = 7000

// pair is both ends of a connection, so that either can speak first.
type pair struct {
	name   string
	opener net.Conn
	// answerer reads and writes for the other end.
	answerer interface {
		io.ReadWriter
		SetDeadline(time.Time) error
	}
	datagrams bool
}

// datagramPeer is one client of a shared socket.
type datagramPeer struct {
	*net.UDPConn
	client netip.AddrPort
}

func (p datagramPeer) Write(data []byte) (int, error) { return p.WriteToUDPAddrPort(data, p.client) }

// talk sends a word each way, with no retry.
func (p pair) talk(openerFirst bool) error {
	deadline := time.Now().Add(lab.Patience())
	first, second := io.ReadWriter(p.opener), io.ReadWriter(p.answerer)
	if !openerFirst {
		first, second = second, first
	}
	err := errors.Join(p.opener.SetDeadline(deadline), p.answerer.SetDeadline(deadline))
	for _, way := range [][2]io.ReadWriter{{first, second}, {second, first}} {
		if err == nil {
			_, err = way[0].Write([]byte("word"))
		}
		if err == nil {
			_, err = io.ReadFull(way[1], make([]byte, 4))
		}
	}
	if err != nil {
		return fmt.Errorf("%s from %v (UDP: %t, opener first: %t): %w", p.name, p.opener.LocalAddr(), p.datagrams, openerFirst, err)
	}
	return nil
}

// answerers are a node's sockets on one address.
type answerers struct {
	tcp *net.TCPListener
	udp *net.UDPConn
}

func listenForPairs(t *testing.T, node *lab.Node, address netip.Addr) (a answerers) {
	t.Helper()
	at := netip.AddrPortFrom(address, pairPort)
	lab.Must(t, node.Do(func() error {
		listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", at.String())
		if err != nil {
			return err
		}
		a.tcp = listener.(*net.TCPListener)
		a.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		return err
	}))
	t.Cleanup(func() { _ = errors.Join(a.tcp.Close(), a.udp.Close()) })
	return a
}

// openPairs makes every tenth a UDP flow.
func openPairs(t *testing.T, name string, count int, client *lab.Node, from, to netip.Addr, server answerers) (pairs []pair) {
	t.Helper()
	for i := range count {
		p, call := pair{name: name, datagrams: i%10 == 7}, lab.TCP(to, pairPort)
		if p.datagrams {
			call = lab.UDP(to, pairPort)
		}
		conn, err := client.Open(call.Via(from, 0))
		lab.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		deadline := time.Now().Add(lab.Patience())
		lab.Must(t, errors.Join(server.tcp.SetDeadline(deadline), server.udp.SetDeadline(deadline)))
		if p.opener = conn.Conn; p.datagrams {
			_, writeErr := conn.Write([]byte("open"))
			_, peer, err := server.udp.ReadFromUDPAddrPort(make([]byte, 4))
			lab.Must(t, errors.Join(writeErr, err))
			p.answerer = datagramPeer{server.udp, peer}
		} else {
			accepted, err := server.tcp.AcceptTCP()
			lab.Must(t, err)
			t.Cleanup(func() { accepted.Close() })
			p.answerer = accepted
		}
		lab.Must(t, p.talk(false))
		pairs = append(pairs, p)
	}
	return pairs
}

// moveFixture is a workload on h1 with connections of every kind, and its peers on h3. Its groups admit only what opens one.
type moveFixture struct {
	*lab.Lab
	cloud        *lab.Cloud
	network      *lab.Network
	guest, peer  *lab.Workload
	pairs        []pair
	floating     netip.Addr
	openerFirst  bool
	toPeer, echo lab.Call
}

func newMoveFixture(t *testing.T, l *lab.Lab, name string, count int) *moveFixture {
	t.Helper()
	l.ExpectDrops(t, lab.MovingDrops...)
	cloud := l.Project(t, name)
	s := &moveFixture{Lab: l, cloud: cloud, network: cloud.Network("front", "10.0.0.0/24", "fd00:a::/64")}
	back := cloud.Network("back", "10.0.1.0/24")
	cloud.Router("site", s.network, back)
	group := cloud.Create("security-groups", lab.Fields{"name": "openers"}).ID()
	for _, rule := range cloud.List("security-group-rules?security_group_id=" + group) {
		cloud.Delete("security-group-rules/" + rule.ID())
	}
	var rules []lab.Fields
	for _, direction := range []string{"ingress", "egress"} {
		for _, protocol := range []string{"tcp", "udp"} {
			for _, family := range []string{"IPv4", "IPv6"} {
				rules = append(rules, lab.Fields{
					"security_group_id": group, "direction": direction, "protocol": protocol, "ethertype": family, "port_range_min": pairPort, "port_range_max": pairPort + 1,
				})
			}
		}
	}
	cloud.CreateAll("security-group-rules", rules)
	// The first address has the floating IP, so the second uses SNAT.
	own, second, own6 := netip.MustParseAddr("10.0.0.10"), netip.MustParseAddr("10.0.0.11"), netip.MustParseAddr("fd00:a::10")
	s.guest = cloud.Workload(name, "h1", s.network, lab.Groups(group), lab.At(own.String(), second.String(), own6.String()))
	s.peer = cloud.Workload(name+"-peer", "h3", s.network, lab.Groups(group))
	routed := cloud.Workload(name+"-back", "h3", back, lab.Groups(group))
	s.floating = cloud.FloatingIP(s.guest.ID, lab.Fields{"fixed_ip_address": own}).Addr
	forwarded, balancer := newForwardedIP(cloud), cloud.LoadBalancer("site", s.network.Subnets[0])
	peerBalancer := cloud.LoadBalancer("peers", s.network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		cloud.Create(forwarded.path+"/port_forwardings", lab.Fields{
			"protocol": strings.ToLower(protocol), "external_port": pairPort, "internal_port_id": s.guest.ID, "internal_ip_address": second, "internal_port": pairPort,
		})
		balancer.Listen(protocol, pairPort, "ROUND_ROBIN").Add(s.guest, pairPort)
		peerBalancer.Listen(protocol, pairPort, "ROUND_ROBIN").Add(s.peer, pairPort)
	}
	publicVIP := cloud.FloatingIP(balancer.PortID).Addr
	cloud.Await(forwarded.path, "status", "ACTIVE")
	l.CatchUp(t)

	guest, outside, anywhere := s.guest.Node, l.Outside(), netip.Addr{}
	atOwn, atPeer, atOutside := listenForPairs(t, guest, own), listenForPairs(t, s.peer.Node, s.peer.V4()), listenForPairs(t, outside, lab.RemoteAddr)
	half := count / 2
	s.pairs = slices.Concat(
		openPairs(t, "east-west, in", half, routed.Node, anywhere, own, atOwn),
		openPairs(t, "east-west, out", half, guest, own, s.peer.V4(), atPeer),
		openPairs(t, "IPv6", count/10, s.peer.Node, anywhere, own6, listenForPairs(t, guest, own6)),
		openPairs(t, "floating IP, in", half, outside, lab.RemoteAddr, s.floating, atOwn),
		openPairs(t, "floating IP, out", half, guest, own, lab.RemoteAddr, atOutside),
		openPairs(t, "port forwarding", count, outside, lab.RemoteAddr, forwarded.addr, listenForPairs(t, guest, second)),
		openPairs(t, "SNAT", count, guest, second, lab.RemoteAddr, atOutside),
		openPairs(t, "member, from outside", half, outside, lab.RemoteAddr, publicVIP, atOwn),
		openPairs(t, "member, from inside", half, s.peer.Node, anywhere, balancer.VIP, atOwn),
		openPairs(t, "a VIP's client", count/10, guest, own, peerBalancer.VIP, atPeer),
	)
	s.guest.Serve(t, pairPort+1)
	s.peer.Serve(t, pairPort+1)
	s.echo, s.toPeer = lab.TCP(own, pairPort+1), lab.TCP(s.peer.V4(), pairPort+1)
	return s
}

// check uses the connections that chosen picks. Each has its other end speak first than the last time.
func (s *moveFixture) check(t *testing.T, chosen func(i int) bool) {
	t.Helper()
	s.openerFirst = !s.openerFirst
	for i, p := range s.pairs {
		if chosen == nil || chosen(i) {
			lab.Must(t, p.talk(s.openerFirst == (i/20%2 == 0)))
		}
	}
}

// awaitTraffic returns once the hosts pass the guest's packets, and the outside has heard where its floating IP is.
func (s *moveFixture) awaitTraffic(t *testing.T) {
	t.Helper()
	s.peer.Reach(t, s.echo)
	s.Outside().Reach(t, lab.TCP(s.floating, pairPort+1))
}

func (s *moveFixture) move(t *testing.T, host string) {
	t.Helper()
	lab.Must(t, s.Move(t.Context(), s.guest.Name, host))
	s.guest.Host = s.Node(host)
	s.awaitTraffic(t)
}

func (s *moveFixture) prepare(t *testing.T, host string) *lab.Migration {
	t.Helper()
	migration, err := s.PrepareMove(t.Context(), s.guest.Name, host)
	lab.Must(t, err)
	return migration
}

func (s *moveFixture) awaitHost(t *testing.T, host string) {
	t.Helper()
	s.cloud.In(t).AsAdmin().Await("ports/"+s.guest.ID, "binding:host_id", host)
}
