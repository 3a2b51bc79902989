//go:build root

package e2e

import (
	"fmt"
	"os"
	"runtime/debug"
	"testing"

	"neutrino/test/lab"
)

const megabyte = 1 << 20

// Listeners are on vipPort, and their members on memberPort. Other workloads answer on memberPort
// or echoPort, and none on discardPort.
const vipPort, memberPort, echoPort, discardPort = 80, 8080, 7, 9

func TestMain(m *testing.M) {
	// Most daemons and commands live for seconds, and would spend much of that collecting garbage.
	debug.SetGCPercent(400)
	os.Setenv("GOGC", "400")
	m.Run()
}

// newLab starts a lab with small maps. The tests that also run on Linux 6.1 keep the default sizes.
func newLab(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	options.SmallMaps = true
	return lab.New(t, options)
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
