//go:build root && long

package e2e

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

// pastOneSecond outlasts a timeout of one second, on a clock that counts whole ones.
const pastOneSecond = 2100 * time.Millisecond

func TestAForgedResetEndsNothing(t *testing.T) { testForgedReset(t, "xdp") }

func testForgedReset(t *testing.T, hook string) {
	t.Parallel()
	s := newRoutedLab(t, lab.Options{Hook: hook, AgentFlags: []string{"--tcp-closed-timeout", "1s"}}).newFixture(t)
	capture := s.Outside().Capture(t, "eth0")
	conns := map[string]*lab.Conn{}
	for _, c := range s.crossings(s.Outside(), lab.RemoteAddr) {
		capture.Reset()
		inside := c.workload.Capture(t, "eth0")
		conns[c.name] = holdOpen(t, c.client, c.call("tcp"))
		genuine := capture.Await("data from outside", func(frame lab.Frame) bool {
			tcp := lab.Layer[*layers.TCP](frame)
			return frame.Outgoing && tcp != nil && len(tcp.Payload) > 0
		})
		tcp := lab.Layer[*layers.TCP](genuine)
		capture.Inject(lab.Serialize(t, lab.Layer[*layers.Ethernet](genuine), lab.Layer[*layers.IPv4](genuine),
			&layers.TCP{SrcPort: tcp.SrcPort, DstPort: tcp.DstPort, Seq: tcp.Seq + 1<<30, RST: true}))
		inside.Await("the reset", func(frame lab.Frame) bool {
			reset := lab.Layer[*layers.TCP](frame)
			return reset != nil && reset.RST && reset.Seq == tcp.Seq+1<<30
		})
	}
	time.Sleep(pastOneSecond)
	for name, conn := range conns {
		if _, err := conn.Echo(100); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		hangUp(t, conn.Conn)
	}
}

func TestIdleTimeout(t *testing.T) { testIdleTimeout(t, "xdp") }

func testIdleTimeout(t *testing.T, hook string) {
	t.Parallel()
	s := newRoutedLab(t, lab.Options{Hook: hook}).newFixture(t)
	s.ExpectDrops(t, "no_flow")
	// Its ends of the forgotten connections stay open, so it must fall silent afterwards.
	address := netip.MustParsePrefix("203.0.113.230/24")
	machine := addMachine(t, s.Lab, "idler", lab.External, address)
	defer iproute(t, machine, "link set eth0 down")
	crossings := append(s.crossings(machine, address.Addr()),
		crossing{"to a VIP", s.two.Node, netip.AddrPortFrom(s.vip, vipPort), s.member, s.vip})
	var conns []*lab.Conn
	for _, c := range crossings {
		conns = append(conns, holdOpen(t, c.client, c.call("tcp")))
	}
	// The limit falls only now, so that a slow machine cannot pass it early.
	s.Options.AgentFlags = []string{"--tcp-established-timeout", "1s"}
	restartAgents(t, s.Lab, "h1", "h2", "h3")
	time.Sleep(pastOneSecond)
	for i, c := range crossings {
		// The client's port has forgotten the source port or the member that it chose. The others carry on.
		var want error
		if c.public == s.snatIP() || c.public == s.vip {
			want = syscall.ECONNRESET
		}
		if _, err := conns[i].Echo(10); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", c.name, err, want)
		} else if err == nil {
			hangUp(t, conns[i].Conn)
		}
	}
}
