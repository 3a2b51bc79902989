//go:build root && long

package e2e

import (
	"testing"

	"neutrino/test/lab"
)

func TestUpgradesLoseNothing(t *testing.T) {
	t.Parallel()
	later, err := buildLaterVersion(t.TempDir())
	lab.Must(t, err)
	s := newBusyFixture(t)
	s.step(t, "twenty agent kills", func(t *testing.T) { s.killAgents(t, 10) })
	s.step(t, "an upgrade and back, killed at each step", func(t *testing.T) { s.upgradeAndReturn(t, later) })
}

func (s *busyFixture) upgradeAndReturn(t *testing.T, later string) {
	const flowsPerBlock = 32
	l, today := s.lab, s.lab.Options.Binary
	change := func(host *lab.Node, growth int, killedAt ...string) {
		before, after := s.migrate(t, host, killedAt...)
		lab.Must(t, exactly(int(after.valueSize), int(before.valueSize)+growth*flowsPerBlock))
	}
	h1, h2, h3 := l.Hosts()[0], l.Hosts()[1], l.Hosts()[2]
	l.Options.Binary = later
	change(h1, +8, "staged", "swapping", "swapped")
	change(h2, +8)
	change(h3, +8)
	s.intact(t, "after the upgrade")
	l.Outside().MustEcho(t, lab.TCP(s.public, vipPort), 10)
	l.Options.Binary = today
	change(h1, -8)
	change(h2, -8, "staged", "swapping", "swapped")
	// One version is left with what the other began.
	check := s.watchIdleFlows(t, h3)
	lab.Must(t, l.Stop("h3/agent"))
	killAt(t, l, h3, "swapping")
	l.Options.Binary = later
	lab.Must(t, l.Start(t.Context(), "h3/agent"))
	check()
	l.Options.Binary = today
	change(h3, -8)
	l.Outside().MustEcho(t, lab.TCP(s.public, vipPort), 10)
}
