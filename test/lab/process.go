package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a pidfd. Unlike a number, it can never come to mean another process.
type process struct{ pid, fd int }

// openProcess returns the process if it is in one of the namespaces. That is the proof
// that it is the lab's: nothing gets in but through the lab's folder.
func openProcess(pid int, namespaces []os.FileInfo) (process, bool) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return process{}, false
	}
	// Look after opening: if the number was reused in between, the pidfd is of a dead process.
	its, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil || !slices.ContainsFunc(namespaces, func(ours os.FileInfo) bool { return os.SameFile(its, ours) }) {
		unix.Close(fd)
		return process{}, false
	}
	return process{pid: pid, fd: fd}, true
}

func (p process) close() { unix.Close(p.fd) }

// end sends a signal and waits for the process to exit.
func (p process) end(signal unix.Signal) error {
	if err := unix.PidfdSendSignal(p.fd, signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal process %d: %w", p.pid, err)
	}
	for deadline := time.Now().Add(Patience()); time.Now().Before(deadline); {
		exited, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 100)
		if err == nil && exited > 0 {
			return nil
		}
	}
	return fmt.Errorf("process %d still runs %v after %s", p.pid, Patience(), unix.SignalName(signal))
}

func namespacesOf(nodes ...*Node) []os.FileInfo {
	var namespaces []os.FileInfo
	for _, node := range nodes {
		if info, err := os.Lstat(node.Namespace()); err == nil {
			namespaces = append(namespaces, info)
		}
	}
	return namespaces
}

// killInside ends every other process in the nodes, and those they start meanwhile.
func killInside(nodes ...*Node) error {
	namespaces := namespacesOf(nodes...)
	for found := len(namespaces) > 0; found; {
		found = false
		entries, err := os.ReadDir("/proc")
		if err != nil {
			return err
		}
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil || pid == os.Getpid() {
				continue
			}
			if p, ours := openProcess(pid, namespaces); ours {
				found = true
				err := p.end(unix.SIGKILL)
				p.close()
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// startTime tells a process from a later one with the same number.
func startTime(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	const startTimeAfterName = 19
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[startTimeAfterName]
}
