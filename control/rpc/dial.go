package rpc

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	reconnectWait = 250 * time.Millisecond
	// A peer that vanishes without a word is noticed after three pings.
	pingInterval = 3 * time.Second
	// A node that is gone is passed over quickly. One that answers may have a whole fleet to
	// admit, and a host that gave up its place in that queue would only lengthen it.
	dialTimeout, admissionTimeout = 2 * time.Second, 10 * time.Second
)

// Dial connects a host to the bus. It returns at once even while the server is away,
// and never stops reconnecting; it fails only for a damaged credential. Calls made
// while disconnected fail and are not sent later. onReconnect, if not nil, runs on
// another goroutine each time the connection comes up, the first time included.
func Dial(credential Credential, onReconnect func(), extra ...nats.Option) (*nats.Conn, error) {
	if credential.Host == "" || credential.User == "" || len(credential.BusURLs) == 0 {
		return nil, errors.New("the host's credential is incomplete: remove it, revoke the host and join again")
	}
	options := append(Persistently(onReconnect),
		nats.Name(credential.Host),
		nats.UserInfo(credential.User, credential.Secret),
		nats.CustomInboxPrefix(InboxOfHost(credential.Host)))
	if slices.ContainsFunc(credential.BusURLs, func(url string) bool { return strings.HasPrefix(url, "tls://") }) {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(credential.CA)) {
			return nil, errors.New("the host's credential has no CA certificate: remove it, revoke the host and join again")
		}
		options = append(options, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: credential.ServerName}))
	}
	conn, err := nats.Connect(strings.Join(credential.BusURLs, ","), append(options, extra...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to the bus at %s: %w", credential.BusURLs, err)
	}
	return conn, nil
}

// Persistently returns the options of a connection that never gives up, holds nothing
// back while it is down, and logs each kind of trouble once. onConnect may be nil.
func Persistently(onConnect func()) []nats.Option {
	var trouble troubleLog
	connected := func(*nats.Conn) {
		trouble.over()
		if onConnect != nil {
			onConnect()
		}
	}
	return []nats.Option{
		nats.RetryOnFailedConnect(true),
		nats.Dialer(&net.Dialer{Timeout: dialTimeout}),
		nats.Timeout(admissionTimeout),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(reconnectWait),
		nats.ReconnectJitter(reconnectWait, reconnectWait),
		nats.ReconnectBufSize(-1),
		nats.PingInterval(pingInterval),
		nats.ConnectHandler(connected),
		nats.ReconnectHandler(connected),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { trouble.report(err) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { trouble.report(err) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { trouble.report(err) }),
	}
}

// troubleLog keeps a failure that repeats several times a second out of the log.
type troubleLog struct {
	mutex sync.Mutex
	seen  []string
}

func (l *troubleLog) report(err error) {
	const mostKinds = 16
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if err == nil || slices.Contains(l.seen, err.Error()) || len(l.seen) == mostKinds {
		return
	}
	l.seen = append(l.seen, err.Error())
	if errors.Is(err, nats.ErrAuthorization) {
		slog.Warn("the bus refuses this credential: no server is up to check it, or it was revoked or is another deployment's")
	} else {
		slog.Warn("trouble on the bus; still trying", "error", err)
	}
}

func (l *troubleLog) over() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.seen) > 0 {
		slog.Info("connected to the bus")
	}
	l.seen = nil
}
