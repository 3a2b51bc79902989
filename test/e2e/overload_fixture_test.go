//go:build root

package e2e

import (
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

// overloadFixture is a round robin web tier with 1,000 idle connections, and a second tenant on the same hosts.
type overloadFixture struct {
	*webTier
	lab       *lab.Lab
	floating  netip.Addr
	hog, sink *lab.Workload
	idle      []*lab.Conn
	// floods counts those so far, each of which has floodPackets.
	floods, floodPackets uint16
}

func newOverloadFixture(t *testing.T, l *lab.Lab, floodPackets uint16) *overloadFixture {
	s := &overloadFixture{webTier: newWebTier(t, l, "ROUND_ROBIN"), lab: l, floodPackets: floodPackets}
	s.floating = s.cloud.FloatingIP(s.a.Port.ID).Addr
	other := l.Project(t, "other")
	network := other.Network("other", "10.0.0.0/24")
	s.hog, s.sink = other.Workload("hog", "h1", network), other.Workload("sink", "h2", network)
	s.sink.Serve(t, echoPort)
	l.Outside().Serve(t, echoPort)
	l.CatchUp(t)
	s.client.Reach(t, lab.TCP(lab.RemoteAddr, echoPort))
	s.hog.Reach(t, lab.TCP(s.sink.V4(), echoPort))

	s.open(t, l.Outside(), lab.TCP(s.public, vipPort), 400)
	s.open(t, l.Outside(), lab.UDP(s.public, vipPort), 50)
	s.open(t, l.Outside(), lab.TCP(s.floating, memberPort), 200)
	s.open(t, s.client.Node, lab.TCP(s.balancer.VIP, vipPort), 200)
	s.open(t, s.client.Node, lab.TCP(s.a.V4(), memberPort), 100)
	s.open(t, s.client.Node, lab.TCP(lab.RemoteAddr, echoPort), 50)
	// These tables are so small that the flows of a member on the gateway could replace the choices before they are reported.
	lab.Eventually(t, "the connections to be reported", func() error { return atLeast(len(flowsOf(t, s.a.Host, isChoice)), 450) })
	// What is said as they all close, or to forged clients, is no part of the test.
	for _, node := range []*lab.Node{l.Outside(), s.a.Node, s.b.Node, s.client.Node, s.hog.Node, s.sink.Node} {
		silenceAtEnd(t, node)
	}
	return s
}

// establish returns connections that have each been answered, and have spoken since.
func establish(t *testing.T, from *lab.Node, call lab.Call, count int) (conns []*lab.Conn) {
	t.Helper()
	for range count {
		conn := holdOpen(t, from, call)
		answerer(t, conn)
		conns = append(conns, conn)
	}
	return conns
}

func (s *overloadFixture) open(t *testing.T, from *lab.Node, call lab.Call, count int) {
	t.Helper()
	s.idle = append(s.idle, establish(t, from, call, count)...)
}
