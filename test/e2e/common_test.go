//go:build root

package e2e

import (
	"fmt"
	"testing"

	"neutrino/test/lab"
)

const megabyte = 1 << 20

// Listeners are on vipPort, and their members on memberPort. Other workloads answer on memberPort
// or echoPort, and none on discardPort.
const vipPort, memberPort, echoPort, discardPort = 80, 8080, 7, 9

// onBothHooks runs the test in a lab of each kind.
func onBothHooks(t *testing.T, options lab.Options, test func(*testing.T, *lab.Lab)) {
	for _, options.Hook = range []string{"xdp", "tc"} {
		t.Run(options.Hook, func(t *testing.T) { test(t, lab.New(t, options)) })
	}
}

func atLeast(got, want int) error {
	if got < want {
		return fmt.Errorf("there are %d, and %d are wanted", got, want)
	}
	return nil
}

func exactly(got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d, not %d", got, want)
	}
	return nil
}
