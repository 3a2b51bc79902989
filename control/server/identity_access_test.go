package server

import "testing"

// The networking and load balancing routes have their table in control/api.
func TestEveryIdentityRouteAsEveryCaller(t *testing.T) {
	c := newCloud(t, Config{})
	owner, stranger := c.tenant("alice", "alpha", "member"), c.tenant("bob", "beta", "member")
	c.make("carol", "v3/users", `'name':'carol','password':'secret'`)
	c.expect(204, "PUT v3/projects/$alpha/users/$carol/roles/reader", "")
	callers := [...]struct{ name, token string }{
		{"no one", ""}, {"a reader", c.logIn(201, "carol", "secret", "alpha")}, {"another project's member", stranger}, {"the owner", owner},
	}

	type statuses [len(callers)]int
	anyUser, self, admins := statuses{401, 200, 200, 200}, statuses{401, 403, 403, 200}, statuses{401, 403, 403, 403}
	const grants = " v3/projects/$alpha/users/$alice/roles"
	const credentials = " v3/users/$alice/application_credentials"
	c.ids["credential"] = c.expectAs(owner, 201, "POST"+credentials, `{'application_credential':{'name':'old'}}`).get("application_credential.id")
	for _, route := range []struct {
		request, body string
		want          statuses
	}{
		{"GET v3/", "", statuses{200, 200, 200, 200}},
		{"POST v3/auth/tokens", `{'auth':{'identity':{'methods':['password'],'password':{'user':{'id':'$alice','password':'wrong'}}}}}`, statuses{401, 401, 401, 401}},
		{"POST v3/users/$alice/password", `{'user':{'original_password':'wrong','password':'new'}}`, statuses{401, 401, 401, 401}},
		{"GET v3/auth/catalog", "", anyUser},
		{"GET v3/auth/projects", "", anyUser},
		{"GET v3/domains", "", anyUser},
		{"GET v3/domains/default", "", anyUser},
		{"GET v3/roles", "", anyUser},
		{"GET v3/roles/member", "", anyUser},
		{"GET v3/projects", "", anyUser},
		{"POST v3/projects", `{'project':{'name':'new'}}`, admins},
		{"GET v3/projects/$alpha", "", anyUser},
		{"PATCH v3/projects/$alpha", `{'project':{'name':'new'}}`, admins},
		{"DELETE v3/projects/$alpha", "", admins},
		{"GET v3/users", "", admins},
		{"POST v3/users", `{'user':{'name':'new'}}`, admins},
		{"GET v3/users/$alice", "", self},
		{"PATCH v3/users/$alice", `{'user':{'name':'new'}}`, admins},
		{"DELETE v3/users/$alice", "", admins},
		{"GET v3/users/$alice/projects", "", self},
		{"GET" + credentials, "", self},
		{"POST" + credentials, `{'application_credential':{'name':'new'}}`, statuses{401, 403, 403, 201}},
		{"GET" + credentials + "/$credential", "", self},
		{"DELETE" + credentials + "/$credential", "", statuses{401, 403, 403, 204}},
		{"GET" + grants, "", admins},
		{"GET" + grants + "/member", "", admins},
		{"PUT" + grants + "/admin", "", admins},
		{"DELETE" + grants + "/member", "", admins},
		{"GET v3/role_assignments", "", admins},
		{"GET v3/auth/tokens", "", self},
		{"DELETE v3/auth/tokens", "", statuses{401, 403, 403, 204}}, // last: it ends the owner's token
	} {
		for i, caller := range callers {
			got := must(c.send(caller.token, route.request, route.body, "X-Subject-Token", owner))
			if got.status != route.want[i] {
				t.Errorf("%s as %s: got %d, want %d: %s", route.request, caller.name, got.status, route.want[i], got.text)
			}
		}
	}
}
