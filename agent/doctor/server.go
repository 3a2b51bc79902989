package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

func (e *exam) checkServer(ctx context.Context) {
	switch credential, err := e.Credential(); {
	case err != nil:
		e.fail("run `neutrino join-token` on the server and set token, or give this command the agent's state_dir and host", "%v", err)
	case credential.Host == "":
		e.checkJoining(ctx)
	default:
		e.checkBus(ctx, credential)
	}
}

const checkMTU = "compare the MTU of this host's device with those of the switch ports on the way, and run `neutrino check` on another host"

// isStall tells a handshake that hangs from one that fails, as for a wrong certificate.
func isStall(err error) bool { return err == nil || os.IsTimeout(err) }

// takesConnections reports whether small packets reach what the URL names.
func takesConnections(location string) bool {
	parsed, err := url.Parse(location)
	if err != nil || parsed.Scheme == "http" || parsed.Scheme == "nats" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443")))
	return err == nil && conn.Close() == nil
}

// checkBus makes a call as the agent would.
func (e *exam) checkBus(ctx context.Context, credential rpc.Credential) {
	const joinAgain = "run `neutrino revoke-host` on the server, empty state_dir and join again"
	bus, connected := strings.Join(credential.BusURLs, ", "), worker.NewSignal()
	conn, err := rpc.Dial(credential, connected.Raise)
	if err != nil {
		e.fail(joinAgain, "%v", err)
		return
	}
	defer conn.Close()
	select {
	case <-connected:
	case <-ctx.Done():
		switch {
		case errors.Is(conn.LastError(), nats.ErrAuthorization):
			e.fail("start a server; if one runs, "+joinAgain, "the bus at %s refuses this host's credential", bus)
		case isStall(conn.LastError()) && slices.ContainsFunc(credential.BusURLs, takesConnections):
			e.fail(checkMTU, "the bus at %s takes a connection, but the larger packets of its TLS handshake do not arrive", bus)
		default:
			e.fail("start the server, open the way to that port, and check this host's clock", "cannot connect to the bus at %s", bus)
		}
		return
	}
	client := rpc.NewClient(conn, credential.Host)
	deployment, err := rpc.GetDeployment.Do(ctx, client, rpc.None{})
	if err != nil {
		e.fail("see the server's log and its /readyz", "the bus at %s is up, but: %v", bus, err)
		return
	}
	e.deployment, e.skew = &deployment, new(time.Since(deployment.Now))
	e.inUse, e.inUseErr = rpc.GetPhysicalNetworks.Do(ctx, client, rpc.None{})
	if e.TunnelType != "" && e.TunnelType != deployment.TunnelType {
		e.fail("leave out tunnel_type", "the deployment sends %s, and tunnel_type is %s", deployment.TunnelType, e.TunnelType)
		return
	}
	e.pass("it answers host %s on %s", credential.Host, bus)
}

// checkJoining tests all that it can without really joining, which would take the host's name.
func (e *exam) checkJoining(ctx context.Context) {
	server, ok := rpc.ParseServerURL(e.Server)
	if !ok {
		e.fail("set server to https://HOST:PORT; http:// is only for loopback", "%q is not a server's URL", e.Server)
		return
	}
	response, err := askReadiness(ctx, server)
	if errors.Is(err, context.DeadlineExceeded) && takesConnections(e.Server) {
		e.fail(checkMTU, "%s takes a connection, but the larger packets of its TLS handshake do not arrive", server.Redacted())
		return
	} else if err != nil {
		e.fail("start the server with a listen address that this host reaches, and set server to it", "%v", err)
		return
	}
	defer response.Body.Close()
	if now, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		e.skew = new(time.Since(now))
	}
	token, _ := rpc.ParseJoinToken(e.Token) // Credential has checked it
	isPinned := func(certificate *x509.Certificate) bool { return rpc.Fingerprint(certificate) == token.CAFingerprint }
	switch {
	case response.TLS != nil && !slices.ContainsFunc(response.TLS.PeerCertificates, isPinned):
		e.fail("check server, or run `neutrino join-token` there", "the token is not from the server at %s", server.Redacted())
	case response.StatusCode != http.StatusOK:
		e.fail("see the server's log and its /readyz", "%s is not ready: %s", server.Redacted(), response.Status)
	default:
		e.pass("%s is ready, and this host has a token to join it", server.Redacted())
	}
}

func askReadiness(ctx context.Context, server *url.URL) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("readyz").String(), nil)
	if err != nil {
		return nil, err
	}
	// Nothing secret is sent, and a wrong clock or CA must be named rather than end the handshake.
	return (&http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}).RoundTrip(request)
}
