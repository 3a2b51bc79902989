package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// ErrUnauthenticated means that a token is missing, forged, expired or revoked.
var ErrUnauthenticated = refuse(http.StatusUnauthorized, "The token is missing, expired or revoked: log in again.")

var (
	errBadLogin = refuse(http.StatusUnauthorized, "The user name or the password is wrong, or the user is disabled.")
	errNoRole   = refuse(http.StatusUnauthorized,
		"The project does not exist, is disabled, or gives the user no role: ask an admin for openstack role add.")
	errOwnProject = refuse(http.StatusUnauthorized, "An application credential works only in its own project: ask for no scope.")
)

// A credential's token has a purpose of its own, or a server of an earlier release would give it all of its user's roles.
const (
	userTokenPurpose       = "user token"
	credentialTokenPurpose = "application credential token"
)

type claims struct {
	// AuditID is shared by a token and those made from it, which are revoked together.
	AuditID    string   `json:"a"`
	UserID     string   `json:"u"`
	Generation int      `json:"g"`
	ProjectID  string   `json:"p,omitempty"`
	Methods    []string `json:"m"`
	IssuedAt   int64    `json:"i"`
	ExpiresAt  int64    `json:"e"`
	// CredentialID is the application credential that the login was by, if any.
	CredentialID string `json:"c,omitempty"`
}

func (c claims) purpose() string {
	if c.CredentialID != "" {
		return credentialTokenPurpose
	}
	return userTokenPurpose
}

var revokedTokens = store.Table[claims]{Kind: "revoked_token", ID: func(c *claims) string { return c.AuditID }}

// session is a valid token with what it names. project is nil for an unscoped one.
type session struct {
	claims
	user       *user
	project    *project
	credential *appCredential
}

func (s session) isRestricted() bool { return s.credential != nil && !s.credential.Unrestricted }

func (s session) caller() engine.Caller {
	if s.credential != nil {
		return engine.Caller{ProjectID: s.ProjectID, Roles: withIncluded(s.credential.Roles)}
	}
	return engine.Caller{ProjectID: s.ProjectID, Roles: s.user.rolesIn(s.ProjectID)}
}

// Authenticate checks a token that is scoped to a project. Its error is
// ErrUnauthenticated unless the database failed. Roles are looked up at each use, so
// taking one away takes effect at once.
func (s *Service) Authenticate(ctx context.Context, token string) (engine.Caller, error) {
	found, err := s.resume(ctx, token)
	if err != nil || found.project == nil {
		return engine.Caller{}, cmp.Or(err, ErrUnauthenticated)
	}
	return found.caller(), nil
}

func (s *Service) resume(ctx context.Context, token string) (found session, err error) {
	sealed := s.unseal(userTokenPurpose, token, &found.claims) || s.unseal(credentialTokenPurpose, token, &found.claims)
	if !sealed || s.Now().Unix() >= found.ExpiresAt {
		return found, ErrUnauthenticated
	}
	err = s.store.Read(ctx, func(tx *store.Tx) (err error) {
		if revoked, err := revokedTokens.Maybe(tx, found.AuditID); revoked != nil || err != nil {
			return cmp.Or(err, ErrUnauthenticated)
		}
		if found.user, err = users.Get(tx, found.UserID); err == nil && found.ProjectID != "" {
			found.project, err = projects.Get(tx, found.ProjectID)
		}
		if err == nil && found.CredentialID != "" {
			found.credential, err = appCredentials.Get(tx, found.CredentialID)
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) || err == nil && !found.stillGood() {
		return found, ErrUnauthenticated
	}
	return found, err
}

func (s session) stillGood() bool {
	if s.credential != nil && !s.credential.isWithin(s.user.rolesIn(s.ProjectID)) {
		return false
	}
	return s.user.Enabled && s.user.Generation == s.Generation && (s.project == nil || s.user.mayEnter(s.project))
}

func (u *user) mayEnter(p *project) bool { return p != nil && p.Enabled && len(u.rolesIn(p.ID)) > 0 }

// reference names a user, project or domain.
type reference struct {
	ID     string     `json:"id"`
	Name   string     `json:"name"`
	Domain *reference `json:"domain"`
}

// resolve returns nil if there is no such record.
func resolve[T any](tx store.AnyTx, table store.Table[T], r reference) (*T, error) {
	if r.ID != "" {
		return table.Maybe(tx, r.ID)
	}
	if d := r.Domain; d != nil && d.ID != domainID && !strings.EqualFold(d.Name, domainName) {
		return nil, nil
	}
	return byName(tx, table, r.Name)
}

func (s *Service) logIn(ctx context.Context, who reference, password, source string) (session, error) {
	found, err := read(ctx, s, func(tx store.AnyTx) (*user, error) { return resolve(tx, users, who) })
	if err != nil {
		return session{}, err
	}
	name, hash := who.ID+strings.ToLower(who.Name), ""
	if found != nil && found.Enabled {
		name, hash = found.ID, found.PasswordHash
	}
	now := s.Now()
	if err := s.logins.check(ctx, now, name, source, hash, password); err != nil {
		return session{}, err
	}
	return session{user: found, claims: claims{
		AuditID: rand.Text(), UserID: found.ID, Generation: found.Generation, Methods: []string{"password"},
		IssuedAt: now.Unix(), ExpiresAt: now.Add(s.TokenLifetime).Unix(),
	}}, nil
}

// scope moves a session to the wanted project or, if that is nil, to the user's default one if any.
// That of an application credential stays where it is.
func (s *Service) scope(ctx context.Context, current *session, wanted *reference) error {
	return s.store.Read(ctx, func(tx *store.Tx) error {
		target := reference{ID: current.user.DefaultProjectID}
		if wanted != nil {
			target = *wanted
		}
		found, err := resolve(tx, projects, target)
		switch {
		case err != nil:
			return err
		case current.credential != nil:
			if wanted != nil && (found == nil || found.ID != current.ProjectID) {
				return errOwnProject
			}
		case current.user.mayEnter(found):
			current.project, current.ProjectID = found, found.ID
		case wanted != nil:
			return errNoRole
		}
		return nil
	})
}

func (s *Service) revoke(ctx context.Context, token claims) error {
	return s.store.Write(ctx, func(tx *store.Tx) error {
		// It looks at a sample, since any user can make the list long. The ids are random.
		const sample = 32
		first, firstErr := revokedTokens.List(tx, store.Query{Limit: sample})
		next, err := revokedTokens.List(tx, store.Query{After: token.AuditID, Limit: sample})
		if err := errors.Join(firstErr, err); err != nil {
			return err
		}
		for _, old := range append(first, next...) {
			if s.Now().After(time.Unix(old.ExpiresAt, 0).Add(time.Hour)) { // other servers' clocks may lag
				if err := revokedTokens.Delete(tx, old.AuditID); err != nil {
					return err
				}
			}
		}
		return revokedTokens.Put(tx, &token)
	})
}
