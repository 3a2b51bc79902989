package main

import (
	"math"
	"strings"
	"testing"
)

func TestSummaryCancelsDriftAndIgnoresAnOutlier(t *testing.T) {
	var rounds []round
	for _, speed := range []float64{1, 1.5, 0.8, 1.2} {
		rounds = append(rounds, round{rig: 1000 * speed, reference: 5000 * speed, subject: 1400 * speed})
	}
	rounds = append(rounds, round{rig: 1500, reference: 5000, subject: 1400})
	got, err := summarize(rounds)
	if err != nil || math.Abs(got.Ratio-10) > 1e-9 || got.Cost != 400 {
		t.Fatalf("got %+v, %v; want a ratio of 10 at 400 ns", got, err)
	}
}

func TestTheCeilingKeepsItsDistanceWhenTheMachineSpeedsUp(t *testing.T) {
	slow, fast := round{reference: 60, subject: 40, ceiling: 30}, round{reference: 30, subject: 20}
	got, err := summarize([]round{slow, fast, fast})
	if err != nil || got.Cost != 20 || got.CeilingCost != 15 {
		t.Fatalf("got %+v, %v; want a cost of 20 and a ceiling of 15", got, err)
	}
}

func TestSummaryRefusesNoise(t *testing.T) {
	if got, err := summarize([]round{{rig: 1500, reference: 5000, subject: 1400}}); err == nil {
		t.Fatalf("a negative cost gave %+v", got)
	}
}

func TestNoiseInSomeRoundsLeavesTheSpreadOpen(t *testing.T) {
	plain, hidden := round{rig: 1000, reference: 2000, subject: 1100}, round{rig: 1200, reference: 2000, subject: 1100}
	noisy, err := summarize([]round{plain, hidden, plain, hidden, plain})
	if err != nil {
		t.Fatal(err)
	}
	got := mergeRuns([]result{{Ratio: 10, Low: 10, High: 12}, noisy}).ratio()
	if got.amount() != "10x" || got.spread() != "10 or more" {
		t.Fatalf("got %s with a spread of %q; want 10x, and no upper bound", got.amount(), got.spread())
	}
}

func TestUnknownRowIsRefused(t *testing.T) {
	if _, err := choose("vip-edge,nonesuch"); err == nil || !strings.Contains(err.Error(), "nat-edge") {
		t.Fatalf("got %v; want an error that lists the rows", err)
	}
}
