package hostnet

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// AnnounceAgent shows that an agent runs in this network namespace, whatever its folders, until the result is closed. It is a
// read lock on the namespace itself, so no process can block it.
func AnnounceAgent() (io.Closer, error) {
	file, err := os.Open(threadNamespace)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		return nil, errors.Join(fmt.Errorf("lock the network namespace: %w", err), file.Close())
	}
	return file, nil
}

// AgentRuns reports whether any process holds AnnounceAgent's lock.
func AgentRuns() (bool, error) {
	file, err := os.Open(threadNamespace)
	if err != nil {
		return false, err
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return false, fmt.Errorf("look for a running agent: %w", err)
	}
	return lock.Type != unix.F_UNLCK, nil
}
