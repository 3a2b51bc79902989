package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// An echo server first sends the line "NAME PEER\n", then all that it receives. On TCP the
// line opens the stream; on UDP it opens every reply.

const maxDatagram = 1 << 16

// Serve answers TCP and UDP on a port of all the node's addresses, until the test ends or
// stop is called.
func (n *Node) Serve(t T, port uint16) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	var sockets []io.Closer
	stop = sync.OnceFunc(func() {
		cancel()
		for _, socket := range sockets {
			socket.Close()
		}
		workers.Wait()
	})
	t.Cleanup(stop)
	// With keepalives, a connection that a test leaves idle would speak on a slow machine.
	config := net.ListenConfig{KeepAlive: -1}
	for _, family := range []string{"4", "6"} {
		Must(t, n.Do(func() error {
			listener, err := config.Listen(ctx, "tcp"+family, fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			sockets = append(sockets, listener)
			workers.Go(func() { echoStreams(ctx, &workers, listener, n.Name) })

			socket, err := net.ListenUDP("udp"+family, &net.UDPAddr{Port: int(port)})
			if err != nil {
				return err
			}
			sockets = append(sockets, socket)
			workers.Go(func() { echoDatagrams(socket, n.Name) })
			return askForDestination(socket, family)
		}))
	}
	return stop
}

func greeting(name string, peer fmt.Stringer) []byte { return fmt.Appendf(nil, "%s %s\n", name, peer) }

func echoStreams(ctx context.Context, workers *sync.WaitGroup, listener net.Listener, name string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		workers.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			if _, err := conn.Write(greeting(name, conn.RemoteAddr())); err == nil {
				// The wrappers keep Copy from splicing, which costs a pipe for each connection.
				_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 8<<10))
			}
		})
	}
}

// askForDestination has each datagram say which address it came to, so that the reply can
// leave from it.
func askForDestination(socket *net.UDPConn, family string) error {
	level, option := unix.IPPROTO_IP, unix.IP_PKTINFO
	if family == "6" {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return enableOption(raw, level, option)
}

func enableOption(socket syscall.RawConn, level, option int) (err error) {
	failed := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, 1) })
	return errors.Join(failed, err)
}

func echoDatagrams(socket *net.UDPConn, name string) {
	payload, destination := make([]byte, maxDatagram), make([]byte, 128)
	for {
		size, destinationSize, _, peer, err := socket.ReadMsgUDPAddrPort(payload, destination)
		if err != nil {
			return
		}
		// The client notices a reply that could not be sent.
		_, _, _ = socket.WriteMsgUDPAddrPort(append(greeting(name, peer), payload[:size]...), destination[:destinationSize], peer)
	}
}
