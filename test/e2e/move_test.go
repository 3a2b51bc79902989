//go:build root

package e2e

import (
	"testing"
	"time"

	"neutrino/test/lab"
)

// This runs alone: it holds over 10,000 sockets, and a process may be allowed only 20,000.
func TestLiveMigration(t *testing.T) {
	testMoves(t, newLab(t, lab.Options{NoExternal: []string{"h3"}}), 1000, 20)
}

// testMoves goes round all hosts: the gateway, its standby, and the peers' own.
func testMoves(t *testing.T, l *lab.Lab, connections, moves int) {
	s := newMoveFixture(t, l, "guest", connections)
	for move := range moves {
		host := []string{"h2", "h3", "h1", "h3", "h2", "h1"}[move%6]
		t.Log("to", host)
		s.move(t, host)
		// Each turn of the rest is long idle too, and one in eleven never speaks.
		s.check(t, func(i int) bool { return i%11 == move%10 })
	}
	if s.guest.Host.Name != "h1" {
		s.move(t, "h1")
	}
	s.move(t, "h2")
	time.Sleep(5 * time.Second) // The promise is about this long.
	l.ExpectDrops(t, "peer_unreachable", "no_gateway", "no_neighbor")
	lab.Must(t, l.Cut("h1"))
	lab.Eventually(t, "the standby to take over", func() error {
		return atLeast(int(l.Node("h2").Metrics(t).Sum("neutrino_gateway_announced_addresses")), 4)
	})
	s.awaitTraffic(t)
	s.check(t, nil)
	s.guest.MustEcho(t, s.toPeer, megabyte)
	lab.Must(t, l.Mend("h1"))
}
