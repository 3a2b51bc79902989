//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

// answerEveryProbe lifts Linux's limit of about one ICMP error a second to each peer.
func answerEveryProbe(t *testing.T, node *lab.Node) {
	t.Helper()
	lab.Must(t, node.Sysctl("net/ipv4/icmp_ratemask", "0"))
	lab.Must(t, node.Sysctl("net/ipv6/icmp/ratelimit", "0"))
}

func listenIn(t *testing.T, node *lab.Node, port int) net.Listener {
	t.Helper()
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprint(":", port)) })
	lab.Must(t, err)
	return listener
}

func serveWeb(t *testing.T, listener net.Listener, handler http.HandlerFunc) (stop func()) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: lab.Patience()}
	go func() { _ = server.Serve(listener) }()
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	return stop
}

// silenceAtEnd keeps a node's retransmissions from being blamed on a later test.
func silenceAtEnd(t *testing.T, node *lab.Node) {
	t.Cleanup(func() {
		// The test may have removed the device.
		_ = node.Do(func() error { return netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}}) })
	})
}

// interfaceOf names a port's record in the bridge.
func interfaceOf(t *testing.T, w *lab.Workload) string {
	return w.Host.Run(t, "ovs-vsctl", "--bare", "--columns=name", "find", "Interface", "external_ids:iface-id="+w.ID)
}

// reboot leaves of a host only its disk, without the workloads' devices, and launches its agent.
func reboot(t *testing.T, l *lab.Lab, host *lab.Node, workloads ...*lab.Workload) {
	t.Helper()
	lab.Must(t, l.Kill(host.Name+"/agent"))
	for _, workload := range workloads {
		host.Run(t, l.Options.Binary, "unplug", workload.ID)
	}
	lab.Must(t, errors.Join(l.Kill(host.Name+"/ovs"), os.RemoveAll(host.PinDir())))
	lab.Must(t, errors.Join(l.Start(t.Context(), host.Name+"/ovs"), l.Launch(t.Context(), host.Name+"/agent")))
}
