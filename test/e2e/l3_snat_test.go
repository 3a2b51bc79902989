//go:build root

package e2e

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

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
