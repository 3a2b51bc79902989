package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

// check is one health check, which ends with ctx at the latest.
type check func(ctx context.Context) error

// Validate reports why a monitor cannot be run.
func Validate(monitor model.HealthMonitor) error {
	_, err := new(Prober).checkFor(Target{Monitor: monitor})
	return err
}

func (p *Prober) newCheck(target Target) (check, error) {
	if target.Namespace == nil || !target.Address.IsValid() {
		return nil, errors.New("it needs an address and a namespace to be checked from")
	}
	return p.checkFor(target)
}

func (p *Prober) checkFor(target Target) (check, error) {
	monitor := target.Monitor
	if min(monitor.DelaySeconds, monitor.TimeoutSeconds, monitor.MaxRetries, monitor.MaxRetriesDown) < 1 {
		return nil, fmt.Errorf("health monitor %s: set its delay, timeout and both retry counts to 1 or more", monitor.ID)
	}
	overTCP := func(talk func(net.Conn) error) check {
		return func(ctx context.Context) error {
			return p.sockets.with(ctx, target, unix.IPPROTO_TCP, func(conn net.Conn) error {
				if err := sendProxyHeader(conn, target.ProxyProtocol); err != nil {
					return err
				}
				return talk(conn)
			})
		}
	}
	switch monitor.Type {
	case "PING":
		return p.ping(target), nil
	case "TCP":
		return overTCP(func(net.Conn) error { return nil }), nil
	case "TLS-HELLO":
		return overTCP(func(conn net.Conn) error { return sayHello(conn, monitor) }), nil
	case "UDP-CONNECT":
		return p.udpConnect(target), nil
	case "HTTP", "HTTPS":
		exchange, err := newHTTPExchange(target)
		if err != nil {
			return nil, fmt.Errorf("health monitor %s: %w", monitor.ID, err)
		}
		return overTCP(exchange.run), nil
	}
	return nil, fmt.Errorf("health monitor %s has the type %q: use PING, TCP, HTTP, HTTPS, TLS-HELLO or UDP-CONNECT", monitor.ID, monitor.Type)
}

// sendProxyHeader says that the connection is the sender's own, and no client's.
func sendProxyHeader(conn net.Conn, version int) (err error) {
	switch version {
	case 1:
		_, err = io.WriteString(conn, "PROXY UNKNOWN\r\n")
	case 2:
		_, err = io.WriteString(conn, "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00")
	}
	return err
}

// ping leaves the identifier and the checksum to the kernel, which also picks out the reply.
func (p *Prober) ping(target Target) check {
	const echoRequestV4, echoRequestV6 = 8, 128
	protocol, kind := unix.IPPROTO_ICMP, byte(echoRequestV4)
	if target.Address.Addr().Is6() {
		protocol, kind = unix.IPPROTO_ICMPV6, echoRequestV6
	}
	return func(ctx context.Context) error {
		return p.sockets.with(ctx, target, protocol, func(conn net.Conn) error {
			request := append([]byte{kind, 0, 0, 0, 0, 0, 0, 1}, userAgent...)
			if _, err := conn.Write(request); err != nil {
				return err
			}
			_, err := conn.Read(request)
			return err
		})
	}
}

// udpConnect passes a member that answers the datagram or silently takes it. Silence is
// also all that a dead host gives, so a member that has been seen to answer pings must
// then answer one. So must one that starts out failed, whose past is not known.
func (p *Prober) udpConnect(target Target) check {
	ping, answersPings := p.ping(target), target.Health == model.StatusError
	return func(ctx context.Context) error {
		return p.sockets.with(ctx, target, unix.IPPROTO_UDP, func(conn net.Conn) error {
			if _, err := conn.Write([]byte{'\n'}); err != nil {
				return err
			}
			pingContext, cancel := context.WithCancel(ctx)
			defer cancel()
			pinged := make(chan error, 1)
			go func() { pinged <- ping(pingContext) }()
			_, err := conn.Read(make([]byte, 1))
			cancel()
			pingErr := <-pinged
			answersPings = answersPings || pingErr == nil
			switch silent := errors.Is(err, os.ErrDeadlineExceeded); {
			case silent && answersPings && pingErr != nil:
				return fmt.Errorf("no answer to the datagram or to a ping: %w", pingErr)
			case silent || errors.Is(err, io.EOF): // The latter is an empty datagram.
				return nil
			}
			return err
		})
	}
}

// tlsConfig asks only whether the member is alive. Like Octavia's monitors it trusts any
// certificate, and it skips the post-quantum exchange, which would double a check's cost.
func tlsConfig(monitor model.HealthMonitor) *tls.Config {
	return &tls.Config{
		ServerName:         monitor.DomainName,
		InsecureSkipVerify: true,             //nolint:gosec // See above.
		MinVersion:         tls.VersionTLS10, //nolint:gosec // Nothing secret is sent.
		CurvePreferences:   []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
	}
}

// sayHello passes any TLS answer to a ClientHello, even an alert, as HAProxy's check does.
func sayHello(conn net.Conn, monitor model.HealthMonitor) error {
	if err := tls.Client(firstRecord{conn}, tlsConfig(monitor)).Handshake(); !errors.Is(err, errSpokeTLS) {
		return err
	}
	return nil
}

var errSpokeTLS = errors.New("the member answered in TLS")

// firstRecord ends a handshake at the header of the server's first record.
type firstRecord struct{ net.Conn }

func (r firstRecord) Read([]byte) (int, error) {
	const alert, handshake, majorVersion = 21, 22, 3
	var header [2]byte
	if _, err := io.ReadFull(r.Conn, header[:]); err != nil {
		return 0, err
	}
	if header[0] != handshake && header[0] != alert || header[1] != majorVersion {
		return 0, errors.New("the answer is not TLS")
	}
	return 0, errSpokeTLS
}
