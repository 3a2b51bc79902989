// Package bus is the server's end of NATS. It runs the embedded NATS server or joins
// an external cluster, and in both cases decides who may connect and what each host
// may say and hear, through NATS's authorization callout.
package bus

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"neutrino/control/rpc"
)

// Config says where the bus is.
type Config struct {
	// Secret is the deployment's, the same on every server.
	Secret []byte
	// Listen is the embedded server's HOST:PORT, where port 0 picks a free one.
	// ServerTLS is used unless that is on loopback.
	Listen    string
	ServerTLS *tls.Config
	// URLs name an external cluster to use instead. ClientTLS checks its tls:// nodes.
	URLs      []string
	ClientTLS *tls.Config
	Hosts     Hosts
	Log       *slog.Logger
}

// Bus is a server's connection to NATS.
type Bus struct {
	config   Config
	keys     keys
	embedded *server.Server
	calls    *nats.Conn
	system   *nats.Conn
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Open starts or joins the bus. An external cluster that is away is not an error: the
// bus keeps trying, and Connected tells. The caller must Close the result.
func Open(config Config) (*Bus, error) {
	ctx, stop := context.WithCancel(context.Background())
	b := &Bus{config: config, stop: stop}
	if err := b.open(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bus) open(ctx context.Context) (err error) {
	if b.keys, err = deriveKeys(b.config.Secret); err != nil {
		return err
	}
	if len(b.config.URLs) == 0 {
		if err := b.embed(); err != nil {
			return err
		}
	}
	if b.system, err = b.connect(b.keys.system); err != nil {
		return err
	}
	if b.calls, err = b.connect(b.keys.calls); err != nil {
		return err
	}
	return b.guard(ctx)
}

func (b *Bus) embed() error {
	host, portText, err := net.SplitHostPort(b.config.Listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return fmt.Errorf("--bus-listen %q: write ADDRESS:PORT, such as 10.0.0.1:4222", b.config.Listen)
	}
	access, err := AccessConfig(b.config.Secret)
	if err != nil {
		return err
	}
	options := &server.Options{}
	if err := options.ProcessConfigString(access); err != nil {
		return fmt.Errorf("configure the bus: %w", err)
	}
	options.Host, options.Port, options.NoSigs = host, int(port), true
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	if !rpc.IsLoopback(host) {
		options.TLSConfig, options.TLSTimeout = b.config.ServerTLS, 10
	}
	if b.embedded, err = server.NewServer(options); err != nil {
		return fmt.Errorf("configure the bus: %w", err)
	}
	log := &natsLog{log: b.config.Log, fatal: make(chan string, 1)}
	b.embedded.SetLogger(log, false, false)
	b.embedded.Start()
	for !b.embedded.ReadyForConnections(50 * time.Millisecond) {
		select {
		case reason := <-log.fatal:
			return fmt.Errorf("start the bus: %s: choose another --bus-listen", reason)
		default:
		}
	}
	return nil
}

func (b *Bus) connect(as key) (*nats.Conn, error) {
	options := append(rpc.Persistently(nil), nats.Name("neutrino server"), nats.Nkey(as.public, as.Sign))
	urls := strings.Join(b.config.URLs, ",")
	if b.embedded != nil {
		options = append(options, nats.InProcessServer(b.embedded))
	} else if strings.Contains(urls, "tls://") {
		options = append(options, nats.Secure(b.config.ClientTLS))
	}
	conn, err := nats.Connect(urls, options...)
	if err != nil {
		return nil, fmt.Errorf("connect to the bus %s: %w", urls, err)
	}
	return conn, nil
}

// Conn carries calls and casts. The Bus keeps ownership.
func (b *Bus) Conn() *nats.Conn { return b.calls }

// Connected reports whether hosts can reach this server now.
func (b *Bus) Connected() bool { return b.calls.IsConnected() && b.system.IsConnected() }

// URLs returns where a host finds the bus, given the name by which it reached the API.
func (b *Bus) URLs(apiHost string) []string {
	if b.embedded == nil {
		return b.config.URLs
	}
	host, _, _ := net.SplitHostPort(b.config.Listen)
	_, port, _ := net.SplitHostPort(b.embedded.Addr().String())
	if rpc.IsLoopback(host) {
		return []string{"nats://" + net.JoinHostPort(host, port)}
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = apiHost
	}
	return []string{"tls://" + net.JoinHostPort(host, port)}
}

// Close disconnects, and stops the embedded server.
func (b *Bus) Close() {
	b.stop()
	b.running.Wait()
	b.calls.Close()
	b.system.Close()
	if b.embedded != nil {
		b.embedded.Shutdown()
		b.embedded.WaitForShutdown()
	}
}

// natsLog passes on what the embedded server says. Its errors are about single
// clients, which retry several times a second, so they are shown only when debugging.
type natsLog struct {
	log   *slog.Logger
	fatal chan string
}

func (l *natsLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *natsLog) Warnf(format string, v ...any)   { l.Debugf(format, v...) }
func (l *natsLog) Errorf(format string, v ...any)  { l.Debugf(format, v...) }
func (l *natsLog) Tracef(string, ...any)           {}

func (l *natsLog) Debugf(format string, v ...any) {
	l.log.Debug("embedded bus", "message", fmt.Sprintf(format, v...))
}

func (l *natsLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, v...):
	default:
	}
}
