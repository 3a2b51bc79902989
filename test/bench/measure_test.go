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

func TestSummaryRefusesNoise(t *testing.T) {
	if got, err := summarize([]round{{rig: 1500, reference: 5000, subject: 1400}}); err == nil {
		t.Fatalf("a negative cost gave %+v", got)
	}
}

func TestUnknownRowIsRefused(t *testing.T) {
	if _, err := choose("vip-edge,nonesuch"); err == nil || !strings.Contains(err.Error(), "nat-edge") {
		t.Fatalf("got %v; want an error that lists the rows", err)
	}
}
