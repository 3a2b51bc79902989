package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Variables of the environment.
const (
	// BinaryVariable holds the path of a neutrino binary to use instead of building one.
	BinaryVariable = "NEUTRINO_LAB_BINARY"
	// SlowdownVariable multiplies every timeout, for emulated machines.
	SlowdownVariable = "NEUTRINO_LAB_SLOWDOWN"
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

// Scaled stretches a timeout to suit the machine; see SlowdownVariable.
func Scaled(timeout time.Duration) time.Duration {
	factor, _ := strconv.Atoi(os.Getenv(SlowdownVariable))
	return timeout * time.Duration(max(factor, 1))
}

// Patience is how long the toolkit waits for something that should happen.
func Patience() time.Duration { return Scaled(20 * time.Second) }

func pollInterval() time.Duration { return Scaled(25 * time.Millisecond) }

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually calls check until it returns nil, and fails the test with its last error
// when Patience runs out.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	EventuallyWithin(t, Patience(), what, check)
}

// EventuallyWithin is Eventually, for what the product itself puts off for longer than Patience.
func EventuallyWithin(t T, patience time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) || errors.Is(context.Cause(t.Context()), ErrInterrupted) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pollInterval())
	}
}

const ownedPrefix = "pid"

var labCount atomic.Int32

// New starts a lab that lasts as long as the test. When the test ends, drops that it did
// not expect fail it (see ExpectDrops), and if it failed the daemons' logs are printed.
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
	l, err := Up(t.Context(), OwnedName(t), options)
	Must(t, err)
	t.Cleanup(func() {
		l.checkDrops(t)
		if t.Failed() {
			l.PrintLogs(t)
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

// Binary returns the path of neutrino, with neutrino-lab beside it. Unless BinaryVariable
// is set, it builds both from the source tree that the test runs in.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv(BinaryVariable); path != "" {
		return path
	}
	path, err := build()
	Must(t, err)
	return path
}

var (
	build     = sync.OnceValues(func() (string, error) { return goBuild("./cmd/...", "neutrino") })
	buildNATS = sync.OnceValues(func() (string, error) { return goBuild(natsPackage, "nats-server") })
)

// goBuild builds packages into bin/, and returns the path of one of their programs.
func goBuild(packages, program string) (string, error) {
	root, err := SourceRoot()
	if err != nil {
		return "", err
	}
	// The tests of several packages may build at once.
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-o", "bin/", packages)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", program, err, output)
	}
	return filepath.Join(root, "bin", program), nil
}

// SourceRoot returns the folder that holds go.mod, at or above the working directory.
func SourceRoot() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("no go.mod at or above the working directory: run this in Neutrino's source tree"), err)
}
