package lab

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Reply is what an echo server says of a connection.
type Reply struct {
	// Server is the name of the node that answered.
	Server string
	// Peer is the client's address as the server saw it.
	Peer netip.AddrPort
}

// Call describes a connection to an echo server.
type Call struct {
	// Protocol is "tcp" or "udp".
	Protocol string
	To       netip.AddrPort
	// From may fix the source address, the source port or both. Calls may share one.
	From netip.AddrPort
	// Timeout bounds the connection attempt and each Echo. The default is five seconds.
	Timeout time.Duration
}

// TCP describes a call to an address and port.
func TCP(to netip.Addr, port uint16) Call {
	return Call{Protocol: "tcp", To: netip.AddrPortFrom(to, port)}
}

// UDP describes a call to an address and port.
func UDP(to netip.Addr, port uint16) Call {
	return Call{Protocol: "udp", To: netip.AddrPortFrom(to, port)}
}

// Via returns the call with its source fixed. A zero address or port stays free.
func (c Call) Via(from netip.Addr, port uint16) Call {
	c.From = netip.AddrPortFrom(from, port)
	return c
}

func (c Call) String() string { return c.Protocol + " " + c.To.String() }

// Conn is an open connection to an echo server.
type Conn struct {
	// unanswered are the datagrams that timed out. Their answers may still come.
	unanswered []string
	net.Conn
	call   Call
	stream *bufio.Reader
	reply  Reply
}

// Open connects to an echo server. The caller closes the connection.
func (n *Node) Open(call Call) (*Conn, error) {
	if call.Timeout == 0 {
		call.Timeout = Scaled(5 * time.Second)
	}
	dialer := net.Dialer{Timeout: call.Timeout, KeepAlive: -1}
	// With a free port, this would let the kernel give two UDP sockets the same one.
	if call.From.Port() != 0 {
		dialer.Control = reuseAddress
	}
	conn, err := Inside(n, func() (net.Conn, error) {
		switch call.Protocol {
		case "tcp":
			dialer.LocalAddr = net.TCPAddrFromAddrPort(call.From)
		case "udp":
			dialer.LocalAddr = net.UDPAddrFromAddrPort(call.From)
		default:
			return nil, fmt.Errorf("an echo server speaks tcp or udp, not %q", call.Protocol)
		}
		return dialer.Dial(call.Protocol, call.To.String())
	})
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, call: call, stream: bufio.NewReader(conn)}, nil
}

func reuseAddress(_, _ string, socket syscall.RawConn) error {
	return enableOption(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR)
}

// Echo sends size random bytes and checks that they come back intact. It does not retry.
func (c *Conn) Echo(size int) (Reply, error) {
	if err := c.SetDeadline(time.Now().Add(c.call.Timeout)); err != nil {
		return Reply{}, err
	}
	// The caller may go on to use the connection itself.
	defer func() { _ = c.SetDeadline(time.Time{}) }()
	sent := make([]byte, size)
	rand.Read(sent)
	exchange := c.exchangeStream
	if c.call.Protocol == "udp" {
		exchange = c.exchangeDatagram
	}
	received, err := exchange(sent)
	if err == nil && !bytes.Equal(sent, received) {
		err = fmt.Errorf("sent %d bytes, and %d different ones came back", size, len(received))
	}
	if err != nil {
		return Reply{}, fmt.Errorf("echo by %s: %w", c.call, err)
	}
	return c.reply, nil
}

func (c *Conn) exchangeStream(sent []byte) ([]byte, error) {
	// Write while reading, or a large payload would fill both sides' buffers.
	written := make(chan error, 1)
	go func() {
		_, err := c.Write(sent)
		written <- err
	}()
	if c.reply.Server == "" {
		line, err := c.stream.ReadString('\n')
		if err == nil {
			c.reply, err = parseGreeting(line)
		}
		if err != nil {
			return nil, err
		}
	}
	received := make([]byte, len(sent))
	if _, err := io.ReadFull(c.stream, received); err != nil {
		return nil, err
	}
	return received, <-written
}

func (c *Conn) exchangeDatagram(sent []byte) ([]byte, error) {
	if _, err := c.Write(sent); err != nil {
		return nil, err
	}
	const longerThanAGreeting = 256
	datagram := make([]byte, len(sent)+longerThanAGreeting)
	for {
		size, err := c.Read(datagram)
		if err != nil {
			c.unanswered = append(c.unanswered, string(sent))
			return nil, err
		}
		if line, received, _ := bytes.Cut(datagram[:size], []byte("\n")); !slices.Contains(c.unanswered, string(received)) || bytes.Equal(received, sent) {
			c.reply, err = parseGreeting(string(line))
			return received, err
		}
	}
}

func parseGreeting(line string) (Reply, error) {
	name, peerText, _ := strings.Cut(strings.TrimSpace(line), " ")
	peer, err := netip.ParseAddrPort(peerText)
	if err != nil {
		return Reply{}, fmt.Errorf("%q is not an echo server's greeting", line)
	}
	return Reply{Server: name, Peer: peer}, nil
}

// Echo opens a connection, echoes size bytes and closes it.
func (n *Node) Echo(call Call, size int) (Reply, error) {
	conn, err := n.Open(call)
	if err != nil {
		return Reply{}, err
	}
	defer conn.Close()
	reply, err := conn.Echo(size)
	if err == nil {
		conn.awaitServersClose()
	}
	return reply, err
}

// awaitServersClose keeps a late FIN from meeting what the test changes next, and being dropped.
// The echo has succeeded, so a FIN that does not come is left to the count of drops.
func (c *Conn) awaitServersClose() {
	stream, isTCP := c.Conn.(*net.TCPConn)
	if isTCP && stream.CloseWrite() == nil && c.SetDeadline(time.Now().Add(Scaled(time.Second))) == nil {
		_, _ = io.Copy(io.Discard, c.stream)
	}
}

// MustEcho is Echo that must succeed at the first attempt.
func (n *Node) MustEcho(t T, call Call, size int) Reply {
	t.Helper()
	reply, err := n.Echo(call, size)
	if err != nil {
		t.Fatalf("%s: %v", n.Name, err)
	}
	return reply
}

// probeTimeout is long enough for an answer that is coming, and short enough to wait out.
func probeTimeout() time.Duration { return Scaled(500 * time.Millisecond) }

// Reach tries new connections until one is answered.
func (n *Node) Reach(t T, call Call) (reply Reply) {
	t.Helper()
	call.Timeout = probeTimeout()
	Eventually(t, fmt.Sprintf("%s to reach %s", n.Name, call), func() (err error) {
		reply, err = n.Echo(call, 16)
		return err
	})
	return reply
}

// Blocked fails the test if the call is answered. Silence proves little, so pair it with
// AwaitDrop, or with a call that does succeed.
func (n *Node) Blocked(t T, call Call) {
	t.Helper()
	call.Timeout = probeTimeout()
	_, err := n.Link("lo") // A node that does not exist would seem blocked.
	Must(t, err)
	if reply, err := n.Echo(call, 16); err == nil {
		t.Errorf("%s reached %s by %s, which should be blocked", n.Name, reply.Server, call)
	}
}

// Spread makes count calls, which must all succeed, and counts them by the node that answered.
func (n *Node) Spread(t T, call Call, count int) map[string]int {
	t.Helper()
	answers := map[string]int{}
	for range count {
		answers[n.MustEcho(t, call, 16).Server]++
	}
	return answers
}
