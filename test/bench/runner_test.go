package main

import (
	"slices"
	"testing"

	"neutrino/test/lab"
)

func TestAFailedRowLosesNoOther(t *testing.T) {
	builds := 0
	gap := func(t lab.T, _ int) result {
		built := shared(t, "lab", func(lab.T) int { builds++; return builds })
		return result{Figures: []figure{newFigure("gap", "ms", float64(built)).atMost(1)}}
	}
	chosen := []row{
		{name: "first", labs: "a", measure: gap},
		{name: "shares", labs: "a", measure: gap},
		{name: "broken", labs: "a", measure: func(t lab.T, _ int) result { t.Fatalf("lost a packet"); return result{} }},
		{name: "afresh", labs: "a", measure: gap},
		{name: "dirty", measure: func(t lab.T, _ int) result {
			t.Cleanup(func() { t.Errorf("a drop") })
			return result{Ratio: 2}
		}},
	}
	results := map[string]result{}
	lab.Must(t, runner{1, results}.run(chosen))
	for name, want := range map[string]string{"first": "", "shares": "", "broken": "lost a packet", "afresh": "", "dirty": "a drop"} {
		if got, kept := results[name]; !kept || got.Error != want || (want == "") == (len(got.all()) == 0) {
			t.Errorf("%s gave %+v; want the error %q", name, got, want)
		}
	}
	// Only the row after the failure had a second lab, and so a figure beyond the limit.
	if got := missed(chosen, results); !slices.Equal(got, []string{"afresh"}) {
		t.Errorf("missed: %v", got)
	}
}
