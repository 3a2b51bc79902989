package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// socket is a blocking TCP socket. Go's own would bring its poller's threads, on other CPUs, into the measurement.
type socket int

func openSocket(t lab.T, node *lab.Node) socket {
	fd, err := lab.Inside(node, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0) })
	lab.Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	// An accepted socket inherits these.
	timeout := unix.NsecToTimeval(lab.Patience().Nanoseconds())
	lab.Must(t, errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		// Linux's default. Where a machine has BBR instead, a stream would measure its pacing timers.
		unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic"),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout)))
	return socket(fd)
}

// uninterrupted repeats a call that one of the runtime's signals cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		n, err := call()
		if errors.Is(err, unix.EAGAIN) {
			return 0, errors.New("the connection stalled")
		} else if !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
}

func (s socket) write(data []byte) error {
	for len(data) > 0 {
		n, err := uninterrupted(func() (int, error) { return unix.Write(int(s), data) })
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// expect reads as much as want holds, through scratch, and fails if it differs.
func (s socket) expect(want, scratch []byte) error {
	for len(want) > 0 {
		n, err := uninterrupted(func() (int, error) { return unix.Read(int(s), scratch[:min(len(want), len(scratch))]) })
		switch {
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		case !bytes.Equal(scratch[:n], want[:n]):
			return errors.New("other bytes arrived than were sent")
		}
		want = want[n:]
	}
	return nil
}

// connect returns both ends of a new connection.
func connect(t lab.T, from *lab.Node, to receiver) (client, server socket) {
	listener := int(openSocket(t, to.node))
	lab.Must(t, errors.Join(unix.Bind(listener, &unix.SockaddrInet4{Addr: to.address.As4()}), unix.Listen(listener, 1)))
	address, err := unix.Getsockname(listener)
	lab.Must(t, err)
	client = openSocket(t, from)
	if _, err = uninterrupted(func() (int, error) { return 0, unix.Connect(int(client), address) }); err != nil {
		t.Fatalf("connect to %s: %v", netip.AddrPortFrom(to.address, uint16(address.(*unix.SockaddrInet4).Port)), err)
	}
	accepted, err := uninterrupted(func() (fd int, err error) {
		fd, _, err = unix.Accept4(listener, unix.SOCK_CLOEXEC)
		return fd, err
	})
	lab.Must(t, err)
	t.Cleanup(func() { unix.Close(accepted) })
	return client, socket(accepted)
}

// exchange is a conversation in which a client sends a request in pieces, and awaits a short answer.
type exchange struct {
	pieceSize, pieces int
	// repeats are timed, after an eighth as many that are not.
	repeats int
	// units is how many of the row's units one exchange is.
	units float64
}

var (
	pingPong = exchange{pieceSize: 64, pieces: 1, repeats: 2000, units: 1}
	// A stream's unit is a MiB.
	bulkStream = exchange{pieceSize: 128 << 10, pieces: 64, repeats: 8, units: 8}
)

// over runs both ends on one CPU, each on a thread of its own. Every byte is compared.
func (e exchange) over(t lab.T, from *lab.Node, to receiver) load {
	client, server := connect(t, from, to)
	piece := make([]byte, e.pieceSize)
	_, _ = rand.Read(piece) // It cannot fail.
	answer := piece[:pingPong.pieceSize]
	warmUps := e.repeats / 8

	// converse returns how long the timed repeats took.
	converse := func(request, respond func() error) (time.Duration, error) {
		var start time.Time
		for i := range warmUps + e.repeats {
			if i == warmUps {
				start = time.Now()
			}
			for range e.pieces {
				if err := request(); err != nil {
					return 0, err
				}
			}
			if err := respond(); err != nil {
				return 0, err
			}
		}
		return time.Since(start), nil
	}
	clientScratch, serverScratch := make([]byte, len(answer)), make([]byte, len(piece))
	return func() (float64, error) {
		served := startOnCPU(allowedCPUs()[0], func() error {
			_, err := converse(func() error { return server.expect(piece, serverScratch) }, func() error { return server.write(answer) })
			if err != nil {
				return errors.Join(fmt.Errorf("the server: %w", err), unix.Shutdown(int(server), unix.SHUT_RDWR))
			}
			return nil
		})
		elapsed, err := converse(func() error { return client.write(piece) }, func() error { return client.expect(answer, clientScratch) })
		return float64(elapsed) / float64(e.repeats) / e.units, errors.Join(err, <-served)
	}
}
