package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

// readRuns merges files that --json wrote. Each value is the median over the runs that have it,
// and its spread goes from the lowest of their lower quartiles to the highest of their upper.
func readRuns(paths []string) (map[string]result, error) {
	if len(paths) == 0 {
		return nil, errors.New("name one run or more after the flags, such as bin/bench.json")
	}
	runs := map[string][]result{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var results map[string]result
		if err := json.Unmarshal(text, &results); err != nil {
			return nil, fmt.Errorf("%s is not what --json writes: %w", path, err)
		}
		for name, r := range results {
			if !slices.ContainsFunc(rows, func(known row) bool { return known.name == name }) {
				return nil, fmt.Errorf("%s has the row %q, which this program lacks: measure again", path, name)
			}
			runs[name] = append(runs[name], r)
		}
	}
	merged := map[string]result{}
	for name, results := range runs {
		merged[name] = mergeRuns(results)
	}
	return merged, nil
}

// mergeRuns gives a row that failed in any run as failed.
func mergeRuns(runs []result) result {
	if i := slices.IndexFunc(runs, func(r result) bool { return r.Error != "" }); i >= 0 {
		return runs[i]
	}
	merged := runs[0]
	merged.Ratio = quantileOf(runs, 0.5, func(r result) float64 { return r.Ratio })
	merged.Low = quantileOf(runs, 0, func(r result) float64 { return r.Low })
	merged.High = quantileOf(runs, 1, func(r result) float64 { return r.High })
	if slices.ContainsFunc(runs, func(r result) bool { return r.High == 0 }) {
		merged.High = 0
	}
	merged.Cost = quantileOf(runs, 0.5, func(r result) float64 { return r.Cost })
	merged.ReferenceCost = quantileOf(runs, 0.5, func(r result) float64 { return r.ReferenceCost })
	merged.CeilingCost = quantileOf(runs, 0.5, func(r result) float64 { return r.CeilingCost })
	merged.Figures = nil
	for _, f := range runs[0].Figures {
		var same []figure
		for _, run := range runs {
			same = append(same, slices.DeleteFunc(slices.Clone(run.Figures), func(other figure) bool { return other.Name != f.Name })...)
		}
		f.Value = quantileOf(same, 0.5, func(f figure) float64 { return f.Value })
		f.Low = quantileOf(same, 0, func(f figure) float64 { return f.Low })
		f.High = quantileOf(same, 1, func(f figure) float64 { return f.High })
		merged.Figures = append(merged.Figures, f)
	}
	return merged
}
