package main

import (
	"fmt"

	"neutrino/test/lab"
)

// beside returns the rows with another build of Neutrino as their reference, and no aim.
func beside(chosen []row, binary string) (changed []row, err error) {
	for _, r := range chosen {
		compare := r.compare
		if compare.reference == nil {
			return nil, fmt.Errorf("row %s compares no costs: with --beside, choose rows such as vip-edge with --only", r.name)
		}
		compare.ceiling, compare.reference = nil, func(t lab.T) load {
			return compare.subject(shared(t, "beside", func(t lab.T) *session {
				return &session{T: t, fixtures: map[string]any{}, binary: binary}
			}))
		}
		r.against, r.target, r.measure = binary, 0, compare.measure
		changed = append(changed, r)
	}
	return changed, nil
}
