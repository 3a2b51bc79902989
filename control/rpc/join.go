package rpc

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// JoinPath is where a host POSTs a JoinRequest.
const JoinPath = "/neutrino/v1/join"

// ServerName is in every certificate that a server's own CA signs, so that hosts can
// reach the server by any address. No public CA can issue it.
const ServerName = "server.neutrino.invalid"

const joinTokenPrefix = "neutrino1"

// JoinToken lets hosts join until it expires.
type JoinToken struct {
	// CAFingerprint tells the host which server to trust.
	CAFingerprint string
	// Proof tells the server to trust the host. Only a server can make or check it.
	Proof string
}

func (t JoinToken) String() string { return joinTokenPrefix + "." + t.CAFingerprint + "." + t.Proof }

// ParseJoinToken reads what JoinToken.String wrote.
func ParseJoinToken(text string) (JoinToken, error) {
	parts := strings.SplitN(strings.TrimSpace(text), ".", 3)
	if len(parts) != 3 || parts[0] != joinTokenPrefix || len(parts[1]) != 2*sha256.Size {
		return JoinToken{}, errors.New("the join token is malformed: give the whole line that neutrino join-token prints")
	}
	return JoinToken{parts[1], parts[2]}, nil
}

// Fingerprint names a certificate by its SHA-256 digest.
func Fingerprint(certificate *x509.Certificate) string {
	digest := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(digest[:])
}

// JoinRequest asks for a Credential. The host picks the secret, so that it can ask
// again when a reply is lost.
type JoinRequest struct {
	Host   string `json:"host"`
	Proof  string `json:"proof"`
	Secret string `json:"secret"`
}

// Credential is all that a host needs to reach the bus. Store it where only root can read it.
type Credential struct {
	Host string `json:"host"`
	// User and Secret are good until the host is revoked.
	User   string `json:"user"`
	Secret string `json:"secret"`
	// BusURLs start with tls://, or with nats:// on loopback.
	BusURLs []string `json:"bus_urls"`
	// CA is the PEM certificate that the bus's own must lead to.
	CA string `json:"ca,omitempty"`
	// ServerName is the name to expect in the bus's certificate, or empty for the URL's.
	ServerName string `json:"server_name,omitempty"`
}

// IsLoopback reports whether a host name or address stays on this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// ParseServerURL accepts what a host may join: https, or http on loopback.
func ParseServerURL(text string) (server *url.URL, ok bool) {
	server, err := url.Parse(text)
	return server, err == nil && server.Host != "" && (server.Scheme == "https" || server.Scheme == "http" && IsLoopback(server.Hostname()))
}

// Join trades a join token for the host's credential. While the server is away it
// keeps trying, until ctx ends. An answer that trying again cannot change is a *RefusedError.
func Join(ctx context.Context, serverURL, token, host string) (Credential, error) {
	parsed, err := ParseJoinToken(token)
	if err != nil {
		return Credential{}, &RefusedError{err.Error()}
	}
	server, ok := ParseServerURL(serverURL)
	if !ok {
		return Credential{}, &RefusedError{fmt.Sprintf("cannot join %q: write https://HOST:PORT (http:// is only for loopback)", serverURL)}
	}
	client := &http.Client{
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: pinnedTLS(parsed.CAFingerprint, server.Hostname())},
	}
	request := JoinRequest{Host: host, Proof: parsed.Proof, Secret: rand.Text()}
	for attempt := 0; ; attempt++ {
		credential, err := postJoin(ctx, client, server.JoinPath(JoinPath).String(), request)
		if err == nil {
			return credential, nil
		}
		if refusal, ok := errors.AsType[*RefusedError](err); ok {
			return Credential{}, fmt.Errorf("join %s: %w", serverURL, refusal)
		}
		if attempt%60 == 0 {
			slog.Warn("cannot reach the server to join it; still trying", "server", serverURL, "error", err)
		}
		select {
		case <-ctx.Done():
			return Credential{}, fmt.Errorf("join %s: %w", serverURL, errors.Join(err, ctx.Err()))
		case <-time.After(reconnectWait):
		}
	}
}

func postJoin(ctx context.Context, client *http.Client, endpoint string, join JoinRequest) (credential Credential, err error) {
	body, err := json.Marshal(join)
	if err != nil {
		return credential, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, bytes.NewReader(body))
	if err != nil {
		return credential, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if errors.Is(err, http.ErrSchemeMismatch) {
		return credential, &RefusedError{"the server speaks plain HTTP at this address: on loopback, write http://"}
	} else if err != nil {
		return credential, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, 1<<20)); err != nil {
		return credential, err
	}
	if response.StatusCode >= http.StatusInternalServerError {
		return credential, fmt.Errorf("the server answered %s", response.Status)
	} else if response.StatusCode != http.StatusCreated {
		return credential, &RefusedError{fmt.Sprintf("%s: %.500s", response.Status, bytes.TrimSpace(body))}
	}
	if err := json.Unmarshal(body, &credential); err != nil {
		return credential, &RefusedError{"the answer is not a credential: check that the URL is a Neutrino server's"}
	}
	credential.Secret = join.Secret
	return credential, nil
}

// pinnedTLS trusts the one CA with this fingerprint, which the server sends in its chain.
func pinnedTLS(fingerprint, hostname string) *tls.Config {
	verify := func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: hostname}
		for _, certificate := range state.PeerCertificates {
			if Fingerprint(certificate) == fingerprint {
				options.Roots.AddCert(certificate)
			} else {
				options.Intermediates.AddCert(certificate)
			}
		}
		leaf := state.PeerCertificates[0]
		if leaf.VerifyHostname(ServerName) == nil {
			options.DNSName = ServerName
		}
		if _, err := leaf.Verify(options); err != nil {
			return &RefusedError{fmt.Sprintf("the token does not vouch for this server (%v): check the URL, or make a new token there", err)}
		}
		return nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: verify} //nolint:gosec // verify checks chain and name
}
