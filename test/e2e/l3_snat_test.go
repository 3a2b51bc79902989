//go:build root

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// awaitSNAT waits until one of a workload's SNAT gauges passes a check.
func awaitSNAT(t *testing.T, workload *lab.Workload, gauge string, check func(got, want int) error, want int) {
	t.Helper()
	lab.Eventually(t, gauge+" of "+workload.Name, func() error {
		return check(int(workload.Host.Metrics(t).By(gauge, "port")[workload.ID]), want)
	})
}

// heldCalls are open at once, so no two may share a source outside.
type heldCalls map[netip.AddrPort]*lab.Conn

func (h heldCalls) open(t *testing.T, from *lab.Node, call lab.Call, count int) {
	t.Helper()
	call.Timeout = lab.Patience()
	for range count {
		conn, err := from.Open(call)
		lab.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		reply, err := conn.Echo(8)
		lab.Must(t, err)
		if h[reply.Peer] != nil {
			t.Fatalf("two connections were seen as %v", reply.Peer)
		}
		h[reply.Peer] = conn
	}
}

func (h heldCalls) echo(t *testing.T) {
	t.Helper()
	for _, conn := range h {
		_, err := conn.Echo(8)
		lab.Must(t, err)
	}
}

func (h heldCalls) hangUp(t *testing.T) {
	t.Helper()
	for _, conn := range h {
		hangUp(t, conn.Conn)
	}
}

func (s *routedFixture) testSameSourcePort(t *testing.T) {
	for _, call := range []lab.Call{lab.TCP(lab.RemoteAddr, memberPort), lab.UDP(lab.RemoteAddr, memberPort)} {
		held := heldCalls{}
		for _, workload := range []*lab.Workload{s.one, s.two, s.three} {
			held.open(t, workload.Node, call.Via(netip.Addr{}, 20000), 1)
		}
		held.echo(t)
		for source := range held {
			if source.Addr() != s.snatIP() {
				t.Errorf("%v was seen as %v", call, source)
			}
		}
	}
}

// sink takes datagrams on a port of the outside.
func sink(t *testing.T, l *lab.Lab, port uint16) *net.UDPConn {
	t.Helper()
	socket, err := lab.Inside(l.Outside(), func() (*net.UDPConn, error) { return net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)}) })
	lab.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket
}

func (s *routedFixture) testBurst(t *testing.T) {
	for _, host := range []string{"h2", "h3"} {
		fresh := s.serving(t, "fresh-"+host, host, s.front)
		held := heldCalls{}
		held.open(t, fresh.Node, lab.UDP(lab.RemoteAddr, memberPort), 300)
		held.open(t, fresh.Node, lab.TCP(lab.RemoteAddr, memberPort), 300)
		awaitSNAT(t, fresh, "neutrino_snat_ports", atLeast, 600)
		lab.Must(t, exactly(resentSYNs(t, fresh.Node), 0))
	}
}

func resentSYNs(t *testing.T, node *lab.Node) int {
	t.Helper()
	count, err := node.ResentSYNs()
	lab.Must(t, err)
	return count
}

// With no timestamps, the server's TIME_WAIT accepts only a higher sequence number.
func (s *routedFixture) testServerClosesFirst(t *testing.T) {
	const port = 7001
	listener := listenIn(t, s.Outside(), port)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	for _, client := range []*lab.Workload{s.one, s.three} {
		lab.Must(t, client.Sysctl("net/ipv4/tcp_timestamps", "0"))
		lab.Must(t, client.Do(func() error {
			for range 1500 {
				conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(lab.RemoteAddr, port).String(), lab.Patience())
				if err != nil {
					return err
				}
				_, err = io.ReadAll(conn)
				if err = errors.Join(err, conn.Close()); err != nil {
					return err
				}
			}
			return nil
		}))
		lab.Must(t, exactly(resentSYNs(t, client.Node), 0))
		lab.Must(t, exactly(int(client.Host.Metrics(t).Sum("neutrino_snat_early_reuses_total")), 0))
	}
}

