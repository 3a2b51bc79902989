//go:build root

package e2e

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"neutrino/loader"
	"neutrino/test/lab"
)

func TestFailover(t *testing.T) {
	t.Parallel()
	s := newGatewayFixture(t)
	for _, test := range []struct {
		name string
		run  func(*gatewayFixture, *testing.T)
	}{
		{"a dead host with no server", (*gatewayFixture).testDeadHost},
		{"a dead external link", (*gatewayFixture).testDeadExternalLink},
		{"a lost underlay", (*gatewayFixture).testLostUnderlay},
		{"an active gateway without its agent", (*gatewayFixture).testActiveWithoutAgent},
		{"a standby without its agent", (*gatewayFixture).testStandbyWithoutAgent},
		{"a drain", (*gatewayFixture).testDrain},
	} {
		passed := t.Run(test.name, func(t *testing.T) {
			s.ExpectDrops(t)
			s.settle(t)
			test.run(s, t)
		})
		if !passed {
			return
		}
	}
}

func (s *gatewayFixture) testDeadHost(t *testing.T) {
	if count := takeovers(t, s.Hosts()...); count != 0 {
		t.Errorf("there were %v takeovers before any failure", count)
	}
	sticky := s.stickyClient(t)
	lab.Must(t, s.Stop("server"))
	open := s.connect(t)
	lab.Must(t, s.Cut("h1"))
	open.survive(t)
	s.awaitAnnouncer(t, "h2")
	sticky()

	var later connections
	later.open(t, "that the standby saw open", s.Outside(), s.balancer.VIP, vipPort, 4)
	mended := time.Now()
	lab.Must(t, s.Mend("h1"))
	opening := keepOpening(t, s.Outside(), tcpTo(s.balancer.VIP), lab.UDP(s.balancer.VIP, vipPort))
	s.awaitAnnouncer(t, "h1")
	opening()
	if waited := time.Since(mended); waited < failoverHoldDown {
		t.Errorf("h1 took the gateway back after %v, within the hold-down", waited)
	}
	open.survive(t)
	later.survive(t)
	for _, host := range s.Hosts()[:3] {
		checkConnectionCounts(t, host)
	}
	lab.Must(t, s.Start(t.Context(), "server"))
}

// stickyClient has two clients get a member each, by connections that end at once. The function that it returns checks that they keep them.
func (s *gatewayFixture) stickyClient(t *testing.T) (check func()) {
	const stickyPort = 81
	pool := s.balancer.Listen("TCP", stickyPort, "ROUND_ROBIN", lab.Fields{"session_persistence": lab.Fields{"type": "SOURCE_IP"}})
	pool.Add(s.a, memberPort)
	pool.Add(s.b, memberPort)
	s.CatchUp(t)
	call := lab.TCP(s.balancer.VIP, stickyPort)
	calls := []lab.Call{call.Via(lab.GatewayAddr, 0), call.Via(lab.RemoteAddr, 0)}
	members := []string{s.Outside().Reach(t, calls[0]).Server, s.Outside().Reach(t, calls[1]).Server}
	return func() {
		// Backwards, or a round robin that had forgotten them would pick the same members again.
		for i, call := range slices.Backward(calls) {
			checkShares(t, s.Outside(), call, map[string]int{members[i]: 3})
		}
	}
}

// The host's own workloads carry on through the new gateway.
func (s *gatewayFixture) testDeadExternalLink(t *testing.T) {
	h1, open := s.Node("h1"), s.connect(t)
	open.open(t, "by SNAT from the gateway host", s.beside.Node, lab.RemoteAddr, memberPort, 1)
	open.open(t, "to a floating IP on the gateway host", s.Outside(), s.localIP, memberPort, 1)
	unmute := mute(t, s.Lab, h1, h1.ExternalLink(), lab.External)
	open.survive(t)
	awaitAnnouncedBy(t, s.Lab, append(s.moving(), s.localIP), "h2")
	unmute()
	awaitAnnouncedBy(t, s.Lab, append(s.moving(), s.localIP), "h1")
	open.survive(t)
}

func (s *gatewayFixture) testLostUnderlay(t *testing.T) {
	h1, open := s.Node("h1"), s.connect(t)
	open.open(t, "to a floating IP on the gateway host", s.Outside(), s.localIP, memberPort, 1)
	unmute := mute(t, s.Lab, h1, h1.UnderlayLink(), lab.Underlay)
	open.survive(t)
	s.awaitAnnouncer(t, "h2")
	unmute()
	awaitHAState(t, h1, loader.StateWaiting)
	s.awaitAnnouncer(t, "h1")
	open.survive(t)
}

func (s *gatewayFixture) testActiveWithoutAgent(t *testing.T) {
	h1, open := s.Node("h1"), s.connect(t)
	lab.Must(t, s.Kill("h1/agent"))
	awaitStoppedPeer(t, s.Node("h2"))
	lab.Must(t, announcedBy(t, s.Lab, s.moving(), "h1"))
	setCarrier(t, s.Lab, h1, h1.UnderlayLink(), "down")
	open.survive(t)
	s.awaitAnnouncer(t, "h2")
	setCarrier(t, s.Lab, h1, h1.UnderlayLink(), "up")
	lab.Must(t, s.Start(t.Context(), "h1/agent"))
	s.awaitAnnouncer(t, "h1")
	open.survive(t)
}

// h2 answers its probes, and could never program itself.
func (s *gatewayFixture) testStandbyWithoutAgent(t *testing.T) {
	open := s.connect(t)
	lab.Must(t, s.Kill("h2/agent"))
	lab.Must(t, s.Cut("h1"))
	open.survive(t)
	s.awaitAnnouncer(t, "h3")
	awaitActive(t, s.Lab, s.router, "h3")
	lab.Must(t, s.Mend("h1"))
	lab.Must(t, s.Start(t.Context(), "h2/agent"))
	s.awaitAnnouncer(t, "h1")
	open.survive(t)
}

// checkConnectionCounts compares each owner's count in the map tallies with its kept flows.
func checkConnectionCounts(t *testing.T, host *lab.Node) {
	t.Helper()
	lab.Eventually(t, host.Name+"'s connection counts to be right", func() (err error) {
		kept := map[uint32]uint32{}
		for key := range flowsOf(t, host, isKept) {
			kept[key.Owner]++
		}
		eachPinned(t, host, "tallies", func(number uint32, count []byte) {
			if got := binary.NativeEndian.Uint32(count); got != kept[number] {
				err = fmt.Errorf("object %d has %d connection entries, and counts %d", number, kept[number], got)
			}
		})
		return cmp.Or(err, atLeast(len(kept), 1))
	})
}
