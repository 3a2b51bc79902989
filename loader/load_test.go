//go:build root

package loader

import (
	"errors"
	"testing"
	"time"

	"github.com/cilium/ebpf"
)

// The verifier gives up at a million instructions. Staying far below keeps loading quick,
// and leaves room for kernels that prune less.
const verifierBudget = 250_000

func TestEveryProgramLoads(t *testing.T) {
	for _, load := range []func() (*ebpf.CollectionSpec, error){loadTc, loadXdp} {
		spec, err := load()
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		collection, err := ebpf.NewCollection(spec)
		if rejection, ok := errors.AsType[*ebpf.VerifierError](err); ok {
			t.Fatalf("%v\n%-40v", err, rejection)
		} else if err != nil {
			t.Fatal(err)
		}
		t.Logf("loaded in %v", time.Since(start))
		for name, program := range collection.Programs {
			info, err := program.Info()
			if err != nil {
				t.Fatal(err)
			}
			verified, _ := info.VerifiedInstructions()
			t.Logf("%s: %d instructions, %d verified", name, len(spec.Programs[name].Instructions), verified)
			if verified > verifierBudget {
				t.Errorf("%s costs the verifier %d instructions, over the budget of %d", name, verified, verifierBudget)
			}
		}
		collection.Close()
	}
}
