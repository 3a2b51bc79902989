package lab

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"
)

// SlowdownVariable in the environment multiplies every timeout, for emulated machines.
const SlowdownVariable = "NEUTRINO_LAB_SLOWDOWN"

// Scaled stretches a timeout to suit the machine; see SlowdownVariable.
func Scaled(timeout time.Duration) time.Duration {
	factor, _ := strconv.Atoi(os.Getenv(SlowdownVariable))
	return timeout * time.Duration(max(factor, 1))
}

// Patience is how long the toolkit waits for something that should happen.
func Patience() time.Duration { return Scaled(20 * time.Second) }

func pollInterval() time.Duration { return Scaled(25 * time.Millisecond) }

// Eventually calls check until it returns nil, and fails the test with its last error
// when Patience runs out.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience())
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) || errors.Is(context.Cause(t.Context()), ErrInterrupted) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pollInterval())
	}
}
