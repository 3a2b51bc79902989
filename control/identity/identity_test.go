package identity

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/argon2"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// fixture is a service on a real store, with a clock that only the test moves. It has the
// projects alpha and beta, and the users root (an admin of beta) and alice (a member of alpha).
// Their ids are their names, and their password is "secret".
type fixture struct {
	*testing.T
	*Service
	now time.Time
	// from is the address that requests come from.
	from string
}

func newFixture(t *testing.T) *fixture {
	database := must(store.Open(t.Context(), filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { _ = database.Close() })
	f := &fixture{T: t, now: time.Now(), from: "192.0.2.1"}
	f.Service = must(Open(t.Context(), database, Options{Now: func() time.Time { return f.now }, Log: slog.New(slog.DiscardHandler)}))
	enabled := func(name string) account { return account{ID: name, Name: name, Enabled: true} }
	f.check(database.Write(t.Context(), func(tx *store.Tx) error {
		return errors.Join(
			projects.Put(tx, &project{account: enabled("alpha")}),
			projects.Put(tx, &project{account: enabled("beta")}),
			users.Put(tx, &user{account: enabled("root"), PasswordHash: cheapHash("secret"), Roles: map[string][]string{"beta": {engine.RoleAdmin}}}),
			users.Put(tx, &user{account: enabled("alice"), PasswordHash: cheapHash("secret"), Roles: map[string][]string{"alpha": {engine.RoleMember}}}))
	}))
	return f
}

// cheapHash keeps logins fast. A hash carries its own cost.
func cheapHash(password string) string {
	encode, salt := base64.RawStdEncoding.EncodeToString, []byte("some salt")
	return "$argon2id$v=19$m=8,t=1,p=1$" + encode(salt) + "$" + encode(argon2.IDKey([]byte(password), salt, 1, 8, 1, hashBytes))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(what string, got any, want string) {
	f.Helper()
	if fmt.Sprint(got) != want {
		f.Errorf("%s: got %v, want %s", what, got, want)
	}
}

// expect sends a request such as "GET users", whose token is also its subject, and returns
// the token in the reply. The body has ' for ".
func (f *fixture) expect(status int, token, request, body string) string {
	f.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(f.Context(), method, Prefix+"/v3/"+path, strings.NewReader(strings.ReplaceAll(body, "'", `"`)))
	r.RemoteAddr = f.from + ":1234"
	r.Header.Set("X-Auth-Token", token)
	r.Header.Set(subjectHeader, token)
	w := httptest.NewRecorder()
	if f.Handler().ServeHTTP(w, r); w.Code != status {
		f.Fatalf("%s %s: got %d %s, want %d", request, body, w.Code, w.Body, status)
	}
	return w.Header().Get(subjectHeader)
}

func (f *fixture) requestToken(status int, identity, project string) string {
	f.Helper()
	scope := "null"
	if project != "" {
		scope = `{'project':{'id':'` + project + `'}}`
	}
	return f.expect(status, "", "POST auth/tokens", `{'auth':{'identity':`+identity+`,'scope':`+scope+`}}`)
}

func (f *fixture) tryPassword(status int, user, password, project string) string {
	f.Helper()
	return f.requestToken(status, `{'methods':['password'],'password':{'user':{'name':'`+user+`','password':'`+password+`'}}}`, project)
}

func (f *fixture) token(user, project string) string {
	f.Helper()
	return f.tryPassword(http.StatusCreated, user, "secret", project)
}

func (f *fixture) rescope(status int, token, project string) string {
	f.Helper()
	return f.requestToken(status, `{'methods':['token'],'token':{'id':'`+token+`'}}`, project)
}

// holder is who the networking API would take a token for.
func (f *fixture) holder(token string) string {
	caller, err := f.Authenticate(f.Context(), token)
	if errors.Is(err, ErrUnauthenticated) {
		return "nobody"
	}
	f.check(err)
	return fmt.Sprint(caller.ProjectID, caller.Roles)
}

const alphaMember = "alpha[member reader]"

func TestATokenMadeFromAnotherExpiresWithIt(t *testing.T) {
	f := newFixture(t)
	unscoped := f.token("alice", "")
	f.equal("an unscoped token", f.holder(unscoped), "nobody")
	f.now = f.now.Add(DefaultTokenLifetime - time.Second)
	scoped := f.rescope(201, unscoped, "alpha")
	f.equal("in its last second", f.holder(scoped), alphaMember)
	f.now = f.now.Add(time.Second)
	f.equal("after it", f.holder(scoped), "nobody")
	f.rescope(401, unscoped, "alpha")
}

func TestAnAlteredTokenIsRefused(t *testing.T) {
	f := newFixture(t)
	token := f.token("alice", "alpha")
	f.equal("the token itself", f.holder(token), alphaMember)
	for i := range token {
		altered := []byte(token)
		altered[i] ^= 1
		f.equal(fmt.Sprint("with byte ", i, " changed"), f.holder(string(altered)), "nobody")
		f.equal(fmt.Sprint("cut at byte ", i), f.holder(token[:i]), "nobody")
	}
	var c claims
	f.equal("unsealed", f.unseal(userTokenPurpose, token, &c), "true")
	f.equal("sealed for another purpose", f.holder(must(f.seal(joinTokenPurpose, c))), "nobody")
	f.equal("sealed by another deployment", f.holder(must(newFixture(t).seal(userTokenPurpose, c))), "nobody")
	c.UserID, c.ProjectID = "root", "beta"
	_, signature, _ := strings.Cut(token, ".")
	f.equal("with an admin's claims", f.holder(tokenEncoding.EncodeToString(must(json.Marshal(c)))+"."+signature), "nobody")
}

func TestARevocationCoversOneLoginOnEveryServer(t *testing.T) {
	f := newFixture(t)
	parent, otherLogin := f.token("alice", "alpha"), f.token("alice", "alpha")
	f.expect(204, f.rescope(201, parent, "alpha"), "DELETE auth/tokens", "")
	f.Service = must(Open(t.Context(), f.store, f.Options))
	f.equal("the token that the revoked one was made from", f.holder(parent), "nobody")
	f.equal("another login", f.holder(otherLogin), alphaMember)

	// Each revocation forgets those that expired more than an hour ago.
	for _, step := range []struct {
		wait time.Duration
		kept string
	}{{DefaultTokenLifetime + time.Minute, "2"}, {time.Hour, "2"}, {3 * time.Hour, "1"}} {
		f.now = f.now.Add(step.wait)
		f.expect(204, f.token("alice", "alpha"), "DELETE auth/tokens", "")
		f.equal("revocations kept", len(must(read(t.Context(), f.Service, revokedTokens.All))), step.kept)
	}
}

func TestEnablingAUserAgainRevivesNoToken(t *testing.T) {
	f := newFixture(t)
	root, old := f.token("root", "beta"), f.token("alice", "alpha")
	f.expect(200, root, "PATCH users/alice", `{'user':{'email':'alice@example.org'}}`)
	f.equal("after a harmless change", f.holder(old), alphaMember)
	f.expect(200, root, "PATCH users/alice", `{'user':{'enabled':false}}`)
	f.tryPassword(401, "alice", "secret", "alpha")
	f.expect(200, root, "PATCH users/alice", `{'user':{'enabled':true}}`)
	f.equal("the old token", f.holder(old), "nobody")
	f.equal("a new one", f.holder(f.token("alice", "alpha")), alphaMember)
}

func TestRolesAreReadAtEachUseAndOnlyInTheTokensProject(t *testing.T) {
	f := newFixture(t)
	root, alice := f.token("root", "beta"), f.token("alice", "alpha")
	f.rescope(401, alice, "beta")
	f.expect(403, alice, "PUT projects/alpha/users/alice/roles/admin", "")
	for _, step := range []struct{ request, want string }{
		{"PUT projects/beta/users/alice/roles/admin", alphaMember},
		{"PUT projects/alpha/users/alice/roles/admin", "alpha[admin member reader]"},
		{"PUT projects/alpha/users/alice/roles/reader", "alpha[admin member reader]"},
		{"DELETE projects/alpha/users/alice/roles/admin", alphaMember},
		{"DELETE projects/alpha/users/alice/roles/member", "alpha[reader]"},
		{"DELETE projects/alpha/users/alice/roles/reader", "nobody"},
	} {
		f.expect(204, root, step.request, "")
		f.equal("after "+step.request, f.holder(alice), step.want)
	}
	f.expect(403, f.token("root", ""), "GET users", "")
}

func TestDeletingAProjectTakesItFromItsUsers(t *testing.T) {
	f := newFixture(t)
	root := f.token("root", "beta")
	f.expect(200, root, "PATCH users/alice", `{'user':{'default_project_id':'alpha'}}`)
	f.equal("a login that names no project", f.holder(f.token("alice", "")), alphaMember)
	f.expect(204, root, "DELETE projects/alpha", "")
	alice := must(read(t.Context(), f.Service, func(tx store.AnyTx) (*user, error) { return users.Get(tx, "alice") }))
	f.equal("roles and default project", fmt.Sprintf("%v %q", alice.Roles, alice.DefaultProjectID), `map[] ""`)
}
