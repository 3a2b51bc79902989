package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// turnsEach is how often a contender runs in a round. Short turns see the same machine,
// and their median leaves out one that was interrupted.
const turnsEach = 5

// round is what a packet cost each contender, in nanoseconds, within a second or so.
type round struct{ rig, reference, subject float64 }

// contenders are the rigs that a row compares.
type contenders struct{ alone, reference, subject *rig }

func (c contenders) measure(t lab.T, count int) []round {
	rounds := make([]round, count)
	lab.Must(t, onOneCPU(func() (err error) {
		defer fmt.Fprintln(os.Stderr)
		for i := range rounds {
			if rounds[i], err = c.round(); err != nil {
				return fmt.Errorf("round %d: %w", i+1, err)
			}
			if err := t.Context().Err(); err != nil {
				return err
			}
			fmt.Fprint(os.Stderr, ".")
		}
		return nil
	}))
	return rounds
}

// round runs the three in turn, so that a drift in the machine's speed touches all alike.
func (c contenders) round() (round, error) {
	order := []*rig{c.alone, c.subject, c.reference}
	names := map[*rig]string{c.alone: "the rig alone", c.subject: "Neutrino", c.reference: "the reference"}
	costs := map[*rig][]float64{}
	for range turnsEach {
		for _, r := range order {
			// The first pass refills the caches that the previous contender emptied.
			_, warmUpErr := r.send(flowCount)
			cost, err := r.send(flowCount)
			if err := cmp.Or(warmUpErr, err); err != nil {
				return round{}, fmt.Errorf("%s: %w", names[r], err)
			}
			costs[r] = append(costs[r], cost)
		}
		slices.Reverse(order)
	}
	median := func(r *rig) float64 { return quantile(costs[r], 0.5) }
	return round{rig: median(c.alone), reference: median(c.reference), subject: median(c.subject)}, nil
}

// onOneCPU runs fn on a thread that is bound to the last CPU allowed, ahead of other work.
// All of a packet's way through the veths then runs on that CPU.
func onOneCPU(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with its settings.
		done <- func() error {
			var allowed, one unix.CPUSet
			if err := unix.SchedGetaffinity(0, &allowed); err != nil {
				return err
			}
			for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
				if allowed.IsSet(cpu) {
					left--
					one.Zero()
					one.Set(cpu)
				}
			}
			if err := unix.SchedSetaffinity(0, &one); err != nil {
				return err
			}
			if err := unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), -20); err != nil {
				return err
			}
			return fn()
		}()
	}()
	return <-done
}

// summarize takes the rig's cost from each round, then the medians.
func summarize(rounds []round) (result, error) {
	var rigs, references, subjects, shares []float64
	for _, r := range rounds {
		reference, subject := r.reference-r.rig, r.subject-r.rig
		rigs, references, subjects = append(rigs, r.rig), append(references, reference), append(subjects, subject)
		// Inverted, because noise can take the smaller cost through zero.
		shares = append(shares, subject/reference)
	}
	if quantile(shares, 0.25) <= 0 {
		return result{}, fmt.Errorf("noise hides the cost in a quarter of the rounds: measure on an idle machine, or with more than %d rounds", len(rounds))
	}
	return result{
		Ratio:         1 / quantile(shares, 0.5),
		Low:           1 / quantile(shares, 0.75),
		High:          1 / quantile(shares, 0.25),
		Rounds:        len(rounds),
		Cost:          quantile(subjects, 0.5),
		ReferenceCost: quantile(references, 0.5),
		RigCost:       quantile(rigs, 0.5),
	}, nil
}
