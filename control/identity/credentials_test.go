package identity

import (
	"bytes"
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

type madeCredential struct{ ID, Secret string }

func credentialBody(attributes string) string {
	return `{'application_credential':{` + attributes + `}}`
}

func (f *fixture) makeCredential(token, user, attributes string) madeCredential {
	f.Helper()
	body := strings.NewReader(strings.ReplaceAll(credentialBody(attributes), "'", `"`))
	r := httptest.NewRequestWithContext(f.Context(), "POST", Prefix+"/v3/users/"+user+"/application_credentials", body)
	r.Header.Set("X-Auth-Token", token)
	w := httptest.NewRecorder()
	if f.Handler().ServeHTTP(w, r); w.Code != 201 {
		f.Fatalf("create a credential with %s: got %d %s", attributes, w.Code, w.Body)
	}
	var reply map[string]madeCredential
	f.check(json.Unmarshal(w.Body.Bytes(), &reply))
	return reply["application_credential"]
}

func (f *fixture) tryCredential(status int, proof, project string) string {
	f.Helper()
	return f.requestToken(status, `{'methods':['application_credential'],'application_credential':{`+proof+`}}`, project)
}

func (f *fixture) use(status int, credential madeCredential) string {
	f.Helper()
	return f.tryCredential(status, `'id':'`+credential.ID+`','secret':'`+credential.Secret+`'`, "")
}

func TestACredentialLogsInByIDOrByName(t *testing.T) {
	f := newFixture(t)
	alice := f.token("alice", "alpha")
	generated, chosen := f.makeCredential(alice, "alice", `'name':'a'`), f.makeCredential(alice, "alice", `'name':'b','secret':'mine'`)
	f.equal("by id", f.holder(f.use(201, generated)), alphaMember)
	f.equal("by a chosen secret", f.holder(f.use(201, madeCredential{chosen.ID, "mine"})), alphaMember)
	for _, user := range []string{`'id':'alice'`, `'name':'alice','domain':{'name':'Default'}`} {
		f.equal("by name", f.holder(f.tryCredential(201, `'name':'a','user':{`+user+`},'secret':'`+generated.Secret+`'`, "alpha")), alphaMember)
	}
	f.tryCredential(401, `'name':'b','user':{'id':'root'},'secret':'mine'`, "")
	f.tryCredential(401, `'name':'b','user':{'id':'nobody'},'secret':''`, "")
	f.tryCredential(400, `'name':'b','secret':'mine'`, "")
	f.use(401, madeCredential{generated.ID, ""})
	f.use(401, madeCredential{"unknown", ""})

	var backup bytes.Buffer
	f.check(f.store.Backup(t.Context(), &backup))
	for _, stored := range must(read(t.Context(), f.Service, appCredentials.All)) {
		f.equal("the hash of "+stored.Name+" is slow", isPasswordHash(stored.SecretHash), map[string]string{"a": "false", "b": "true"}[stored.Name])
		f.equal("it holds the secret", strings.Contains(string(must(json.Marshal(stored))), generated.Secret), "false")
	}
	f.expect(204, alice, "DELETE users/alice/application_credentials/"+generated.ID, "")
	f.use(401, generated)
	f.check(f.store.Restore(t.Context(), &backup, true))
	f.equal("from a backup", f.holder(f.use(201, generated)), alphaMember)
}

func TestOnlyAChosenSecretIsLockedOut(t *testing.T) {
	f := newFixture(t)
	alice := f.token("alice", "alpha")
	generated, chosen := f.makeCredential(alice, "alice", `'name':'a'`), f.makeCredential(alice, "alice", `'name':'b','secret':'mine'`)
	for range mostFailedLogins {
		f.use(401, madeCredential{generated.ID, "wrong"})
		f.use(401, madeCredential{chosen.ID, "wrong"})
	}
	f.use(201, generated)
	f.use(429, chosen)
}

func TestABadCredentialIsRefused(t *testing.T) {
	f := newFixture(t)
	alice := f.token("alice", "alpha")
	f.makeCredential(alice, "alice", `'name':'taken','roles':[],'access_rules':[],'expires_at':null,'secret':null`)
	const create = "POST users/alice/application_credentials"
	for attributes, status := range map[string]int{
		``: 400, `'name':'taken'`: 409, `'name':'x','roles':[{'name':'admin'}]`: 400, `'name':'x','roles':[{'id':'other'}]`: 400,
		`'name':'x','expires_at':'2001-01-01T00:00:00'`: 400, `'name':'x','expires_at':'soon'`: 400, `'name':'x','project_id':'beta'`: 400,
		`'name':'x','access_rules':[{'service':'network','method':'GET','path':'/v2.0/ports'}]`: 400,
	} {
		f.expect(status, alice, create, credentialBody(attributes))
	}
	f.expect(400, f.token("alice", ""), create, credentialBody(`'name':'x'`))
	f.expect(403, f.token("root", "beta"), create, credentialBody(`'name':'x'`))
}

func TestACredentialHasOnlyItsOwnRolesAndProject(t *testing.T) {
	f := newFixture(t)
	root := f.token("root", "beta")
	f.expect(204, root, "PUT projects/alpha/users/root/roles/admin", "")
	credential := f.makeCredential(root, "root", `'name':'a','roles':[{'name':'member'}],'unrestricted':true`)
	member := f.use(201, credential)
	f.equal("an admin's credential", f.holder(member), "beta[member reader]")
	f.equal("a token made from its token", f.holder(f.rescope(201, member, "")), "beta[member reader]")
	f.equal("a credential made by it", f.holder(f.use(201, f.makeCredential(member, "root", `'name':'b'`))), "beta[member reader]")
	f.expect(403, member, "GET users", "")
	f.expect(400, member, "POST users/root/application_credentials", credentialBody(`'name':'c','roles':[{'name':'admin'}]`))
	f.rescope(401, member, "alpha")
	f.tryCredential(401, `'id':'`+credential.ID+`','secret':'`+credential.Secret+`'`, "alpha")
	f.equal("an earlier release takes its token", f.unseal(userTokenPurpose, member, &claims{}), "false")
}

func TestARestrictedCredentialCannotRenewItself(t *testing.T) {
	f := newFixture(t)
	credential := f.makeCredential(f.token("root", "beta"), "root", `'name':'a'`)
	token := f.use(201, credential)
	f.expect(200, token, "GET users/root/application_credentials/"+credential.ID, "")
	f.expect(404, token, "GET users/alice/application_credentials/"+credential.ID, "")
	f.expect(403, token, "POST users/root/application_credentials", credentialBody(`'name':'b'`))
	f.expect(403, token, "DELETE users/root/application_credentials/"+credential.ID, "")
	f.expect(403, token, "PATCH users/root", `{'user':{'password':'new'}}`)
	f.expect(403, token, "POST users/root/password", `{'user':{'original_password':'secret','password':'new'}}`)
	f.rescope(403, token, "beta")
}

func TestACredentialsTokensEndWithIt(t *testing.T) {
	for _, change := range []struct {
		status              int
		request, body, left string
	}{
		{204, "DELETE users/alice/application_credentials/ID", "", "0"},
		{204, "DELETE users/alice", "", "0"},
		{204, "DELETE projects/alpha", "", "0"},
		{204, "DELETE projects/alpha/users/alice/roles/member", "", "0"},
		{200, "PATCH users/alice", `{'user':{'enabled':false}}`, "1"},
		{200, "PATCH projects/alpha", `{'project':{'enabled':false}}`, "1"},
	} {
		f := newFixture(t)
		root, credential := f.token("root", "beta"), f.makeCredential(f.token("alice", "alpha"), "alice", `'name':'a'`)
		f.expect(204, root, "PUT projects/alpha/users/alice/roles/reader", "")
		token := f.use(201, credential)
		f.expect(change.status, root, strings.ReplaceAll(change.request, "ID", credential.ID), change.body)
		f.equal("after "+change.request, f.holder(token), "nobody")
		f.use(401, credential)
		f.equal("credentials after "+change.request, len(must(read(t.Context(), f.Service, appCredentials.All))), change.left)
	}
}

func TestNoTokenOutlivesItsCredential(t *testing.T) {
	f := newFixture(t)
	end := f.now.Add(time.Minute).In(time.FixedZone("", 3600)).Format(time.RFC3339)
	credential := f.makeCredential(f.token("alice", "alpha"), "alice", `'name':'a','expires_at':'`+end+`'`)
	token := f.use(201, credential)
	f.now = f.now.Add(time.Minute - time.Second)
	f.equal("in its last second", f.holder(token), alphaMember)
	f.now = f.now.Add(time.Second)
	f.equal("after it", f.holder(token), "nobody")
	f.use(401, credential)
}
