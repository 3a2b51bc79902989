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

// unheardOfBlock is the drop of an answer to a new block's port, if the gateway host hears of the
// block later than the workload's host does.
const unheardOfBlock = "port_closed"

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

func (s *routedFixture) testBlocksGrow(t *testing.T) {
	s.ExpectDrops(t, unheardOfBlock)
	busy := s.serving(t, "busy", "h2", s.front)
	s.CatchUp(t)
	held := heldCalls{}
	held.open(t, busy.Node, lab.TCP(lab.RemoteAddr, memberPort), model.SNATBlockSize-1)
	awaitSNAT(t, busy, "neutrino_snat_ports", atLeast, 2*model.SNATBlockSize)
	held.hangUp(t)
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
		l.ExpectDrops(t, unheardOfBlock)
		watchForTenantAddresses(t, l)
		// The last block is kept for a port that has none.
		for _, ports := range []int{64, 128, 192} {
			awaitSNAT(t, first, "neutrino_snat_ports", atLeast, ports)
			l.CatchUp(t)
			held.open(t, first.Node, call, 64)
		}
		awaitSNAT(t, first, "neutrino_snat_flows", exactly, 192)
		second := cloud.In(t).Workload("second", "h2", network)
		l.CatchUp(t)
		held.open(t, second.Node, call, 64)
		for _, workload := range []*lab.Workload{first, second} {
			workload.Host.AwaitDrop(t, "snat_exhausted", func() { workload.Blocked(t, call) })
			// A port is taken only towards one destination.
			workload.MustEcho(t, lab.TCP(lab.GatewayAddr, memberPort), 8)
		}
		held.echo(t)
		held.hangUp(t)
	})
	t.Run("short connections reuse the ports", func(t *testing.T) {
		l.ExpectDrops(t)
		lab.Must(t, first.Do(func() error {
			for i := range shortConnections {
				if source, err := shortCall(call.To); err != nil {
					return fmt.Errorf("connection %d: %w", i, err)
				} else if held[source] == nil {
					return fmt.Errorf("connection %d was seen as %v, which is not among the 256 ports", i, source)
				}
			}
			return nil
		}))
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
