//go:build root && long

package packet

import (
	"fmt"
	"testing"
)

func TestFurtherMutatedPackets(t *testing.T) {
	_, err := machines()
	must(t, err)
	for seed := uint64(quickSeeds); seed < 2*quickSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { mutateWith(t, seed) })
	}
}
