package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

// Node is one of a lab's network namespaces: the server, a host, a workload and so on.
type Node struct {
	Name string
	lab  *Lab
}

// Node returns the node of that name. Using one that does not exist is an error.
func (l *Lab) Node(name string) *Node { return &Node{Name: name, lab: l} }

// Server is where the API answers.
func (l *Lab) Server() *Node { return l.Node("server") }

// Outside is the public network's gateway, and the world beyond it.
func (l *Lab) Outside() *Node { return l.Node("outside") }

// Fabric holds the bridges, and the far end of every other node's link.
func (l *Lab) Fabric() *Node { return l.Node("fabric") }

// Hosts returns h1, h2 and so on.
func (l *Lab) Hosts() []*Node {
	hosts := make([]*Node, l.Options.Hosts)
	for i := range hosts {
		hosts[i] = l.Node(hostName(i + 1))
	}
	return hosts
}

func (l *Lab) host(name string) (*Node, error) {
	if host := l.Node(name); host.isHost() {
		return host, nil
	}
	return nil, fmt.Errorf("lab %q has no host %q: they are h1 to h%d", l.Name, name, l.Options.Hosts)
}

// Nodes returns every node there is.
func (l *Lab) Nodes() []*Node {
	entries, _ := os.ReadDir(l.Path("netns")) // A lab without the folder has no nodes.
	nodes := make([]*Node, len(entries))
	for i, entry := range entries {
		nodes[i] = l.Node(entry.Name())
	}
	return nodes
}

// AddNode makes an empty node, with only its loopback device.
func (l *Lab) AddNode(name string) (*Node, error) {
	if err := checkName("node", name); err != nil {
		return nil, err
	}
	n := l.Node(name)
	file, err := os.OpenFile(n.Namespace(), os.O_CREATE|os.O_EXCL, 0o400)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("lab %q already has a node %q: choose another name", l.Name, name)
	} else if err != nil {
		return nil, err
	}
	file.Close()
	err = onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		if err := unix.Mount(ownNamespace, n.Namespace(), "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("keep the network namespace: %w", err)
		}
		// Without duplicate detection an IPv6 address is usable at once.
		return errors.Join(os.MkdirAll(n.Path(), 0o700), setUp("lo"),
			sysctl("net/ipv6/conf/all/accept_dad", "0"), sysctl("net/ipv6/conf/default/accept_dad", "0"))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("node %q: %w", name, err), n.remove())
	}
	return n, nil
}

func (n *Node) remove() error {
	if err := killInside(n); err != nil {
		return err
	}
	return errors.Join(unmountAndRemove(n.Namespace()), os.RemoveAll(n.Path()))
}

// Namespace is the path of the node's network namespace.
func (n *Node) Namespace() string { return n.lab.Path("netns", n.Name) }

// Path joins elements to the node's own folder.
func (n *Node) Path(elements ...string) string {
	return n.lab.Path(append([]string{"nodes", n.Name}, elements...)...)
}

// PinDir is where a host's agent pins its programs, links and maps.
func (n *Node) PinDir() string { return n.lab.Path("bpf", n.Name) }

// MapPath is where a host's agent pins the named map.
func (n *Node) MapPath(name string) string { return n.lab.Path("bpf", n.Name, "maps", name) }

func (n *Node) isHost() bool { return n.lab.Options.hostNumber(n.Name) != 0 }

func (n *Node) open() (*os.File, error) {
	if err := checkName("node", n.Name); err != nil {
		return nil, err
	}
	file, err := os.Open(n.Namespace())
	if errors.Is(err, fs.ErrNotExist) {
		var names []string
		for _, node := range n.lab.Nodes() {
			names = append(names, node.Name)
		}
		return nil, fmt.Errorf("lab %q has no node %q: it has %s", n.lab.Name, n.Name, strings.Join(names, ", "))
	}
	return file, err
}

// Do runs fn on a thread inside the node. Sockets that fn opens stay in the node, but
// goroutines that it starts are outside. Like any goroutine, fn must not call t.Fatal.
func (n *Node) Do(fn func() error) error {
	namespace, err := n.open()
	if err != nil {
		return err
	}
	defer namespace.Close()
	return onSpareThread(func() error {
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter node %q: %w", n.Name, err)
		}
		return fn()
	})
}

// Inside is Do for a function that returns a value, such as net.Listen.
func Inside[V any](n *Node, fn func() (V, error)) (value V, err error) {
	err = n.Do(func() (err error) {
		value, err = fn()
		return err
	})
	return value, err
}

// onSpareThread runs fn on a thread that ends with it, so fn may change the thread at will.
func onSpareThread(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- fn()
			return
		}
		// The main thread cannot end, and stands for the whole process in /proc. Holding
		// it makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(fn)
	}()
	return <-done
}

// Dial connects from inside the node. The address must be numeric.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return Inside(n, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// HTTP returns a client that makes a new connection from inside the node for each request.
func (n *Node) HTTP() *http.Client {
	return &http.Client{
		Transport: &http.Transport{DialContext: n.Dial, DisableKeepAlives: true},
		Timeout:   Patience(),
	}
}

// request returns the body of a successful answer.
func request(ctx context.Context, client *http.Client, method, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, strings.TrimSpace(string(body)))
	}
	return body, err
}

// Link describes one of the node's devices.
func (n *Node) Link(name string) (*netlink.LinkAttrs, error) {
	link, err := Inside(n, func() (netlink.Link, error) { return findLink(name) })
	if err != nil {
		return nil, fmt.Errorf("node %q: %w", n.Name, err)
	}
	return link.Attrs(), nil
}

// SetFeatures switches a device's offloads, named as `ethtool -k` does, such as "rx-gro".
func (n *Node) SetFeatures(link string, features map[string]bool) error {
	return n.Do(func() error { return setFeatures(link, features) })
}

// AddRoute adds or replaces a route in the node.
func (n *Node) AddRoute(to netip.Prefix, via netip.Addr) error {
	err := n.Do(func() error { return netlink.RouteReplace(&netlink.Route{Dst: ipNet(to), Gw: via.AsSlice()}) })
	if err != nil {
		return fmt.Errorf("route %s via %s in %s: %w", to, via, n.Name, err)
	}
	return nil
}

// Sysctl sets one of the node's network settings, such as "net/ipv4/ip_forward".
func (n *Node) Sysctl(path, value string) error {
	if !strings.HasPrefix(path, "net/") {
		return fmt.Errorf("sysctl %s is the whole machine's: only those under net/ are a node's", path)
	}
	return n.Do(func() error { return sysctl(path, value) })
}

// ResentSYNs counts the SYNs that the node's connections have had to send again.
func (n *Node) ResentSYNs() (int, error) {
	return Inside(n, func() (int, error) {
		thread, err := procfs.NewProc(unix.Gettid())
		if err != nil {
			return 0, err
		}
		stats, err := thread.Netstat()
		if err != nil {
			return 0, err
		}
		return int(*stats.TCPSynRetrans), nil
	})
}

func sysctl(path, value string) error { return os.WriteFile("/proc/sys/"+path, []byte(value), 0) }
