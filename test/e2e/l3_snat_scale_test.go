//go:build root && long

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/test/lab"
)

func TestSNATWith10000ShortConnections(t *testing.T) { testSNATWith256Ports(t, "xdp", 10000) }

func TestSNATWith10000ShortConnectionsAtTC(t *testing.T) { testSNATWith256Ports(t, "tc", 10000) }

func TestSNATWith10000OpenConnections(t *testing.T) {
	t.Parallel()
	// One after the other, since each takes a descriptor for every connection.
	for _, hook := range []string{"xdp", "tc"} {
		t.Run(hook, func(t *testing.T) {
			l := lab.New(t, lab.Options{Hook: hook, NoExternal: []string{"h3"}})
			addFarMachine(t, l).newFixture(t).testManyConnections(t)
		})
	}
}

func (s *routedFixture) testManyConnections(t *testing.T) {
	const count, port = 10000, 7000
	// The server's ends wait in its backlog, so that this process needs one descriptor for each connection.
	lab.Must(t, s.Outside().Sysctl("net/core/somaxconn", fmt.Sprint(count)))
	listener, err := lab.Inside(s.Outside(), func() (*net.TCPListener, error) { return net.ListenTCP("tcp4", &net.TCPAddr{Port: port}) })
	lab.Must(t, err)
	defer listener.Close()
	lab.Must(t, errors.Join(listenWithBacklog(listener, count), listener.SetDeadline(time.Now().Add(6*lab.Patience()))))
	var clients []net.Conn
	lab.Must(t, s.three.Do(func() error {
		for i := range uint16(count) {
			client, err := net.DialTimeout("tcp", netip.AddrPortFrom(lab.RemoteAddr, port).String(), lab.Patience())
			if err != nil {
				return err
			}
			t.Cleanup(func() { client.Close() })
			clients = append(clients, client)
			if err := binary.Write(client, binary.BigEndian, i); err != nil {
				return err
			}
		}
		return nil
	}))

	sources := map[netip.AddrPort]bool{}
	for range count {
		server, err := listener.AcceptTCP()
		lab.Must(t, err)
		sources[server.RemoteAddr().(*net.TCPAddr).AddrPort()] = true
		var index, echoed uint16
		deadline := time.Now().Add(lab.Patience())
		lab.Must(t, errors.Join(server.SetDeadline(deadline), binary.Read(server, binary.BigEndian, &index)))
		lab.Must(t, errors.Join(binary.Write(server, binary.BigEndian, index), server.Close()))
		lab.Must(t, errors.Join(clients[index].SetDeadline(deadline), binary.Read(clients[index], binary.BigEndian, &echoed)))
		lab.Must(t, exactly(int(echoed), int(index)))
		hangUp(t, clients[index])
	}
	lab.Must(t, errors.Join(exactly(len(sources), count), exactly(resentSYNs(t, s.three.Node), 0)))
}

// listenWithBacklog is needed because Go reads somaxconn once, in whichever namespace listens first.
func listenWithBacklog(listener *net.TCPListener, backlog int) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { err = unix.Listen(int(fd), backlog) })
	return errors.Join(failed, err)
}

func TestSNATWith256Ports(t *testing.T) { testSNATWith256Ports(t, "xdp", 1000) }

func testSNATWith256Ports(t *testing.T, hook string, shortConnections int) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2, Hook: hook, ServerFlags: []string{"--snat-ports", "2048-2303"}})
	cloud, call := l.Cloud(t), lab.TCP(lab.RemoteAddr, memberPort)
	network := cloud.Network("scarce", "10.0.0.0/24")
	cloud.Router("scarce", network)
	l.Outside().Serve(t, memberPort)
	first := cloud.Workload("first", "h1", network)
	l.CatchUp(t)

	held := heldCalls{}
	t.Run("exhaustion", func(t *testing.T) {
		l.ExpectDrops(t)
		watchForTenantAddresses(t, l)
		// It may borrow half. So few are kept ahead that it must wait for each slice.
		for range 128 / model.SliceSize {
			lab.Eventually(t, "spare ports", func() error {
				metrics := first.Host.Metrics(t)
				return errors.Join(exactly(int(metrics.Sum("neutrino_snat_ports")), len(held)), atLeast(int(metrics.Sum("neutrino_snat_spare_ports")), model.SliceSize))
			})
			held.open(t, first.Node, call, model.SliceSize)
		}
		awaitSNAT(t, first, "neutrino_snat_flows", exactly, 128)
		first.Host.AwaitDrop(t, "snat_exhausted", func() { first.Blocked(t, call) })
		// A port is taken only towards one destination.
		first.MustEcho(t, lab.TCP(lab.GatewayAddr, memberPort), 8)
		others := heldCalls{}
		for _, host := range []string{"h1", "h2"} {
			others.open(t, cloud.In(t).Workload("late-"+host, host, network).Node, call, model.SliceSize)
		}
		held.echo(t)
		held.hangUp(t)
		others.hangUp(t)
	})
	t.Run("short connections reuse the ports", func(t *testing.T) {
		l.ExpectDrops(t)
		lab.Must(t, first.Do(func() error {
			for i := range shortConnections {
				if source, err := shortCall(call.To); err != nil {
					return fmt.Errorf("connection %d: %w", i, err)
				} else if held[source] == nil {
					return fmt.Errorf("connection %d was seen as %v, which is not among the workload's ports", i, source)
				}
			}
			return nil
		}))
		awaitSNAT(t, first, "neutrino_snat_early_reuses_total", atLeast, shortConnections/2)
	})
}

