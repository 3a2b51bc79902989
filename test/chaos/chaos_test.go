//go:build root && long

package chaos

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of the faults and changes")
	duration = flag.Duration("duration", 0, "how long to go on starting rounds, once each fault has had one")
)

// run is one seed's lab, and all that is going on in it.
type run struct {
	*fixture
	dice    dice
	traffic *traffic
	churn   *churn
	// survivor is the host whose agent is never killed, so that a leak has the whole run to grow.
	survivor *lab.Node
	level    map[string]reading
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func TestChaos(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to repeat: make chaos SEED=%d DURATION=%s", *seed, *duration)
		}
	})
	// Three seeds in a row use every tunnel type and both hooks.
	options := lab.Options{
		Hook: [...]string{"tc", "xdp"}[*seed%2], TunnelType: [...]string{"gre", "vxlan", "geneve"}[*seed%3],
		AgentFlags: []string{"--hold-down", "2s"}, HostFlags: map[string][]string{},
	}
	t.Logf("seed %d: %s at %s", *seed, options.TunnelType, options.Hook)
	l := lab.New(t, options)
	l.ExpectDrops(t, expectedDrops...)
	r := &run{fixture: newFixture(t, l), dice: dice{rand.New(rand.NewPCG(*seed, 0))}}
	r.survivor = pick(r.dice, l.Hosts()...)
	r.traffic, r.churn = startTraffic(r.fixture), newChurn(r.fixture, dice{rand.New(rand.NewPCG(*seed, 1))})
	r.recover()
	r.level = r.measure()

	r.playRounds()

	r.churn.undo()
	r.recover()
	r.awaitLevel()
	r.traffic.stop()
	r.compareWithFreshAgents()
}

// expectedDrops are those of the forbidden traffic, of what is cut off, and of what is coming or going.
var expectedDrops = []string{
	"ingress_denied",
	"peer_unreachable", "no_neighbor", "no_gateway", "no_flow", "no_member",
	"unknown_port", "unknown_vlan", "unknown_vni", "not_on_this_host", "port_unbound",
	"migrating", // A health check may open a flow during a swap.
}

// playRounds deals faults from a shuffled deck, so that the shortest run has each of them.
func (r *run) playRounds() {
	began := time.Now()
	var deck []func() fault
	for round, dealt := 1, false; !dealt || time.Since(began) < *duration; round++ {
		if len(deck) == 0 {
			// A killed daemon starts afresh, which would hide what it had leaked.
			deck = r.deck(time.Since(began) <= *duration*2/3 || !dealt)
		}
		hand := deck[:min(len(deck), pick(r.dice, 1, 2, 2, 3))]
		deck = deck[len(hand):]
		dealt = dealt || len(deck) == 0

		faults, names := make([]fault, len(hand)), make([]string, len(hand))
		for i, draw := range hand {
			faults[i] = draw()
			names[i] = faults[i].name
		}
		r.t.Logf("%4.0fs round %d: %s", time.Since(began).Seconds(), round, strings.Join(names, ", "))
		r.play(faults)
		if round == 3 {
			r.settleHeaps()
		}
	}
}

func (r *run) play(faults []fault) {
	r.churn.replug()
	// The agents are still at work on these when the faults strike.
	r.churn.change(4)
	serverUp, hindered := true, slices.ContainsFunc(faults, func(f fault) bool { return f.hindersTakeover || f.needsWitness && len(faults) > 1 })
	for _, f := range faults {
		if f.severs != nil {
			r.traffic.excuse(f.severs, hindered)
		}
		lab.Must(r.t, f.start())
		if serverUp = serverUp && !f.stopsAPI; serverUp {
			r.churn.change(4)
		}
	}
	r.traffic.connect()
	time.Sleep(time.Duration(r.dice.IntN(3000)) * time.Millisecond)
	r.traffic.awaitSurvivors()
	for _, i := range r.dice.Perm(len(faults)) {
		lab.Must(r.t, faults[i].end())
		time.Sleep(time.Duration(pick(r.dice, 0, 0, 200, 1500)) * time.Millisecond)
	}
	r.recover()
}

// recover waits until everything works again, with no help such as a resync.
func (r *run) recover() {
	r.awaitHealth()
	r.awaitMembers()
	r.traffic.awaitAll()
	// Gateways that go back must lose nothing.
	r.awaitGateways()
	r.churn.awaitEffects()
	r.traffic.check()
}
