package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
		// A host's proxies have namespaces of their own.
		proxies, _ := filepath.Glob(node.Path("run", "proxies", "*", "netns"))
		for _, path := range append(proxies, node.Namespace()) {
			if info, err := os.Lstat(path); err == nil {
				namespaces = append(namespaces, info)
			}
		}
	}
	return namespaces
}

// eachInside visits every other process in the namespaces.
func eachInside(namespaces []os.FileInfo, visit func(process) error) error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notOne := strconv.Atoi(entry.Name())
		if notOne != nil || pid == os.Getpid() || err != nil {
			continue
		}
		if p, ours := openProcess(pid, namespaces); ours {
			err = visit(p)
			p.close()
		}
	}
	return err
}

// killInside ends every other process in the nodes, and those they start meanwhile.
func killInside(nodes ...*Node) (err error) {
	for found := true; found && err == nil; {
		found = false
		err = eachInside(namespacesOf(nodes...), func(p process) error {
			found = true
			return p.end(unix.SIGKILL)
		})
	}
	return err
}

// ProxyPIDs returns the processes of a load balancer's proxy on this host.
func (n *Node) ProxyPIDs(t T, balancerID string) (pids []int) {
	t.Helper()
	namespace, err := os.Lstat(n.Path("run", "proxies", balancerID, "netns"))
	if err == nil {
		Must(t, eachInside([]os.FileInfo{namespace}, func(p process) error {
			// The agent's main thread may be visiting.
			if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.pid)); string(name) == "haproxy\n" {
				pids = append(pids, p.pid)
			}
			return nil
		}))
	}
	return pids
}

// SoleProxy waits until the processes that changes have replaced are gone, and returns the one that serves.
func (n *Node) SoleProxy(t T, balancerID string) (pid int) {
	t.Helper()
	Eventually(t, "the proxy on "+n.Name+" to have one process", func() error {
		pids := n.ProxyPIDs(t, balancerID)
		if len(pids) != 1 {
			return fmt.Errorf("it has %d", len(pids))
		}
		pid = pids[0]
		return nil
	})
	return pid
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
