//go:build root

package loader

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
)

// budgets catch a program that grows, whatever the machine's speed. Raise one on purpose,
// after `make bench`. The verifier's work is that of Linux 6.1, which `make test-kernel` boots.
var budgets = map[string]struct{ instructions, verified int }{
	"uplink_xdp":     {7_000, 200_000},
	"find_flows":     {200, 2_000},
	"from_uplink":    {22_200, 165_000},
	"from_port":      {22_400, 235_000},
	"to_port":        {18_200, 145_000},
	"from_trunk":     {18_600, 145_000},
	"to_trunk":       {5_300, 25_000},
	"from_leg":       {150, 250},
	"end_flows":      {1_200, 36_000},
	"adopt_flows":    {2_450, 56_000},
	"adopt_choices":  {600, 30_000},
	"tend_slices":    {350, 4_000},
	"mark_addresses": {60, 2_500},
}

// Each kernel's verifier prunes in its own way. All give up at a million instructions.
const verifiedOnAnyKernel = 250_000

func runsOldestKernel(t *testing.T) bool {
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	if err != nil {
		t.Fatal(err)
	}
	return strings.HasPrefix(string(release), "6.1.")
}

var verifierWork = regexp.MustCompile(`processed (\d+) insns`)

func TestKernelEveryProgramLoadsWithinItsBudget(t *testing.T) {
	for _, load := range []func() (*ebpf.CollectionSpec, error){tcSpec, xdpSpec} {
		spec, err := load()
		if err != nil {
			t.Fatal(err)
		}
		options := ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{LogLevel: ebpf.LogLevelStats}}
		collection, err := ebpf.NewCollectionWithOptions(spec, options)
		if rejection, ok := errors.AsType[*ebpf.VerifierError](err); ok {
			t.Fatalf("%v\n%-40v", err, rejection)
		} else if err != nil {
			t.Fatal(err)
		}
		for name, program := range collection.Programs {
			work := verifierWork.FindStringSubmatch(program.VerifierLog)
			if work == nil {
				t.Fatalf("the verifier's log of %s does not say how much it did:\n%s", name, program.VerifierLog)
			}
			verified, _ := strconv.Atoi(work[1])
			instructions, budget := len(spec.Programs[name].Instructions), budgets[name]
			if !runsOldestKernel(t) {
				budget.verified = verifiedOnAnyKernel
			}
			report := t.Logf
			if instructions > budget.instructions || verified > budget.verified {
				report = t.Errorf
			}
			report("%s has %d instructions of %d allowed, and costs the verifier %d of %d",
				name, instructions, budget.instructions, verified, budget.verified)
		}
		collection.Close()
	}
}