func (s *routedFixture) testHolePunching(t *testing.T) {
	const port = 3478
	stun, peer, stranger := sink(t, s.Lab, port), sink(t, s.Lab, port+1), sink(t, s.Lab, port+2)
	socket, err := lab.Inside(s.three.Node, func() (*net.UDPConn, error) { return net.ListenUDP("udp4", nil) })
	lab.Must(t, err)
	defer socket.Close()
	carry := func(from, to *net.UDPConn, destination netip.AddrPort) netip.AddrPort {
		t.Helper()
		_, err := from.WriteToUDPAddrPort([]byte("hello"), destination)
		lab.Must(t, errors.Join(err, to.SetDeadline(time.Now().Add(lab.Patience()))))
		_, source, err := to.ReadFromUDPAddrPort(make([]byte, 10))
		lab.Must(t, err)
		return source
	}
	public := carry(socket, stun, netip.AddrPortFrom(lab.RemoteAddr, port))
	if seen := carry(socket, peer, netip.AddrPortFrom(lab.GatewayAddr, port+1)); seen != public {
		t.Errorf("one socket was seen as %v and as %v", public, seen)
	}
	carry(peer, socket, public)
	s.three.Host.AwaitDrop(t, "no_flow", func() {
		_, err := stranger.WriteToUDPAddrPort([]byte("uninvited"), public)
		lab.Must(t, err)
	})
}

func (s *routedFixture) testWithoutSNAT(t *testing.T) {
	setSNAT := func(enabled bool) {
		s.cloud.AsAdmin().Update(s.routerPath(), lab.Fields{"external_gateway_info": lab.Fields{"network_id": s.cloud.Public().ID, "enable_snat": enabled}})
		s.CatchUp(t)
	}
	iproute(t, s.Outside(), "route add 10.0.0.0/16 via", s.snatIP().String())
	defer iproute(t, s.Outside(), "route del 10.0.0.0/16")
	setSNAT(false)
	for _, workload := range []*lab.Workload{s.one, s.two, s.three} {
		echoAs(t, workload.Node, farAddr, workload.V4())
		echoAs(t, s.far, workload.V4(), farAddr)
	}
	echoAs(t, s.deep.Node, farAddr, s.deepIP)
	echoAs(t, s.far, s.nearIP, farAddr)

	setSNAT(true)
	echoAs(t, s.three.Node, farAddr, s.snatIP())
	s.ExpectDrops(t, "untranslated")
	s.far.Blocked(t, lab.UDP(s.three.V4(), memberPort))
	lab.Eventually(t, "the gateway host to refuse a tenant address", func() error {
		return atLeast(s.Node("h1").Drops(t, "untranslated")+s.Node("h2").Drops(t, "untranslated"), 1)
	})
}

func TestSNATWith256Ports(t *testing.T) { testSNATWith256Ports(t, "xdp", 1000) }

func testSNATWith256Ports(t *testing.T, hook string, shortConnections int) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2, Hook: hook, ServerFlags: []string{"--snat-ports", "2048-2303"}})
	cloud, call := l.Cloud(t), lab.TCP(lab.RemoteAddr, memberPort)
	network := cloud.Network("scarce", "10.0.0.0/24")
	cloud.Router("scarce", network)
	l.Outside().Serve(t, memberPort)
	first := cloud.Workload("first", "h1", network)
	l.CatchUp(t)

	held := heldCalls{}
	t.Run("exhaustion", func(t *testing.T) {
		l.ExpectDrops(t)
		watchForTenantAddresses(t, l)
		// It may borrow half. So few are kept ahead that it must wait for each slice.
		for range 128 / model.SliceSize {
			lab.Eventually(t, "spare ports", func() error {
				metrics := first.Host.Metrics(t)
				return errors.Join(exactly(int(metrics.Sum("neutrino_snat_ports")), len(held)), atLeast(int(metrics.Sum("neutrino_snat_spare_ports")), model.SliceSize))
			})
			held.open(t, first.Node, call, model.SliceSize)
		}
		awaitSNAT(t, first, "neutrino_snat_flows", exactly, 128)
		first.Host.AwaitDrop(t, "snat_exhausted", func() { first.Blocked(t, call) })
		// A port is taken only towards one destination.
		first.MustEcho(t, lab.TCP(lab.GatewayAddr, memberPort), 8)
		others := heldCalls{}
		for _, host := range []string{"h1", "h2"} {
			others.open(t, cloud.In(t).Workload("late-"+host, host, network).Node, call, model.SliceSize)
		}
		held.echo(t)
		held.hangUp(t)
		others.hangUp(t)
	})
	t.Run("short connections reuse the ports", func(t *testing.T) {
		l.ExpectDrops(t)
		lab.Must(t, first.Do(func() error {
			for i := range shortConnections {
				if source, err := shortCall(call.To); err != nil {
					return fmt.Errorf("connection %d: %w", i, err)
				} else if held[source] == nil {
					return fmt.Errorf("connection %d was seen as %v, which is not among the workload's ports", i, source)
				}
			}
			return nil
		}))
		awaitSNAT(t, first, "neutrino_snat_early_reuses_total", atLeast, shortConnections/2)
	})
}

