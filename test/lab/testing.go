package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// T is the part of testing.TB that the toolkit uses. Script provides one outside tests.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

const ownedPrefix = "pid"

var labCount atomic.Int32

// New starts a lab that lasts as long as the test, with no periodic full sync. When the test ends,
// it fails for drops that it did not expect (see ExpectDrops), or if a full sync then changes a map.
// If it failed, the daemons' logs are printed.
func New(t T, options Options) *Lab {
	t.Helper()
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	if options.clustered() && options.NATSBinary == "" {
		var err error
		options.NATSBinary, err = buildNATS()
		Must(t, err)
	}
	options.noPeriodicSync, options.patientBFD = true, true
	l, err := Up(t.Context(), OwnedName(t), options)
	Must(t, err)
	l.drops.owner = t
	t.Cleanup(func() {
		if t.Failed() {
			l.PrintLogs(t)
		}
	})
	t.Cleanup(func() {
		l.checkDrops(t)
		if !t.Failed() && !l.Options.SkipSyncCheck {
			l.checkFullSync(t)
		}
	})
	return l
}

// OwnedName returns a name that no other lab has, and takes that lab down when the test
// ends. It also removes the labs of tests that died before they could.
func OwnedName(t T) string {
	t.Helper()
	dirs, err := filepath.Glob(dirPrefix + ownedPrefix + "*")
	Must(t, err)
	for _, dir := range dirs {
		var pid, count int
		name := strings.TrimPrefix(dir, dirPrefix)
		if _, err := fmt.Sscanf(name, ownedPrefix+"%d-%d", &pid, &count); err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			Must(t, Down(name))
		}
	}
	name := fmt.Sprintf("%s%d-%d", ownedPrefix, os.Getpid(), labCount.Add(1))
	t.Cleanup(func() {
		if err := Down(name); err != nil {
			t.Errorf("%v", err)
		}
	})
	return name
}

// PrintLogs logs the end of what each daemon has said.
func (l *Lab) PrintLogs(t T) {
	t.Helper()
	paths, _ := filepath.Glob(l.Path("logs", "*.log")) // The pattern is well formed.
	for _, path := range paths {
		if text := tail(path, 40); text != "" {
			t.Logf("%s ends:\n%s", filepath.Base(path), text)
		}
	}
}
