// Package identity decides who is calling: users, through Keystone's v3 API, and hosts,
// through join tokens and credentials. It also holds the deployment's secret and CA,
// which live in the database so that every server, and every backup, has them.
package identity

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"neutrino/control/store"
)

// Options tune a Service. The zero value gives the defaults.
type Options struct {
	// TokenLifetime is how long a user's token lasts.
	TokenLifetime time.Duration
	Now           func() time.Time
	Log           *slog.Logger
}

// DefaultTokenLifetime is Keystone's.
const DefaultTokenLifetime = time.Hour

// Service is safe for concurrent use.
type Service struct {
	Options
	store     *store.Store
	secret    []byte
	authority authority
	logins    *loginLimiter
}

type deployment struct {
	Secret    []byte    `json:"secret"`
	Authority authority `json:"authority"`
	// TrustedCA is the fingerprint of the CA that the latest server to start serves under.
	TrustedCA string `json:"trusted_ca"`
}

const onlyDeployment = "deployment"

var deployments = store.Table[deployment]{Kind: "deployment", ID: func(*deployment) string { return onlyDeployment }}

// Open reads the deployment's secret. In a new database it first makes the secret, the
// CA, and the admin user and project.
func Open(ctx context.Context, database *store.Store, options Options) (*Service, error) {
	options.TokenLifetime, options.Log = cmp.Or(options.TokenLifetime, DefaultTokenLifetime), cmp.Or(options.Log, slog.Default())
	if options.Now == nil {
		options.Now = time.Now
	}
	logins := &loginLimiter{slots: make(chan struct{}, hashesAtMax), failures: map[loginKey]failures{}}
	s := &Service{Options: options, store: database, logins: logins}
	err := database.Write(ctx, func(tx *store.Tx) error {
		stored, err := deployments.Maybe(tx, onlyDeployment)
		if stored != nil {
			s.secret, s.authority = stored.Secret, stored.Authority
		} else if err == nil {
			return s.initialise(tx)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("load the deployment's identity: %w", err)
	}
	return s, nil
}

func (s *Service) initialise(tx *store.Tx) (err error) {
	s.secret = make([]byte, 32)
	_, _ = rand.Read(s.secret) // never fails
	if s.authority, err = newAuthority(); err != nil {
		return err
	}
	if err := deployments.Put(tx, &deployment{Secret: s.secret, Authority: s.authority}); err != nil {
		return err
	}
	return s.resetAdmin(tx)
}

// read runs a function that returns a value on a snapshot.
func read[T any](ctx context.Context, s *Service, get func(store.AnyTx) (T, error)) (value T, err error) {
	err = s.store.Read(ctx, func(tx *store.Tx) (err error) {
		value, err = get(tx)
		return err
	})
	return value, err
}

// BusSecret is what the bus derives its keys from.
func (s *Service) BusSecret() []byte { return s.sign("bus", "") }

// IssueCertificates has the deployment's own CA sign a new key for these host names and addresses.
func (s *Service) IssueCertificates(names []string) (Certificates, error) {
	certificates, err := s.authority.issue(names)
	if err != nil {
		return Certificates{}, fmt.Errorf("issue a certificate for %s: %w", names, err)
	}
	return certificates, nil
}

func (s *Service) sign(purpose, text string) []byte {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte(purpose + "\x00" + text))
	return mac.Sum(nil)
}

var tokenEncoding = base64.RawURLEncoding.Strict()

// seal makes claims into text that any of the deployment's servers can check without
// having stored it. The purpose keeps one kind of token from passing for another.
func (s *Service) seal(purpose string, claims any) (string, error) {
	body, err := json.Marshal(claims)
	text := tokenEncoding.EncodeToString(body)
	return text + "." + tokenEncoding.EncodeToString(s.sign(purpose, text)), err
}

func (s *Service) unseal(purpose, sealed string, claims any) bool {
	text, signature, _ := strings.Cut(sealed, ".")
	if !hmac.Equal([]byte(signature), []byte(tokenEncoding.EncodeToString(s.sign(purpose, text)))) {
		return false
	}
	body, err := tokenEncoding.DecodeString(text)
	return err == nil && json.Unmarshal(body, claims) == nil
}
