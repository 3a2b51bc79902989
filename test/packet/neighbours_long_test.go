//go:build root && long

package packet

import (
	"fmt"
	"testing"
)

func TestFurtherNeighbours(t *testing.T) {
	const seeds = 24
	seen, ran := map[string]int{}, 0
	for seed := *neighbourSeed; seed < *neighbourSeed+seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			liveTogether(t, seed, 12, seen)
		})
	}
	t.Log(seen)
	wanted := []string{
		"on the link", "through a router", "through a gateway", "to a floating IP", "to a public VIP", "to a VIP on the link",
		"kept out", "a member out of service", "a probe of one's own port",
	}
	for _, r := range requests {
		wanted = append(wanted, r.name)
	}
	for _, name := range wanted {
		if ran == seeds && seen[name] == 0 {
			t.Errorf("no seed got as far as %q", name)
		}
	}
}
