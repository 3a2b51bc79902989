//go:build root && long

package e2e

import (
	"fmt"
	"testing"
)

func TestFurtherLives(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed+2), func(t *testing.T) { playLives(t, seed+2, 330) })
	}
}
