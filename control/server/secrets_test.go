package server

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/control/certs/certstest"
	"neutrino/control/rpc"
)

const (
	secrets    = "/key-manager/v1/secrets"
	containers = "/key-manager/v1/containers"
)

// keep creates a secret or a container. $name is its id, and $name_ref its URL.
func (c *cloud) keep(name, collection, attributes string) {
	c.Helper()
	ref := c.expect(201, "POST "+collection, "{"+attributes+"}").get(singular(collection) + "_ref")
	c.ids[name], c.ids[name+"_ref"] = path.Base(ref), ref
}

func payload(content []byte) string {
	return `'payload_content_type':'application/octet-stream','payload_content_encoding':'base64','payload':'` + base64.StdEncoding.EncodeToString(content) + `'`
}

func TestASecretsLife(t *testing.T) {
	c := newCloud(t, Config{})
	admin, reader, bob := c.token, c.tenant("carol", "alpha", "reader"), c.tenant("bob", "beta", "member")
	c.token = c.tenant("alice", "alpha", "member")
	const one = secrets + "/$s"
	c.keep("s", secrets, `'name':'s','expiration':'2999-01-02T03:04:05+01:00'`)
	c.expect(404, "GET "+one+"/payload", "")
	for _, status := range []int{204, 409} {
		c.equal("a payload", must(c.send(c.token, "PUT "+one, "AP8=", "Content-Type", "application/pkcs8", "Content-Encoding", "base64")).status, fmt.Sprint(status))
	}
	c.expectAs(reader, 200, "GET "+one, "", "secret_ref", c.URL()+one, "content_types.default", "application/pkcs8", "expiration", "2999-01-02T02:04:05")
	c.equal("the payload", []byte(c.expect(200, "GET "+one+"/payload", "").text), "[0 255]")
	c.equal("as text", must(c.send(c.token, "GET "+one+"/payload", "", "Accept", "text/plain")).status, "406")
	c.expectAs(reader, 403, "GET "+one+"/payload", "")
	c.expectAs(bob, 404, "GET "+one+"/payload", "", "title", "Not Found")
	c.expectAs(bob, 200, "GET "+secrets, "", "total", "0")

	c.expect(201, "PUT "+one+"/metadata", `{'metadata':{'a':'1','b':'2'}}`)
	c.expect(201, "POST "+one+"/metadata", `{'key':'c','value':'3'}`)
	c.expect(409, "POST "+one+"/metadata", `{'key':'c','value':'3'}`)
	c.expect(200, "PUT "+one+"/metadata/a", `{'key':'a','value':'4'}`)
	c.expect(204, "DELETE "+one+"/metadata/b", "")
	c.expect(200, "GET "+one+"/metadata", "", "metadata", "map[a:4 c:3]")
	c.expect(200, "GET "+one+"/acl", "", "read.project-access", "true")
	c.expect(400, "PUT "+one+"/acl", `{'read':{'users':['$bob']}}`)
	c.expect(400, "PATCH "+one+"/acl", `{'read':{'project-access':false}}`)

	for _, name := range []string{"t", "u"} {
		c.keep(name, secrets, `'name':'`+name+`','algorithm':'aes','payload':'hello','payload_content_type':'text/plain'`)
	}
	c.expect(200, "GET "+secrets+"?sort=name:desc&limit=1&offset=1", "", "secrets.*.name", "[t]", "total", "3",
		"next", c.URL()+secrets+"?limit=1&offset=2&sort=name%3Adesc")
	c.expect(200, "GET "+secrets+"?alg=aes&offset=7", "", "secrets", "[]", "total", "2", "next", "<absent>")
	c.expectAs(admin, 204, "PUT /key-manager/v1/project-quotas/$alpha", `{'project_quotas':{'secrets':3}}`)
	c.expect(200, "GET /key-manager/v1/quotas", "", "quotas", "map[containers:200 secrets:3]")
	c.expect(403, "POST "+secrets, `{}`)
	c.expect(204, "DELETE "+one, "")
	c.expect(404, "GET "+one, "")

	for body, status := range map[string]int{
		`'payload':'canary'`: 400, `'payload':['canary'],'payload_content_type':'text/plain'`: 400,
		`'payload':'canary!','payload_content_type':'application/octet-stream','payload_content_encoding':'base64'`: 400,
		`'payload':'canary','payload_content_type':'text/html','payload_content_encoding':'binary'`:                 400,
		`'expiration':'2001-01-01'`: 400, `'expiration':'soon'`: 400, `'project_id':'$beta'`: 400, payload(nil): 400, payload(make([]byte, 40000)): 413,
	} {
		if said := c.expect(status, "POST "+secrets, "{"+body+"}").text; strings.Contains(said, "canary") {
			t.Errorf("the refusal %s quotes the payload", said)
		}
	}
}

