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
