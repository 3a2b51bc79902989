package main

import (
	"fmt"
	"os"
	"slices"

	"neutrino/test/lab"
)

// roundsWithoutTarget keeps the rows that only inform short.
const roundsWithoutTarget = 7

// load works for a moment on the calling thread's CPU, checks that the work was done right,
// and returns the nanoseconds that a unit of it took.
type load func() (float64, error)

// comparison sets up the contenders of a row.
type comparison struct {
	// per names the unit of work.
	per                string
	subject, reference func(lab.T) load
	// ceiling is the least that the work could cost, and rig what the measuring itself costs.
	// Either may be nil.
	ceiling, rig func(lab.T) load
}

// round is what a unit cost each contender, in nanoseconds, within a second or so.
type round struct{ rig, reference, subject, ceiling float64 }

// measure sets every contender up at once, and runs them in turn.
func (c comparison) measure(t lab.T, count int) result {
	var loads []contender
	var costs round
	for _, next := range []struct {
		name  string
		setUp func(lab.T) load
		cost  *float64
	}{
		{"the ceiling", c.ceiling, &costs.ceiling},
		{"the rig alone", c.rig, &costs.rig},
		{"Neutrino", c.subject, &costs.subject},
		{"the reference", c.reference, &costs.reference},
	} {
		if next.setUp != nil {
			loads = append(loads, contender{next.name, next.setUp(t), next.cost})
		}
	}
	var rounds []round
	endRound := func() { rounds = append(rounds, costs) }
	takeTurns(t, min(count, roundsWithoutTarget), loads, endRound)
	if c.ceiling != nil { // It has no target either.
		loads, costs.ceiling = loads[1:], 0
	}
	takeTurns(t, count-len(rounds), loads, endRound)
	summary, err := summarize(rounds)
	lab.Must(t, err)
	summary.Per = c.per
	return summary
}

// contender is a load, and where to note its cost.
type contender struct {
	name string
	load load
	cost *float64
}

// takeTurns runs each contender once a round, so that a drift in the machine's speed touches all alike.
func takeTurns(t lab.T, rounds int, contenders []contender, endRound func()) {
	contenders = slices.Clone(contenders)
	lab.Must(t, onOneCPU(func() (err error) {
		for i := range rounds {
			for _, c := range contenders {
				if *c.cost, err = c.load(); err != nil {
					return fmt.Errorf("round %d, %s: %w", i+1, c.name, err)
				}
			}
			if err := t.Context().Err(); err != nil {
				return err
			}
			endRound()
			slices.Reverse(contenders)
			fmt.Fprint(os.Stderr, ".")
		}
		return nil
	}))
}

// summarize takes the rig's cost from each round, then the medians.
func summarize(rounds []round) (result, error) {
	over := func(q float64, value func(round) float64) float64 { return quantileOf(rounds, q, value) }
	// Inverted, because noise can take the smaller cost through zero.
	share := func(r round) float64 { return (r.subject - r.rig) / (r.reference - r.rig) }
	if over(0.5, share) <= 0 {
		return result{}, fmt.Errorf("noise hides the cost in half of the rounds: measure on an idle machine, or with more than %d rounds", len(rounds))
	}
	var high float64
	if least := over(0.25, share); least > 0 {
		high = 1 / least
	}
	cost, ceiling := over(0.5, func(r round) float64 { return r.subject - r.rig }), 0.0
	if with := slices.DeleteFunc(slices.Clone(rounds), func(r round) bool { return r.ceiling == 0 }); len(with) > 0 {
		// Its rounds are fewer, and the machine's speed in them may be another. One that noise hides is left out.
		ceiling = cost * max(0, quantileOf(with, 0.5, func(r round) float64 { return (r.ceiling - r.rig) / (r.subject - r.rig) }))
	}
	return result{
		Ratio:         1 / over(0.5, share),
		Low:           1 / over(0.75, share),
		High:          high,
		Rounds:        len(rounds),
		Cost:          cost,
		ReferenceCost: over(0.5, func(r round) float64 { return r.reference - r.rig }),
		CeilingCost:   ceiling,
		RigCost:       over(0.5, func(r round) float64 { return r.rig }),
	}, nil
}
