//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func TestOneServer(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	server, cloud := l.Server(), l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24")
	cloud.Workload("web", "h1", network)
	// Ports are bound to h2 but never plugged, so it does not know the network that h1 floods to it.
	l.ExpectDrops(t, "unknown_vni")

	t.Run("the tools need no flags, and the log is quiet", func(t *testing.T) {
		if hosts := server.Run(t, "neutrino", "hosts"); !strings.Contains(hosts, "\nh1 ") {
			t.Errorf("neutrino hosts prints:\n%s", hosts)
		}
		log, err := l.Log("server")
		lab.Must(t, err)
		for line := range strings.Lines(log) {
			if !strings.Contains(line, `level=INFO msg="server started"`) && !strings.Contains(line, `level=INFO msg="host joined"`) {
				t.Errorf("while all is well, the server logs %s", line)
			}
		}
	})
	t.Run("off loopback there is only TLS", func(t *testing.T) { checkOnlyTLS(t, l.Node("h1"), server, server) })
	t.Run("agents follow a restore", func(t *testing.T) { checkRestore(t, l, cloud.In(t), network) })
	t.Run("a full disk is named and clears by itself", func(t *testing.T) { checkFullDisk(t, l, cloud.In(t), network) })
}

func checkRestore(t *testing.T, l *lab.Lab, cloud *lab.Cloud, network *lab.Network) {
	server, bound := l.Server(), lab.Fields{"binding:host_id": "h2"}
	backup := server.Path("backup")
	deleted := cloud.AsAdmin().Port(network, bound)
	server.Run(t, "neutrino", "backup", backup)
	saved := storedPorts(t, server, network)
	later := cloud.AsAdmin().Port(network, bound)
	cloud.Delete("ports/" + deleted.ID)
	awaitAddresses(t, l, storedPorts(t, server, network), deleted.V4())

	lab.Must(t, l.Stop("server"))
	server.Run(t, "neutrino", "restore", "--replace", backup)
	lab.Must(t, l.Start(t.Context(), "server"))
	awaitAddresses(t, l, saved, later.V4())
}

func checkFullDisk(t *testing.T, l *lab.Lab, cloud *lab.Cloud, network *lab.Network) {
	server := l.Server()
	before := len(storedPorts(t, server, network))
	state, aside := server.Path("state"), server.Path("aside")
	lab.Must(t, l.Stop("server"))
	const diskBytes = 16 << 20
	lab.Must(t, errors.Join(os.Rename(state, aside), os.Mkdir(state, 0o700),
		unix.Mount("small-disk", state, "tmpfs", 0, fmt.Sprint("mode=0700,size=", diskBytes)), os.CopyFS(state, os.DirFS(aside))))
	lab.Must(t, l.Start(t.Context(), "server"))
	ballast := server.Path("state", "ballast")
	if err := os.WriteFile(ballast, make([]byte, diskBytes), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	cloud.Neutron.HTTPClient.CloseIdleConnections()
	err := cloud.Request(t.Context(), http.MethodPost, "ports", lab.Fields{"port": lab.Fields{"network_id": network.ID}}, nil)
	if !gophercloud.ResponseCodeIs(err, http.StatusServiceUnavailable) || !strings.Contains(err.Error(), "DatabaseFull") {
		t.Errorf("a write to a full disk: %v", err)
	}
	metrics := server.Metrics(t)
	lab.Must(t, exactly(int(metrics.Sum("neutrino_server_database_full")), 1))
	lab.Must(t, atLeast(int(metrics.By("neutrino_server_writes_refused_total", "reason")["disk_full"]), 1))
	if log, err := l.Log("server"); err != nil || !strings.Contains(log, "its disk is full: free some space") {
		t.Errorf("the log does not name the cause: %v", err)
	}
	lab.Must(t, exactly(len(cloud.List("ports?network_id="+network.ID)), before))

	lab.Must(t, os.Remove(ballast))
	cloud.Workload("after", "h1", network)
	lab.Must(t, exactly(int(server.Metrics(t).Sum("neutrino_server_database_full")), 0))
}
