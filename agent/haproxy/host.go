// Package haproxy runs HAProxy for load balancers: one proxy for each, in a network namespace of its own.
//
// All that a proxy is lies in its folder and in the kernel, so it outlives the agent, and the next one takes it over:
//
//	netns        the namespace, mounted
//	ports/       a file for each port that is plugged into it
//	processes/   a file for each process; the last serves, and the others finish their connections
//	home/        what HAProxy sees, read-only: its configuration, its certificates and its processes' sockets
package haproxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"neutrino/agent/plug"
	"neutrino/control/model"
)

// Settings are the operator's.
type Settings struct {
	// Program is a path, or a name on PATH. It is empty to run no proxies.
	Program string
	// MemoryMiB bounds a proxy's process, and as much again all those that it has replaced.
	MemoryMiB int
	// Threads is the most that a proxy has.
	Threads int
}

// DefaultSettings are for Debian's package.
var DefaultSettings = Settings{Program: "haproxy", MemoryMiB: 1024, Threads: 4}

// Find returns the program's path, or why this host can run no proxies.
func (s Settings) Find() (string, error) {
	if s.Program == "" {
		return "", errors.New("the setting haproxy is empty")
	}
	path, err := exec.LookPath(s.Program)
	if err != nil {
		return "", fmt.Errorf("HAProxy is not installed: %w", err)
	}
	return path, nil
}

// Host keeps this host's proxies in Dir.
type Host struct {
	Settings
	Switch plug.Host
	Dir    string
}

// List returns the load balancers that have a proxy here.
func (h *Host) List() ([]string, error) { return namesIn(h.Dir) }

// CertificatePath is where a proxy's certificate is, once it has been fetched.
func (h *Host) CertificatePath(balancerID, id string) string {
	return filepath.Join(h.Dir, balancerID, "home", certificateName(id))
}

func namesIn(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// Spec is what a proxy should do.
type Spec struct {
	Balancer *model.LoadBalancer
	// Entry is the port that clients come by, and Arms are those that lead to members, by subnet.
	Entry Link
	Arms  map[string]Link
	// Awaited is one of those that carries no traffic yet, if any. Meanwhile they are only plugged.
	Awaited string
	// Astray are the members that must not be connected to, and Down those that get no new connections for now.
	Astray, Down map[string]bool
	// Peers are the addresses of the other hosts' proxies on one subnet, by their entries' ids.
	Peers        map[string]netip.Addr
	PeerSubnetID string
	// Retire has it stop listening, and finish its connections.
	Retire bool
}

// Link is a port with its network.
type Link struct {
	Port    *model.Port
	Network *model.Network
}

func (l Link) ifname() string { return "p" + l.Port.ID[:11] }
