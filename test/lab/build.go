package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// BinaryVariable in the environment holds the path of a neutrino binary to use instead of building one.
const BinaryVariable = "NEUTRINO_LAB_BINARY"

// Binary returns the path of neutrino, with neutrino-lab beside it. Unless BinaryVariable is set, a
// program in bin/ gets the one beside it, and a test builds both from the source tree that it runs in.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv(BinaryVariable); path != "" {
		return path
	}
	self, err := os.Executable()
	Must(t, err)
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "neutrino")); err == nil {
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