func TestSNATSurvivesARestoreAndNeedsNoServer(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}})
	cloud, call, backup := l.Cloud(t), lab.TCP(lab.RemoteAddr, memberPort), l.Path("backup")
	network := cloud.Network("site", "10.0.0.0/24")
	cloud.Router("site", network)
	l.Outside().Serve(t, memberPort)
	early, port, moved := cloud.Workload("early", "h2", network), cloud.Port(network), cloud.Workload("unmoved", "h1", network)
	l.Server().Run(t, "neutrino", "backup", backup)
	// The backup has one port unbound, another on its former host, and no share for h3.
	late, held := cloud.Plug("late", "h3", port), heldCalls{}
	lab.Must(t, l.Unplug(t.Context(), moved.Name))
	moved = cloud.Plug("moved", "h3", moved.Port)
	l.CatchUp(t)
	lab.Must(t, l.Stop("server"))
	for _, workload := range []*lab.Workload{early, late, moved} {
		held.open(t, workload.Node, call, 300)
	}

	l.Server().Run(t, "neutrino", "restore", "--replace", backup)
	lab.Must(t, l.Start(t.Context(), "server"))
	cloud = l.Cloud(t)
	for _, id := range []string{late.ID, moved.ID} {
		cloud.AsAdmin().Await("ports/"+id, "binding:host_id", "h3")
		cloud.Await("ports/"+id, "status", "ACTIVE")
	}
	l.CatchUp(t)
	held.open(t, cloud.Workload("fresh", "h1", network).Node, call, 100)
	l.CatchUp(t)
	held.echo(t)
	held.open(t, late.Node, call, 100)
	held.hangUp(t)
}

func TestSNATSlicesFollowUseAndTheirPort(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}, AgentFlags: []string{"--datagram-opening-timeout", "1s"}})
	cloud, resolver := l.Cloud(t), sink(t, l, 53)
	network := cloud.Network("site", "10.0.0.0/24")
	cloud.Router("site", network)
	l.Outside().Serve(t, memberPort)
	busy := cloud.Workload("busy", "h2", network)
	for port := range uint16(2000) {
		realPacket{"udp", netip.AddrPortFrom(busy.V4(), 10000+port), netip.AddrPortFrom(lab.RemoteAddr, 53), 60}.send(t, busy.Node)
		lab.Must(t, resolver.SetDeadline(time.Now().Add(lab.Patience())))
		_, err := resolver.Read(make([]byte, 100))
		lab.Must(t, err)
	}
	awaitSNAT(t, busy, "neutrino_snat_ports", atLeast, 10*model.SliceSize)
	awaitSNAT(t, busy, "neutrino_snat_ports", exactly, 0)

	for range 2 * model.SliceSize {
		busy.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort), 8)
	}
	lab.Must(t, l.Unplug(t.Context(), busy.Name))
	moved := cloud.Plug("moved", "h3", busy.Port)
	awaitSNAT(t, moved, "neutrino_snat_ports", exactly, 2*model.SliceSize)
	moved.MustEcho(t, lab.TCP(lab.RemoteAddr, memberPort), 8)
	lab.Eventually(t, "the former host to give all back", func() error {
		return exactly(len(readPinned(t, busy.Host, "snat_slices").keys)+len(readPinned(t, busy.Host, "snat_holdings").keys), 0)
	})
}
