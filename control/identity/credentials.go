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
	"slices"
	"time"

	"neutrino/control/store"
)

const methodCredential = "application_credential"

var (
	errBadCredential = refuse(http.StatusUnauthorized,
		"The application credential does not exist, its secret is wrong, or its user is disabled: check it with openstack application credential show.")
	errRestricted = refuse(http.StatusForbidden,
		"A restricted application credential may not do this: log in with a password, or with an unrestricted credential.")
)

// appCredential is an application credential: a login of its own for some of a user's roles in one project.
type appCredential struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	Description  string    `json:"description,omitempty"`
	UserID       string    `json:"user_id"`
	ProjectID    string    `json:"project_id"`
	Roles        []string  `json:"roles"`
	ExpiresAt    time.Time `json:"expires_at,omitzero"`
	Unrestricted bool      `json:"unrestricted,omitempty"`
	SecretHash   string    `json:"secret_hash"`
}

const keyUser = "user_id"

var appCredentials = store.Table[appCredential]{
	Kind: "application_credential",
	ID:   func(a *appCredential) string { return a.ID },
	Keys: func(a *appCredential) []store.Key {
		return []store.Key{store.By(keyUser, a.UserID), store.By(keyName, a.UserID+"/"+a.Name)}
	},
}

// generateSecret makes one that is too long to guess, and so needs no slow hash.
func generateSecret() (secret, hash string) {
	secret = rand.Text() + rand.Text()
	return secret, fastHash(secret)
}

func fastHash(secret string) string { return fmt.Sprintf("$sha256$%x", sha256.Sum256([]byte(secret))) }

// dropLapsedCredentials deletes those that have a role which their user has lost, so that granting it again revives none.
func dropLapsedCredentials(tx *store.Tx, u *user) error {
	return appCredentials.Each(tx, keyUser, u.ID, func(a *appCredential) error {
		if a.isWithin(u.rolesIn(a.ProjectID)) {
			return nil
		}
		return appCredentials.Delete(tx, a.ID)
	})
}

func (a *appCredential) isWithin(roles []string) bool {
	return !slices.ContainsFunc(a.Roles, func(role string) bool { return !slices.Contains(roles, role) })
}

// credentialProof names a credential by its id, or by its name and its user.
type credentialProof struct {
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	User   reference `json:"user"`
	Secret string    `json:"secret"`
}

// find leaves out what does not exist.
func (p credentialProof) find(tx store.AnyTx) (found session, err error) {
	if p.ID != "" {
		found.credential, err = appCredentials.Maybe(tx, p.ID)
	} else if found.user, err = resolve(tx, users, p.User); found.user != nil {
		found.credential, err = appCredentials.First(tx, keyName, found.user.ID+"/"+p.Name)
	}
	if found.credential == nil {
		return session{}, err
	}
	var projectErr error
	found.user, err = users.Maybe(tx, found.credential.UserID)
	found.project, projectErr = projects.Maybe(tx, found.credential.ProjectID)
	return found, errors.Join(err, projectErr)
}

// logInByCredential returns a session in the credential's project. It writes nothing.
func (s *Service) logInByCredential(ctx context.Context, proof credentialProof, source string) (session, error) {
	if proof.ID == "" && (proof.Name == "" || proof.User.ID+proof.User.Name == "") {
		return session{}, refuse(http.StatusBadRequest, "An application credential needs its id, or its name and its user.")
	}
	found, err := read(ctx, s, proof.find)
	if err != nil {
		return session{}, err
	}
	if found.user == nil || !found.user.Enabled {
		found.credential = &appCredential{}
	}
	credential, now := found.credential, s.Now()
	if err := s.checkSecret(ctx, proof, credential, source); err != nil {
		return session{}, err
	}
	end := now.Add(s.TokenLifetime)
	if !credential.ExpiresAt.IsZero() && credential.ExpiresAt.Before(end) {
		end = credential.ExpiresAt
	}
	if end.Unix() <= now.Unix() {
		return session{}, refuse(http.StatusUnauthorized, "Application credential %s expired at %s: create another.", credential.ID, end.Format(time.RFC3339))
	}
	found.claims = claims{
		AuditID: rand.Text(), UserID: credential.UserID, Generation: found.user.Generation, ProjectID: credential.ProjectID,
		CredentialID: credential.ID, Methods: []string{methodCredential}, IssuedAt: now.Unix(), ExpiresAt: end.Unix(),
	}
	if !found.stillGood() {
		return session{}, errNoRole
	}
	return found, nil
}

// checkSecret treats a chosen secret as a password. The right generated one waits for no other login, and is never locked out.
func (s *Service) checkSecret(ctx context.Context, proof credentialProof, credential *appCredential, source string) error {
	if subtle.ConstantTimeCompare([]byte(credential.SecretHash), []byte(fastHash(proof.Secret))) == 1 {
		return nil
	} else if proof.ID != "" && !isPasswordHash(credential.SecretHash) {
		return errBadCredential // Unlike a name, an id cannot be guessed, so the time that this takes gives nothing away.
	}
	who := cmp.Or(credential.ID, proof.User.ID+proof.User.Name+"/"+proof.Name)
	err := s.logins.check(ctx, s.Now(), who, source, credential.SecretHash, proof.Secret)
	if errors.Is(err, errBadLogin) {
		return errBadCredential
	}
	return err
}
