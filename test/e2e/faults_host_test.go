//go:build root && long

package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

func TestFaultsOfAHost(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, lab.PluggingDrops...)
	cloud, h1 := l.Cloud(t), l.Node("h1")
	network, open := cloud.Network("site", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	web, client := cloud.Workload("web", "h1", network, open), cloud.Workload("client", "h2", network, open)
	web.Serve(t, memberPort)
	l.CatchUp(t)
	call := lab.TCP(web.V4(), memberPort)
	traffic := startStream(t, client.Node, call)

	t.Run("a clone is refused", func(t *testing.T) {
		for _, agentRuns := range []bool{true, false} {
			if !agentRuns {
				lab.Must(t, l.Stop("h1/agent"))
			}
			log, stop := startClone(t, l, agentRuns)
			lab.Eventually(t, "the clone to say why", func() error {
				if text, _ := os.ReadFile(log); !strings.Contains(string(text), "host h1 is already running at "+h1.TunnelAddr().String()) {
					return errors.New(string(text))
				}
				return nil
			})
			if agentRuns {
				awaitProblem(t, h1, "rival", "another machine, at 10.99.0.53")
				awaitLogged(t, l, "h1/agent", "another machine has this host's credential")
				awaitLogged(t, l, "server", "refused a second machine")
			}
			l.CatchUp(t, l.Node("h2"))
			client.MustEcho(t, call, 100)
			traffic.flows(t, "beside a clone")
			stop()
		}
		lab.Must(t, l.Start(t.Context(), "h1/agent"))
		awaitNoProblem(t, l)
	})

	t.Run("a deleted bridge comes back", func(t *testing.T) {
		foreign := cloud.In(t).Port(network)
		iproute(t, h1, "tuntap add vnet0 mode tap")
		h1.Run(t, "ovs-vsctl", "add-port", "br-int", "vnet0", "--", "set", "interface", "vnet0", "external_ids:iface-id="+foreign.ID)
		awaitProblem(t, h1, "plug", "added directly to a userspace bridge")
		h1.Run(t, "ovs-vsctl", "del-br", "br-int")
		awaitProblem(t, h1, "plug", "device vnet0 was in bridge br-int when that was deleted")
		iproute(t, h1, "link del vnet0")
		awaitNoProblem(t, l)
		traffic.flows(t, "after the bridge was deleted")

		lab.Must(t, l.Stop("h1/agent"))
		h1.Run(t, "ovs-vsctl", "del-br", "br-int")
		lab.Must(t, l.Start(t.Context(), "h1/agent"))
		cloud.In(t).Await("ports/"+web.ID, "status", "ACTIVE")
		// Only Open vSwitch carries a broadcast.
		wantWords(t, h1.Run(t, "ovs-vsctl", "list-ports", "br-int"), web.ID[:11])
		lab.Must(t, web.Sysctl("net/ipv4/icmp_echo_ignore_broadcasts", "0"))
		wantWords(t, client.Run(t, "ping", "-b", "-c1", "-i0.2", "-w", patienceInSeconds(), "10.0.0.255"), web.V4().String())
		traffic.flows(t, "after the bridge was deleted with the agent stopped")
	})

	t.Run("a device for a port that is bound elsewhere", func(t *testing.T) {
		stray := cloud.In(t).Workload("stray", "h1", network, open)
		cloud.In(t).AsAdmin().Update("ports/"+stray.ID, lab.Fields{"binding:host_id": "h2"})
		// Its words depend on whether h1 hears of the change before h2 reports that it has no device.
		awaitProblem(t, h1, "plug", "host h2")
		l.ExpectDrops(t, "not_on_this_host", "port_unbound")
		stray.Blocked(t, call)
		h1.Run(t, "neutrino", "unplug", stray.ID)
		awaitNoProblem(t, l)
	})

	t.Run("a host with a new address moves", func(t *testing.T) {
		l.ExpectDrops(t, "unknown_peer", "peer_unreachable")
		lab.Must(t, l.Stop("h1/agent"))
		iproute(t, h1, "address add 10.99.0.61/24 dev", h1.UnderlayLink())
		l.Options.HostFlags = map[string][]string{"h1": {"--local-ip", "10.99.0.61"}}
		lab.Must(t, l.Start(t.Context(), "h1/agent"))
		traffic.flows(t, "at the new address")
		awaitNoProblem(t, l)
		wantWords(t, l.Server().Run(t, "neutrino", "where", "h1"), "10.99.0.61")
	})
}

// startClone runs an agent with a copy of h1's state on a machine of its own.
func startClone(t *testing.T, l *lab.Lab, first bool) (logPath string, stop func()) {
	t.Helper()
	clone := l.Node("clone")
	if first {
		_, err := l.AddNode(clone.Name)
		lab.Must(t, errors.Join(err, clone.Connect("eth0", lab.Underlay), os.CopyFS(clone.Path("state"), os.DirFS(l.Node("h1").Path("state")))))
		iproute(t, clone, "address add 10.99.0.53/24 dev eth0")
	}
	log, err := os.Create(clone.Path("log"))
	lab.Must(t, err)
	defer log.Close()
	agent := clone.Command(t.Context(), "neutrino", "agent", "--host", "h1", "--local-ip", "10.99.0.53", "--state-dir", clone.Path("state"),
		"--run-dir", clone.Path("run"), "--pin-dir", clone.PinDir(), "--ovs-run-dir", clone.Path("ovs"), "--metrics-listen=")
	agent.Cmd.Stderr = log
	lab.Must(t, agent.Start())
	return log.Name(), func() { lab.Must(t, errors.Join(agent.Cmd.Process.Signal(unix.SIGTERM), agent.Cmd.Wait())) }
}
