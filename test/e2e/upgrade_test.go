//go:build root && long

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"neutrino/agent/inspect"
	"neutrino/test/lab"
)

func TestRestartsLoseNothing(t *testing.T) {
	t.Parallel()
	s := newBusyFixture(t)
	s.step(t, "agents are killed", func(t *testing.T) { s.killAgents(t, 2) })
	s.step(t, "an agent restarts while the server is dead", s.killServer)
	s.step(t, "Open vSwitch restarts", s.restartSwitches)
	s.step(t, "a table too small is refused", s.shrinkTooFar)
	s.step(t, "the flow tables double", s.doubleTables)
}

// step ends the test if it fails, since the streams that it has broken would fail all later ones.
func (s *busyFixture) step(t *testing.T, name string, run func(*testing.T)) {
	passed := t.Run(name, func(t *testing.T) {
		s.lab.ExpectDrops(t)
		run(t)
		s.intact(t, "afterwards")
	})
	if !passed {
		t.FailNow()
	}
}

// killAgents kills a running agent, or every other time one that is starting.
func (s *busyFixture) killAgents(t *testing.T, rounds int) {
	for round := range rounds {
		host := s.lab.Hosts()[round%3]
		unit := host.Name + "/agent"
		lab.Must(t, s.lab.Kill(unit))
		killAt(t, s.lab, host, []string{"staged", "swapped"}[round%2])
		lab.Must(t, s.lab.Start(t.Context(), unit))
		s.flowing(t, fmt.Sprintf("after %d kills", 2*round+2))
	}
}

func (s *busyFixture) killServer(t *testing.T) {
	l, h1 := s.lab, s.a.Host
	services := len(readPinned(t, h1, "services").keys)
	lab.Must(t, l.Kill("server"))
	lab.Must(t, l.Kill("h1/agent"))
	lab.Must(t, l.Launch(t.Context(), "h1/agent"))
	awaitStatus(t, h1, "the agent to run", `"ready":false`)
	// This is a delay to endure, not a condition to wait for. It outlasts the 3 s after which the agent would restore its snapshot.
	for end := time.Now().Add(4 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		s.a.MustEcho(t, lab.TCP(s.balancer.VIP, vipPort), 10)
	}
	awaitStatus(t, h1, "the agent to go on waiting", `"ready":false`)
	metrics := h1.Metrics(t)
	if changes := metrics.Sum("neutrino_map_writes_total") + metrics.Sum("neutrino_map_deletes_total"); changes != 0 || services == 0 {
		t.Errorf("without the server, the agent changed %v entries; there were %d services", changes, services)
	}
	s.intact(t, "with the server dead")
	lab.Must(t, l.Start(t.Context(), "server"))
	lab.Must(t, l.Start(t.Context(), "h1/agent"))
	lab.Must(t, exactly(len(readPinned(t, h1, "services").keys), services))
}

func (s *busyFixture) restartSwitches(t *testing.T) {
	for _, host := range s.lab.Hosts() {
		lab.Must(t, s.lab.Kill(host.Name+"/ovs"))
	}
	s.intact(t, "with the switches dead")
	for _, host := range s.lab.Hosts() {
		lab.Must(t, s.lab.Start(t.Context(), host.Name+"/ovs"))
	}
	s.lab.CatchUp(t)
}

func (s *busyFixture) shrinkTooFar(t *testing.T) {
	l, flags := s.lab, s.lab.Options.AgentFlags
	lab.Must(t, l.Stop("h1/agent"))
	l.Options.AgentFlags = []string{"--map-size", "flows=100"}
	if err := l.Start(t.Context(), "h1/agent"); err == nil || !strings.Contains(err.Error(), "do not fit in 100: raise its map_size") {
		t.Errorf("the agent started with error %v", err)
	}
	s.intact(t, "after the refusal")
	l.Outside().MustEcho(t, lab.TCP(s.public, vipPort), 10)
	l.Options.AgentFlags = flags
	lab.Must(t, l.Start(t.Context(), "h1/agent"))
}

// migrate restarts a host's agent as the lab's options now say, killing it at these folders
// first, and returns its map flows before and after.
func (s *busyFixture) migrate(t *testing.T, host *lab.Node, killedAt ...string) (before, after pinnedMap) {
	unit := host.Name + "/agent"
	before, check := readPinned(t, host, "flows"), s.watchIdleFlows(t, host)
	lab.Must(t, s.lab.Stop(unit))
	for _, folder := range killedAt {
		// On a busy machine the last kill may have come a step late, and this folder will not appear again.
		if _, err := os.Stat(filepath.Join(host.PinDir(), folder)); err != nil {
			killAt(t, s.lab, host, folder)
		}
		left, err := os.ReadDir(host.PinDir())
		t.Logf("killed at %s, %s has the pins %v", folder, host.Name, left)
		lab.Must(t, err)
		s.intact(t, "with the agent killed at "+folder)
	}
	lab.Must(t, s.lab.Start(t.Context(), unit))
	check()
	return before, readPinned(t, host, "flows")
}

// watchIdleFlows returns a check that the host's next agent has them still.
func (s *busyFixture) watchIdleFlows(t *testing.T, host *lab.Node) (check func()) {
	s.lab.ExpectDrops(t, "migrating")
	// Other connections can look idle on a busy machine, and then end.
	held := map[string]bool{}
	for _, conn := range s.idle {
		held[conn.LocalAddr().String()] = true
	}
	// Only the host's own version knows its layout.
	idleFor := func(seconds int) map[string]bool {
		idle := map[string]bool{}
		for _, flow := range neutrinoJSON[[]inspect.Flow](t, host, cmp.Or(s.versions[host.Name], lab.Binary(t))+" flows --state established") {
			if flow.IdleSeconds >= seconds && held[netip.AddrPortFrom(flow.Source, flow.SourcePort).String()] {
				idle[fmt.Sprint(flow.Owner.ID, flow.Protocol, flow.Ends)] = true
			}
		}
		return idle
	}
	var earlier map[string]bool
	lab.Eventually(t, "idle flows", func() error {
		earlier = idleFor(2)
		return atLeast(len(earlier), 20)
	})
	return func() {
		s.versions[host.Name] = s.lab.Options.Binary
		later := idleFor(0)
		// A short connection may have shared its source with a held one.
		if maps.DeleteFunc(earlier, func(key string, _ bool) bool { return later[key] }); len(earlier) > 4 {
			t.Fatalf("%s has lost %d idle flows", host.Name, len(earlier))
		}
	}
}

func (s *busyFixture) doubleTables(t *testing.T) {
	capacities := s.a.Host.Metrics(t).By("neutrino_map_capacity", "map")
	for _, name := range []string{"flows", "recent_flows", "counters", "addresses", "routes"} {
		doubled := 2 * int(capacities[name])
		s.lab.Options.AgentFlags = append(s.lab.Options.AgentFlags, "--map-size", fmt.Sprint(name, "=", doubled))
	}
	defer keepOpening(t, s.lab.Outside(), tcpTo(s.public))()
	defer keepOpening(t, s.client.Node, lab.TCP(lab.RemoteAddr, memberPort))()
	for _, host := range s.lab.Hosts() {
		before, after := s.migrate(t, host)
		lab.Must(t, exactly(int(after.capacity), 2*int(before.capacity)))
	}
}
