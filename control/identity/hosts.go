package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"neutrino/control/rpc"
	"neutrino/control/store"
)

const (
	joinTokenPurpose = "join token"
	shortestSecret   = 26 // what rand.Text gives: 128 bits
)

type joinClaims struct {
	ExpiresAt int64 `json:"e"`
}

// JoinedHost is a host that holds a credential.
type JoinedHost struct {
	Name     string    `json:"host"`
	JoinedAt time.Time `json:"joined_at"`
	// From is the address that it joined from.
	From string `json:"from"`
}

type hostCredential struct {
	JoinedHost
	User string `json:"user"`
	// The secret is random, so a fast hash hides it well enough.
	SecretDigest []byte `json:"secret_digest"`
}

var hostCredentials = store.Table[hostCredential]{
	Kind: "host_credential",
	ID:   func(c *hostCredential) string { return c.User },
	Keys: func(c *hostCredential) []store.Key { return []store.Key{store.By(keyName, c.Name)} },
}

func digest(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func (c *hostCredential) hasSecret(secret string) bool {
	return subtle.ConstantTimeCompare(c.SecretDigest, digest(secret)) == 1
}

// Trust records which CA join tokens are to pin.
func (s *Service) Trust(ctx context.Context, certificates Certificates) error {
	return s.store.Write(ctx, func(tx *store.Tx) error {
		stored, err := deployments.Get(tx, onlyDeployment)
		if err != nil || stored.TrustedCA == rpc.Fingerprint(certificates.CA) {
			return err
		}
		if stored.TrustedCA != "" {
			s.Log.Warn("the CA has changed: hosts that joined over TLS under the old one must be revoked and join again")
		}
		stored.TrustedCA = rpc.Fingerprint(certificates.CA)
		return deployments.Put(tx, stored)
	})
}

// JoinToken makes a token with which any number of new hosts can join until it expires.
func (s *Service) JoinToken(ctx context.Context, lifetime time.Duration) (string, error) {
	stored, err := read(ctx, s, func(tx store.AnyTx) (*deployment, error) { return deployments.Get(tx, onlyDeployment) })
	if err != nil || stored.TrustedCA == "" {
		return "", cmp.Or(err, errors.New("no server has run on this database yet: start neutrino server first"))
	}
	proof, err := s.seal(joinTokenPurpose, joinClaims{s.Now().Add(lifetime).Unix()})
	return rpc.JoinToken{CAFingerprint: stored.TrustedCA, Proof: proof}.String(), err
}

// JoinHandler serves rpc.JoinPath. busURLs is given the name that the host reached the API by.
func (s *Service) JoinHandler(certificates Certificates, busURLs func(apiHost string) []string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		credential := rpc.Credential{BusURLs: busURLs(hostOf(r.Host)), CA: string(certificates.CAPEM()), ServerName: certificates.ServerName}
		if err := s.join(r, &credential); err != nil {
			refused := s.refusalFor(r, err)
			http.Error(w, refused.Message, refused.Status)
			return
		}
		s.answer(w, r, http.StatusCreated, credential, nil)
	})
}

func onLoopback(busURL string) bool {
	parsed, err := url.Parse(busURL)
	return err == nil && rpc.IsLoopback(parsed.Hostname())
}

func (s *Service) join(r *http.Request, credential *rpc.Credential) error {
	var request rpc.JoinRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	var token joinClaims
	from := hostOf(r.RemoteAddr)
	switch {
	case !s.unseal(joinTokenPurpose, request.Proof, &token):
		return refuse(http.StatusUnauthorized, "the join token is damaged or is another deployment's: make one with neutrino join-token")
	case s.Now().Unix() >= token.ExpiresAt:
		return refuse(http.StatusUnauthorized, "the join token expired at %s: make another with neutrino join-token",
			time.Unix(token.ExpiresAt, 0).UTC().Format(time.RFC3339))
	case request.Host == "" || len(request.Host) > longestText ||
		strings.ContainsFunc(request.Host, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }):
		return refuse(http.StatusBadRequest, "a host's name must be 1 to %d printable characters, without spaces", longestText)
	case len(request.Secret) < shortestSecret:
		return refuse(http.StatusBadRequest, "a host's secret must have at least %d characters", shortestSecret)
	case !rpc.IsLoopback(from) && slices.ContainsFunc(credential.BusURLs, onLoopback):
		return refuse(http.StatusConflict, "the bus is on loopback, out of this host's reach: start the server with --bus-listen ADDRESS:4222")
	}
	return s.store.Write(r.Context(), func(tx *store.Tx) error {
		held, err := hostCredentials.First(tx, keyName, request.Host)
		switch {
		case err != nil:
			return err
		case held == nil:
			held = &hostCredential{JoinedHost{request.Host, s.Now().UTC().Truncate(time.Second), from}, rand.Text(), digest(request.Secret)}
			s.Log.Info("host joined", "host", request.Host, "from", from)
		case !held.hasSecret(request.Secret):
			return refuse(http.StatusConflict,
				"a host named %q has already joined: choose another name, or run neutrino revoke-host on the server to free this one", request.Host)
		}
		credential.Host, credential.User = held.Name, held.User
		return hostCredentials.Put(tx, held)
	})
}

// VerifyHost returns the host that a credential belongs to.
func (s *Service) VerifyHost(ctx context.Context, user, secret string) (host string, err error) {
	held, err := read(ctx, s, func(tx store.AnyTx) (*hostCredential, error) { return hostCredentials.Maybe(tx, user) })
	if held == nil || !held.hasSecret(secret) {
		return "", cmp.Or(err, errors.New("the credential is unknown or revoked"))
	}
	return held.Name, nil
}

// HostUsers returns the user of every credential that has not been revoked.
func (s *Service) HostUsers(ctx context.Context) (map[string]bool, error) {
	valid := map[string]bool{}
	return valid, s.store.Read(ctx, func(tx *store.Tx) error {
		ids, err := hostCredentials.IDs(tx, store.Query{})
		for _, id := range ids {
			valid[id] = true
		}
		return err
	})
}

// JoinedHosts lists the hosts that hold a credential, by name.
func (s *Service) JoinedHosts(ctx context.Context) (joined []JoinedHost, err error) {
	all, err := read(ctx, s, hostCredentials.All)
	for _, held := range all {
		joined = append(joined, held.JoinedHost)
	}
	slices.SortFunc(joined, func(a, b JoinedHost) int { return strings.Compare(a.Name, b.Name) })
	return joined, err
}

// RevokeHost ends a host's credential and frees its name. Running servers disconnect it within seconds.
func (s *Service) RevokeHost(ctx context.Context, name string) error {
	return s.store.Write(ctx, func(tx *store.Tx) error {
		held, err := hostCredentials.First(tx, keyName, name)
		if err != nil {
			return err
		} else if held == nil {
			return fmt.Errorf("no host named %q has joined: neutrino hosts lists those that have", name)
		}
		return hostCredentials.Delete(tx, held.User)
	})
}
