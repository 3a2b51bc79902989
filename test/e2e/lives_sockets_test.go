//go:build root && long

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"neutrino/test/lab"
)

// life is a connection through a VIP, of which the test plays both ends.
type life struct {
	call   lab.Call
	client net.Conn
	// server is a net.Conn for TCP, and the member's one socket for UDP.
	server io.Writer
	member *puppet
	// The direction that has been closed, if one has.
	clientDone, serverDone bool
}

func (v *life) String() string {
	return fmt.Sprintf("%v from %v to %s", v.call, v.client.LocalAddr(), v.member.Name)
}

func (v *life) stream() *net.TCPConn {
	conn, _ := v.server.(*net.TCPConn)
	return conn
}

// puppet is a member that only hands the test what it receives.
type puppet struct {
	*lab.Workload
	sockets []io.Closer
}

// arrival is a new TCP connection or a datagram, at a member.
type arrival struct {
	member *puppet
	from   netip.AddrPort
	answer io.Writer
}

type datagramAnswer struct {
	socket *net.UDPConn
	to     netip.AddrPort
}

func (a datagramAnswer) Write(data []byte) (int, error) {
	return a.socket.WriteToUDPAddrPort(data, a.to)
}

func (p *puppet) listen(t *testing.T, arrivals chan<- arrival) {
	address := netip.AddrPortFrom(p.V4(), memberPort)
	listener, err := lab.Inside(p.Node, func() (*net.TCPListener, error) { return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address)) })
	lab.Must(t, err)
	socket, err := lab.Inside(p.Node, func() (*net.UDPConn, error) { return net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address)) })
	lab.Must(t, err)
	p.sockets = []io.Closer{listener, socket}
	t.Cleanup(p.stop)
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			_ = conn.SetKeepAlive(false) // a closed socket fails the test at its first use
			arrivals <- arrival{p, netip.MustParseAddrPort(conn.RemoteAddr().String()), conn}
		}
	}()
	go func() {
		for buffer := make([]byte, 64); ; {
			_, from, err := socket.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			arrivals <- arrival{p, from, datagramAnswer{socket, from}}
		}
	}()
}

func (p *puppet) stop() {
	for _, socket := range p.sockets {
		socket.Close()
	}
}

// theatre has the members' arrivals.
type theatre struct{ arrivals chan arrival }

func (h theatre) await(v *life, patience time.Duration) (arrival, error) {
	for timeout := time.After(patience); ; {
		select {
		case next := <-h.arrivals:
			if _, stream := next.answer.(*net.TCPConn); next.from.String() == v.client.LocalAddr().String() && stream == (v.call.Protocol == "tcp") {
				return next, nil
			}
		case <-timeout:
			return arrival{}, fmt.Errorf("nothing from %v reached a member", v.client.LocalAddr())
		}
	}
}

func (h theatre) open(t *testing.T, from *lab.Node, call lab.Call) *life {
	t.Helper()
	dialer := net.Dialer{Timeout: lab.Patience(), KeepAlive: -1}
	client, err := lab.Inside(from, func() (net.Conn, error) { return dialer.Dial(call.Protocol, call.To.String()) })
	lab.Must(t, err)
	v := &life{call: call, client: client}
	t.Cleanup(v.abort)
	if call.Protocol == "udp" {
		_, err = client.Write([]byte{0})
		lab.Must(t, err)
	}
	first, err := h.await(v, lab.Patience())
	lab.Must(t, err)
	v.member, v.server = first.member, first.answer
	h.talk(t, v)
	return v
}

func pass(from io.Writer, to net.Conn, patience time.Duration) error {
	_, err := from.Write([]byte{1})
	if err = errors.Join(err, to.SetReadDeadline(time.Now().Add(patience))); err == nil {
		_, err = to.Read(make([]byte, 1))
	}
	return err
}

// talk passes a byte in each direction that is open. A datagram may be lost in a takeover's gap.
func (h theatre) talk(t *testing.T, v *life) {
	t.Helper()
	if conn := v.stream(); conn != nil {
		var errs []error
		if !v.serverDone {
			errs = append(errs, pass(conn, v.client, lab.Patience()))
		}
		if !v.clientDone {
			errs = append(errs, pass(v.client, conn, lab.Patience()))
		}
		if err := errors.Join(errs...); err != nil {
			t.Fatalf("%v is lost: %v", v, err)
		}
		return
	}
	lab.Eventually(t, "datagrams to pass on "+v.String(), func() error {
		if err := pass(v.server, v.client, lab.Scaled(time.Second)); err != nil {
			return err
		}
		_, err := v.client.Write([]byte{1})
		lab.Must(t, err)
		next, err := h.await(v, lab.Scaled(time.Second))
		if err == nil && next.member != v.member {
			t.Fatalf("%v has moved to %s", v, next.member.Name)
		}
		return err
	})
}

// hears waits until a socket's reads end in this way.
func hears(t *testing.T, conn net.Conn, want error) {
	t.Helper()
	lab.Must(t, conn.SetReadDeadline(time.Now().Add(lab.Patience())))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
		t.Fatalf("the socket at %v ended in %v, want %v", conn.LocalAddr(), err, want)
	}
}

// finish closes one direction of a TCP connection, and reports whether both now are.
func (v *life) finish(t *testing.T, byClient bool) (ended bool) {
	t.Helper()
	from, to, done := v.stream(), v.client.(*net.TCPConn), &v.serverDone
	if byClient {
		from, to, done = to, from, &v.clientDone
	}
	if !*done {
		lab.Must(t, from.CloseWrite())
		hears(t, to, io.EOF)
		*done = true
	}
	return v.clientDone && v.serverDone
}

func (v *life) reset(t *testing.T, byClient bool) {
	t.Helper()
	from, to, done := v.stream(), v.client.(*net.TCPConn), v.serverDone
	if byClient {
		from, to, done = to, from, v.clientDone
	}
	if lab.Must(t, errors.Join(from.SetLinger(0), from.Close())); !done {
		hears(t, to, syscall.ECONNRESET)
	}
}

// abort frees the sockets.
func (v *life) abort() {
	for _, end := range []any{v.client, v.server} {
		if conn, ok := end.(*net.TCPConn); ok {
			_ = conn.SetLinger(0) // it may be closed already
		}
		if conn, ok := end.(net.Conn); ok {
			conn.Close()
		}
	}
}
