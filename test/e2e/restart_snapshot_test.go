//go:build root && long

package e2e

import (
	"errors"
	"net/netip"
	"os"
	"testing"

	"neutrino/agent/snapshot"
	"neutrino/test/lab"

	"golang.org/x/sys/unix"
)

func TestARestoredHostLeavesAMovedFloatingIP(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	// A host without programs, and then without ports, hears from its peer.
	l.ExpectDrops(t, "unknown_port", "unknown_vlan", "unknown_vni", "unknown_peer", "not_on_this_host", "no_neighbor")
	cloud, h1 := l.Cloud(t), l.Node("h1")
	network, open := cloud.Network("web", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	cloud.Router("web", network)
	former, next, stayer := cloud.Workload("former", "h1", network, open), cloud.Workload("next", "h2", network, open), cloud.Workload("stayer", "h1", network, open)
	moved, kept := cloud.FloatingIP(former.ID), cloud.FloatingIP(stayer.ID)
	for _, w := range []*lab.Workload{former, next, stayer} {
		w.Serve(t, memberPort)
	}
	l.CatchUp(t)

	lab.Must(t, l.Stop("h1/agent"))
	cloud.Update("floatingips/"+moved.ID, lab.Fields{"port_id": next.ID})
	l.CatchUp(t, l.Node("h2"))
	lab.Must(t, l.Kill("server"))
	reboot(t, l, h1, former, stayer)
	wire := h1.Wire(t, h1.ExternalLink())
	awaitLogged(t, l, "h1/agent", "restoring the snapshot")
	for _, w := range []*lab.Workload{former, stayer} {
		h1.Run(t, l.Options.Binary, "plug", "--netns", w.Namespace(), w.ID)
	}
	wire.Await("the announcement of the address that has stayed", speakingFor(kept.Addr))
	l.Outside().Run(t, "ip", "neighbour", "flush", "all")
	l.Outside().Reach(t, lab.TCP(kept.Addr, memberPort))
	if got := l.Outside().Reach(t, lab.TCP(moved.Addr, memberPort)).Server; got != next.Name {
		t.Errorf("%s answered at the address that has moved", got)
	}
	if claims := wire.Frames(speakingFor(moved.Addr)); len(claims) > 0 {
		t.Errorf("the restored host spoke for the address that has moved: %v", claims[0])
	}
	awaitLogged(t, l, "h1/agent", "another machine answers for a floating IP")
}

func TestAHostRestoresItsSnapshot(t *testing.T) {
	t.Parallel()
	// The hold-down must not be what keeps the restored host silent.
	l := newLab(t, lab.Options{Hosts: 2, AgentFlags: []string{"--hold-down", "1s"}})
	// A host without programs, and then without ports, hears from its peer.
	l.ExpectDrops(t, "unknown_port", "unknown_vlan", "unknown_vni", "unknown_peer", "not_on_this_host", "no_neighbor", "ingress_denied")
	cloud, h1 := l.Cloud(t), l.Node("h1")
	network := cloud.Network("web", "10.0.0.0/24")
	router := cloud.Router("web", network)
	group := cloud.Group("web", lab.Allow("tcp", memberPort, "0.0.0.0/0"))
	a := cloud.Workload("a", "h1", network, lab.Groups(group))
	b := cloud.Workload("b", "h2", network, lab.Groups(group))
	gone := cloud.AsAdmin().Port(network, lab.Fields{"binding:host_id": "h2"})
	floating := cloud.FloatingIP(a.ID).Addr
	for _, port := range []uint16{memberPort, memberPort + 1, memberPort + 2} {
		a.Serve(t, port)
	}
	b.Serve(t, memberPort)
	state := h1.Path("state")

	t.Run("a full disk is named, and clears by itself", func(t *testing.T) {
		lab.Must(t, l.Stop("h1/agent"))
		kept := t.TempDir()
		lab.Must(t, os.CopyFS(kept, os.DirFS(state)))
		lab.Must(t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=1m"))
		lab.Must(t, os.CopyFS(state, os.DirFS(kept)))
		if err := os.WriteFile(state+"/filler", make([]byte, megabyte), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
		lab.Must(t, l.Start(t.Context(), "h1/agent"))
		awaitGauge(t, h1, "neutrino_agent_snapshot_failing", 1)
		awaitLogged(t, l, "h1/agent", "the disk is full")
		cloud.In(t).Rule(group, lab.Allow("tcp", memberPort+1, "0.0.0.0/0"))
		l.CatchUp(t, h1)
		b.MustEcho(t, lab.TCP(a.V4(), memberPort+1), 10)
		lab.Must(t, os.Remove(state+"/filler"))
		awaitGauge(t, h1, "neutrino_agent_snapshot_failing", 0)
	})
	t.Cleanup(func() { _ = unix.Unmount(state, unix.MNT_DETACH) })

	t.Run("after a reboot without the server", func(t *testing.T) {
		devices := readPinned(t, h1, "ports").keys
		lab.Must(t, l.Stop("h1/agent"))
		addresses := len(readPinned(t, h1, "addresses").keys)
		cloud.In(t).Delete("ports/" + gone.ID)
		lab.Must(t, l.Kill("server"))
		reboot(t, l, h1, a)
		wire := h1.Wire(t, h1.ExternalLink())
		awaitLogged(t, l, "h1/agent", "restoring the snapshot")
		h1.Run(t, l.Options.Binary, "plug", "--netns", a.Namespace(), a.ID)
		b.Reach(t, lab.TCP(a.V4(), memberPort+1))
		a.Reach(t, lab.TCP(b.V4(), memberPort))
		l.Outside().Reach(t, lab.TCP(floating, memberPort))
		h1.AwaitDrop(t, "ingress_denied", func() {
			call := lab.TCP(a.V4(), memberPort+2)
			call.Timeout = lab.Patience() / 100
			if _, err := b.Echo(call, 10); err == nil {
				t.Error("a port that the group closes answered")
			}
		})
		for ifindex := range readPinned(t, h1, "ports").keys {
			if devices[ifindex] {
				t.Errorf("the device has its old ifindex %x", ifindex)
			}
		}
		awaitGauge(t, h1, "neutrino_agent_restored", 1)
		checkSilentFor(t, l, wire, router.Gateway.Addresses.V4())

		lab.Must(t, l.Start(t.Context(), "server"))
		lab.Must(t, l.Start(t.Context(), "h1/agent"))
		awaitGauge(t, h1, "neutrino_agent_restored", 0)
		lab.Eventually(t, "the deleted port to go", func() error { return exactly(len(readPinned(t, h1, "addresses").keys), addresses-1) })
		b.MustEcho(t, lab.TCP(a.V4(), memberPort), 10)
	})

	t.Run("a damaged one is a log line", func(t *testing.T) {
		lab.Must(t, errors.Join(l.Kill("server"), l.Kill("h1/agent")))
		lab.Must(t, os.WriteFile(state+"/"+snapshot.File, []byte("\x00 nonsense\n"), 0o600))
		reboot(t, l, h1)
		awaitLogged(t, l, "h1/agent", "its header is damaged")
		lab.Must(t, errors.Join(l.Start(t.Context(), "server"), l.Start(t.Context(), "h1/agent")))
		b.Reach(t, lab.TCP(a.V4(), memberPort))
		lab.Eventually(t, "a new snapshot", func() error {
			_, err := snapshot.Read(state)
			return err
		})
	})
}

// checkSilentFor has the gateway's address asked for, and checks that another host answers, and the wire's does not.
func checkSilentFor(t *testing.T, l *lab.Lab, wire *lab.Capture, gateway netip.Addr) {
	t.Helper()
	l.Outside().Run(t, "ip", "neighbour", "flush", "to", gateway.String())
	lab.Eventually(t, "the gateway to answer", func() error {
		_, err := l.Outside().Command(t.Context(), "ping", "-c1", "-W1", gateway.String()).Output()
		return err
	})
	if claims := wire.Frames(speakingFor(gateway)); len(claims) > 0 {
		t.Errorf("the restored host spoke for the gateway: %v", claims[0])
	}
}
