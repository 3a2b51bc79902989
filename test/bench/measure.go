package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

const (
	// A turn first refills the caches that the previous contender emptied.
	warmUpPackets = flowCount
	timedPackets  = 5 * flowCount
)

// result is one row of bench.json.
type result struct {
	// Ratio is the median of the rounds' ratios. Above 1, Neutrino is the cheaper.
	Ratio float64 `json:"ratio"`
	// Low and High are the quartiles of those ratios.
	Low    float64 `json:"ratio_low"`
	High   float64 `json:"ratio_high"`
	Target float64 `json:"target"`
	Rounds int     `json:"rounds"`
	// Costs are median nanoseconds a packet. The rig's own is already taken from the other two.
	Cost          float64 `json:"neutrino_ns"`
	ReferenceCost float64 `json:"reference_ns"`
	RigCost       float64 `json:"rig_ns"`
	Work          string  `json:"work"`
	Reference     string  `json:"reference"`
	// MapMiB is the kernel memory of the measured host's maps.
	MapMiB float64 `json:"map_mib"`
}

// round is what a packet cost each contender, in nanoseconds, within a second or so.
type round struct{ rig, reference, subject float64 }

// measure runs the three in turn, so that a drift in the machine's speed touches all alike.
func measure(t lab.T, count int, alone, reference, subject *rig) []round {
	rounds := make([]round, count)
	lab.Must(t, onOneCPU(func() error {
		defer fmt.Fprintln(os.Stderr)
		for i := range rounds {
			turns := []struct {
				name string
				rig  *rig
				cost *float64
			}{
				{"the rig alone", alone, &rounds[i].rig},
				{"Neutrino", subject, &rounds[i].subject},
				{"the reference", reference, &rounds[i].reference},
			}
			if i%2 == 1 {
				slices.Reverse(turns)
			}
			for _, turn := range turns {
				_, err := turn.rig.send(warmUpPackets)
				if err == nil {
					*turn.cost, err = turn.rig.send(timedPackets)
				}
				if err != nil {
					return fmt.Errorf("%s, round %d: %w", turn.name, i+1, err)
				}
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

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
}