func TestSNATSurvivesARestoreAndNeedsNoServer(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}})
	cloud, call, backup := l.Cloud(t), lab.TCP(lab.RemoteAddr, memberPort), l.Path("backup")
	network := cloud.Network("site", "10.0.0.0/24")
	cloud.Router("site", network)
	l.Outside().Serve(t, memberPort)
	early, port, moved := cloud.Workload("early", "h2", network), cloud.Port(network), cloud.Workload("unmoved", "h1", network)
	l.Server().Run(t, "neutrino", "backup", backup)
	// The backup has one port unbound, another on its former host, and no share for h3.
	late, held := cloud.Plug("late", "h3", port), heldCalls{}
	lab.Must(t, l.Unplug(t.Context(), moved.Name))
	moved = cloud.Plug("moved", "h3", moved.Port)
	l.CatchUp(t)
	lab.Must(t, l.Stop("server"))
	for _, workload := range []*lab.Workload{early, late, moved} {
		held.open(t, workload.Node, call, 300)
	}

	l.Server().Run(t, "neutrino", "restore", "--replace", backup)
	lab.Must(t, l.Start(t.Context(), "server"))
	cloud = l.Cloud(t)
	for _, id := range []string{late.ID, moved.ID} {
		cloud.AsAdmin().Await("ports/"+id, "binding:host_id", "h3")
		cloud.Await("ports/"+id, "status", "ACTIVE")
	}
	l.CatchUp(t)
	held.open(t, cloud.Workload("fresh", "h1", network).Node, call, 100)
	l.CatchUp(t)
	held.echo(t)
	held.open(t, late.Node, call, 100)
	held.hangUp(t)
}

// shortCall hangs up on an echo server as soon as it has connected, and returns the source that the server saw.
func shortCall(to netip.AddrPort) (netip.AddrPort, error) {
	conn, err := net.DialTimeout("tcp", to.String(), lab.Patience())
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience())), conn.(*net.TCPConn).CloseWrite()); err != nil {
		return netip.AddrPort{}, err
	}
	greeting, err := io.ReadAll(conn)
	if err != nil {
		return netip.AddrPort{}, err
	}
	_, source, _ := strings.Cut(strings.TrimSpace(string(greeting)), " ")
	return netip.ParseAddrPort(source)
}

func TestSNATSlicesFollowUseAndTheirPort(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}, AgentFlags: []string{"--datagram-opening-timeout", "1s"}})
	cloud, resolver := l.Cloud(t), sink(t, l, 53)
	network := cloud.Network("site", "10.0.0.0/24")
	cloud.Router("site", network)
	l.Outside().Serve(t, memberPort)
	busy := cloud.Workload("busy", "h2", network)
	for port := range uint16(2000) {
		realPacket{"udp", netip.AddrPortFrom(busy.V4(), 10000+port), netip.AddrPortFrom(lab.RemoteAddr, 53), 60}.send(t, busy.Node)
		lab.Must(t, resolver.SetDeadline(time.Now().Add(lab.Patience())))
		_, err := resolver.Read(make([]byte, 100))
		lab.Must(t, err)
	}
	awaitSNAT(t, busy, "neutrino_snat_ports", atLeast, 10*model.SliceSize)
	awaitSNAT(t, busy, "neutrino_snat_ports", exactly, 0)

	for range 2 * model.SliceSize {
		busy.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort), 8)
	}
	lab.Must(t, l.Unplug(t.Context(), busy.Name))
	moved := cloud.Plug("moved", "h3", busy.Port)
	awaitSNAT(t, moved, "neutrino_snat_ports", exactly, 2*model.SliceSize)
	moved.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort), 8)
	lab.Eventually(t, "the former host to give all back", func() error {
		return exactly(len(readPinned(t, busy.Host, "snat_slices").keys)+len(readPinned(t, busy.Host, "snat_holdings").keys), 0)
	})
}
