package server

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"neutrino/control/store"
)

func TestTokensSurviveARestartAndExpire(t *testing.T) {
	c := newCloud(t, Config{})
	clouds := must(os.ReadFile(c.settings.CloudsPath()))
	c.equal("mode of clouds.yaml", must(os.Stat(c.settings.CloudsPath())).Mode(), "-rw-------")
	c.check(c.Close())
	c.start()
	c.equal("clouds.yaml is unchanged", string(must(os.ReadFile(c.settings.CloudsPath()))) == string(clouds), "true")
	c.expect(200, "GET networks", "")
	c.expectAs("x"+c.token, 401, "GET networks", "")
	c.expectAs(must(c.Identity.JoinToken(t.Context(), time.Hour)), 401, "GET networks", "")
	c.elapsed.Add(int64(time.Hour))
	c.expect(401, "GET networks", "")
}

func TestSecretsAreStoredOnlyAsHashes(t *testing.T) {
	c := newCloud(t, Config{})
	const password = "correct-horse-battery"
	c.make("alice", "v3/users", `'name':'alice','password':'`+password+`'`)
	secrets := []string{password, c.token, c.credentialFor("h1").Secret}
	c.check(c.Close())
	stored := string(must(os.ReadFile(c.settings.DatabaseLocation())))
	c.equal("the file has the user and a hash", strings.Contains(stored, "alice") && strings.Contains(stored, "argon2id"), "true")
	for _, secret := range secrets {
		c.equal("the file has "+secret, strings.Contains(stored, secret), "false")
	}
}

func TestFailedLoginsAreLimited(t *testing.T) {
	c := newCloud(t, Config{})
	c.tenant("alice", "alpha", "member")
	for range 10 {
		c.logIn(401, "alice", "wrong", "alpha")
	}
	c.logIn(429, "ALICE", "secret", "alpha")
	c.logIn(201, "admin", must(c.Identity.AdminPassword(t.Context())), "admin")
	c.elapsed.Add(int64(5 * time.Minute))
	c.logIn(201, "alice", "secret", "alpha")
	c.logIn(401, "alice", "secret", "admin")
}

func TestAccessEndsAtOnce(t *testing.T) {
	c := newCloud(t, Config{})
	for name, end := range map[string]func(token string){
		"role":     func(string) { c.expect(204, "DELETE v3/projects/$role_p/users/$role/roles/member", "") },
		"disabled": func(string) { c.expect(200, "PATCH v3/users/$disabled", `{'user':{'enabled':false}}`) },
		"closed":   func(string) { c.expect(200, "PATCH v3/projects/$closed_p", `{'project':{'enabled':false}}`) },
		"deleted":  func(string) { c.expect(204, "DELETE v3/projects/$deleted_p", "") },
		"password": func(string) {
			c.expectAs("", 204, "POST v3/users/$password/password", `{'user':{'original_password':'secret','password':'new'}}`)
		},
		"revoked": func(token string) {
			c.equal("revoking", must(c.send(token, "DELETE v3/auth/tokens", "", "X-Subject-Token", token)).status, "204")
		},
	} {
		token := c.tenant(name, name+"_p", "member")
		derived := c.expectAs("", 201, "POST v3/auth/tokens",
			`{'auth':{'identity':{'methods':['token'],'token':{'id':'`+token+`'}},'scope':{'project':{'id':'$`+name+`_p'}}}}`,
			"token.roles.*.name", "[member reader]").header.Get("X-Subject-Token")
		c.expectAs(derived, 200, "GET networks", "")
		end(token)
		c.expectAs(token, 401, "GET networks", "")
		c.expectAs(derived, 401, "GET networks", "")
	}
}

func TestAccountsAreScopedAndChecked(t *testing.T) {
	c := newCloud(t, Config{})
	alice, reader := c.tenant("alice", "alpha", "member"), c.tenant("bob", "beta", "reader")
	c.expectAs(alice, 200, "GET v3/auth/projects", "", "projects.*.name", "[alpha]")
	c.expectAs(alice, 200, "GET v3/projects/$alpha", "", "project.name", "alpha")
	if shown := c.expectAs(alice, 200, "GET v3/projects/$beta", "", "project.name", "$beta").text; strings.Contains(shown, "beta") || strings.Contains(shown, "description") {
		t.Errorf("a stranger learns more of a project than its id: %s", shown)
	}
	c.expectAs(alice, 404, "GET v3/projects/beta", "")
	c.expectAs(alice, 201, "POST networks", `{'network':{}}`, "network.project_id", "$alpha")
	c.expectAs(reader, 403, "POST networks", `{'network':{}}`)
	c.expect(200, "GET v3/role_assignments?user.id=$bob", "", "role_assignments.*.role.name", "[reader]")
	if shown := c.expect(200, "GET v3/users", "").text; strings.Contains(shown, "argon2") {
		t.Errorf("users are shown with their hashes: %s", shown)
	}
	c.expect(409, "POST v3/projects", `{'project':{'name':'ALPHA'}}`)
	for _, body := range []string{``, `[]`, `{'user':{}}`, `{'user':{'name':7}}`, `{'user':{'name':'a','shoe_size':9}}`, `{'user':{'name':'a','domain_id':'other'}}`} {
		c.expect(400, "POST v3/users", body)
	}
	c.expect(413, "POST v3/auth/tokens", strings.Repeat(" ", 65<<10))
}

func TestALostAdminIsReset(t *testing.T) {
	c := newCloud(t, Config{})
	old := must(c.Identity.AdminPassword(t.Context()))
	c.ids["admin"] = c.expect(200, "GET v3/users?name=admin", "").get("users.0.id")
	c.expect(204, "DELETE v3/users/$admin", "")
	c.check(c.Identity.ResetAdmin(t.Context()))
	c.logIn(401, "admin", old, "admin")
	c.expectAs(c.logIn(201, "admin", must(c.Identity.AdminPassword(t.Context())), "admin"), 200, "GET v3/users", "")
}

func TestCheckingARoleWaitsForNoWriter(t *testing.T) {
	c := newCloud(t, Config{})
	c.tenant("alice", "alpha", "member")
	c.check(c.Core.Store.Write(t.Context(), func(*store.Tx) error {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		for role, want := range map[string]string{"member": "204", "admin": "404"} {
			request := httptest.NewRequestWithContext(ctx, http.MethodHead, c.expand("/identity/v3/projects/$alpha/users/$alice/roles/")+role, nil)
			request.Header.Set("X-Auth-Token", c.token)
			response := httptest.NewRecorder()
			c.Identity.Handler().ServeHTTP(response, request)
			c.equal("checking "+role, response.Code, want)
		}
		return nil
	}))
}