func TestContainers(t *testing.T) {
	c := newCloud(t, Config{})
	c.keep("s", secrets, ``)
	const entry = `{'name':'certificate','secret_ref':'$s_ref'}`
	c.keep("typed", containers, `'type':'certificate','secret_refs':[`+entry+`]`)
	c.keep("generic", containers, `'type':'generic'`)
	c.expect(201, "POST "+containers+"/$generic/secrets", entry)
	c.expect(200, "GET "+containers+"?type=generic", "", "containers.*.secret_refs.0.secret_ref", "[$s_ref]", "containers.0.consumers", "[]")
	c.expect(204, "DELETE "+containers+"/$generic/secrets", entry)
	c.expect(404, "DELETE "+containers+"/$generic/secrets", entry)
	c.expect(400, "DELETE "+containers+"/$typed/secrets", entry)
	for _, body := range []string{`'type':'certificate'`, `'type':'rsa','secret_refs':[` + entry + `]`, `'type':'generic','secret_refs':[` + entry + `,` + entry + `]`} {
		c.expect(400, "POST "+containers, "{"+body+"}")
	}
}

// secured adds the TERMINATED_HTTPS listener $https, with a certificate from the secret $site.
func (c *cloud) secured() *certstest.Issued {
	site := certstest.Issue(nil, "site")
	c.keep("site", secrets, payload(site.Bundle("")))
	c.make("https", listeners, `'loadbalancer_id':'$lb','protocol':'TERMINATED_HTTPS','protocol_port':443,'default_tls_container_ref':'$site_ref'`)
	return site
}

func loggingTo(t *testing.T, path string) *slog.Logger {
	file := must(os.Create(path))
	t.Cleanup(func() { _ = file.Close() })
	return slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestNothingOnDiskHoldsAPayloadInTheClear(t *testing.T) {
	dir := t.TempDir()
	c, _ := proxied(t, Config{StateDir: dir, Log: loggingTo(t, filepath.Join(dir, "log"))})
	site := c.secured()
	const canary = "a canary of some length"
	c.keep("text", secrets, `'name':'a name is not sealed','payload':'`+canary+`','payload_content_type':'text/plain'`)
	var backup bytes.Buffer
	c.check(Backup(t.Context(), c.settings, &backup))
	files := map[string][]byte{"backup": must(io.ReadAll(must(gzip.NewReader(&backup))))}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = must(os.ReadFile(filepath.Join(dir, entry.Name())))
	}
	named := 0
	for name, content := range files {
		if bytes.Contains(content, []byte("a name is not sealed")) {
			named++
		}
		for _, plain := range [][]byte{[]byte(canary), bytes.Split(site.KeyPEM(), []byte("\n"))[2], site.PEM()[:60]} {
			if encoded := base64.StdEncoding.AppendEncode(nil, plain[:21]); bytes.Contains(content, plain) || bytes.Contains(content, encoded) {
				t.Errorf("%s holds %q", name, plain)
			}
		}
		c.equal(name+" holds the key", bytes.Contains(content, bytes.TrimSpace(files["secrets.key"])), fmt.Sprint(name == "secrets.key"))
	}
	if named < 2 {
		t.Error("the search cannot read the database or the backup")
	}
}

func TestAServerWithoutTheKeyServesTheRest(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	c, _ := proxied(t, Config{Log: loggingTo(t, log)})
	c.secured()
	file := filepath.Join(c.settings.StateDir, "secrets.key")
	key := must(os.ReadFile(file))
	c.check(c.Close())
	c.check(os.Remove(file))
	c.start()
	c.equal("it says so", strings.Contains(string(must(os.ReadFile(log))), "copy the file from the server that made it"), "true")

	for _, state := range []string{"no key", "another key"} {
		for request, body := range map[string]string{
			"GET " + secrets + "/$site/payload": "", "POST " + secrets: "{" + payload([]byte("x")) + "}",
			"PUT " + pools + "/$pool": `{'pool':{'tls_enabled':true,'tls_container_ref':'$site_ref'}}`,
		} {
			c.equal(state+": "+request, strings.Contains(c.expect(503, request, body).text, "--secrets-key"), "true")
		}
		_, err := rpc.GetCertificates.Do(t.Context(), c.caller("h1"), rpc.ID{ID: c.ids["lb"]})
		c.fails(err, "--secrets-key")
		c.equal("the metric", c.hasMetric("secrets_key_up 0"), "true")
		c.expect(200, "GET "+secrets, "", "total", "1")
		c.set(listeners+"/$https", `'name':'renamed'`)
		c.check(os.WriteFile(file, base64.StdEncoding.AppendEncode(nil, make([]byte, 32)), 0o600))
	}
	c.check(os.WriteFile(file, key, 0o600))
	c.expect(200, "GET "+secrets+"/$site/payload", "")
	c.equal("certificates", len(c.certificatesOn("h1")), "1")
	c.equal("the metric", c.hasMetric("secrets_key_up 1"), "true")
}
