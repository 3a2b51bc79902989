//go:build root && long

package e2e

import (
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// busyFixture has traffic on every path. h3 has no external link, so all that is public there passes through another host.
type busyFixture struct {
	*webTier
	lab     *lab.Lab
	streams map[string]*stream
	idle    []idleConn
	// versions has the binary of each host that has been migrated.
	versions map[string]string
}

// idleConn is silent between checks, so that only a flow that was carried over can keep its member and its translation.
type idleConn struct {
	*lab.Conn
	first lab.Reply
}

const idleConns = 1000

func newBusyFixture(t *testing.T) *busyFixture {
	l := newLab(t, lab.Options{NoExternal: []string{"h3"}})
	s := &busyFixture{versions: map[string]string{}, webTier: newWebTier(t, l, "ROUND_ROBIN"), lab: l, streams: map[string]*stream{}}
	far := s.cloud.Workload("far", "h3", s.network, lab.Groups(s.group))
	far.Serve(t, memberPort)
	l.Outside().Serve(t, memberPort)
	floating, farFloating := s.cloud.FloatingIP(s.b.Port.ID).Addr, s.cloud.FloatingIP(far.Port.ID).Addr
	l.CatchUp(t)
	type path struct {
		from *lab.Node
		call lab.Call
	}
	paths := map[string]path{
		"a public VIP":                    {l.Outside(), lab.TCP(s.public, vipPort)},
		"an inner VIP":                    {s.client.Node, lab.TCP(s.balancer.VIP, vipPort)},
		"a floating IP":                   {l.Outside(), lab.TCP(floating, memberPort)},
		"a floating IP through a gateway": {l.Outside(), lab.TCP(farFloating, memberPort)},
		"SNAT":                            {s.a.Node, lab.TCP(lab.RemoteAddr, memberPort)},
		"SNAT through a gateway":          {s.client.Node, lab.TCP(lab.RemoteAddr, memberPort)},
		"a tunnel":                        {s.client.Node, lab.TCP(s.a.V4(), memberPort)},
	}
	t.Run("next hops are resolved", func(t *testing.T) {
		l.ExpectDrops(t, "no_neighbor")
		for _, p := range paths {
			p.from.Reach(t, p.call)
		}
	})
	hold := func(p path, count int) {
		for range count {
			conn, err := p.from.Open(p.call)
			lab.Must(t, err)
			t.Cleanup(func() { conn.Close() })
			first, err := conn.Echo(10)
			lab.Must(t, err)
			s.idle = append(s.idle, idleConn{conn, first})
		}
	}
	hold(paths["a public VIP"], idleConns)
	for name, p := range paths {
		hold(p, 8)
		s.streams["TCP through "+name] = startStream(t, p.from, p.call)
		// TCP would hide a loss by sending again.
		p.call.Protocol = "udp"
		s.streams["UDP through "+name] = startStream(t, p.from, p.call)
	}
	return s
}

// flowing fails the test if a stream has lost anything.
func (s *busyFixture) flowing(t *testing.T, when string) {
	t.Helper()
	for name, stream := range s.streams {
		if echoes, err := stream.progress(); err != nil {
			t.Fatalf("%s, %s lost echo %d: %v", when, name, echoes, err)
		}
	}
}

// intact also waits for further echoes, and tries the idle connections.
func (s *busyFixture) intact(t *testing.T, when string) {
	t.Helper()
	for name, stream := range s.streams {
		// A lost datagram stops its stream, though the error comes only with the timeout.
		start, _ := stream.progress()
		defer lab.Eventually(t, name+" "+when, func() error {
			s.flowing(t, when)
			echoes, _ := stream.progress()
			return atLeast(echoes-start, 2)
		})
	}
	for i, conn := range s.idle {
		if reply, err := conn.Echo(10); err != nil || reply != conn.first {
			t.Fatalf("%s, idle connection %d went from %v to %v, with error %v", when, i, conn.first, reply, err)
		}
	}
}

// killAt starts a host's agent, and kills it as soon as a folder of this name appears among its pins.
func killAt(t *testing.T, l *lab.Lab, host *lab.Node, folder string) {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	lab.Must(t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	_, err = unix.InotifyAddWatch(fd, host.PinDir(), unix.IN_CREATE|unix.IN_MOVED_TO)
	lab.Must(t, errors.Join(err, events.SetReadDeadline(time.Now().Add(3*lab.Patience())), l.Launch(t.Context(), host.Name+"/agent")))
	for buffer := make([]byte, 4096); ; {
		count, err := events.Read(buffer)
		lab.Must(t, err)
		for rest := buffer[:count]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:])
			if strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00") == folder {
				lab.Must(t, l.Kill(host.Name+"/agent"))
				return
			}
			rest = rest[end:]
		}
	}
}
