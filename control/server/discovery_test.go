package server

import (
	"regexp"
	"testing"
)

// Each line is something that the CLI, gophercloud or tempest insists on before its first real request.
func TestWhatClientsReadOfIdentity(t *testing.T) {
	c := newCloud(t, Config{})
	c.expectAs("", 300, "GET /identity", "", "versions.values.*.id", "[v3.14]", "versions.values.0.status", "stable")
	c.expectAs("", 200, "GET /identity/v3", "", "version.links.0.rel", "self")
	c.expect(200, "GET v3/domains?name=Default", "", "domains.*.id", "[default]")
	c.expect(200, "GET v3/roles/member", "", "role.name", "member")
	c.expect(404, "GET v3/projects/admin", "")
	c.expect(200, "GET v3/projects?name=admin", "", "projects.*.name", "[admin]")

	token := must(c.send(c.token, "GET v3/auth/tokens", "", "X-Subject-Token", c.token))
	for path, want := range map[string]string{
		"user.name": "admin", "user.domain.id": "default", "project.name": "admin", "project.domain.name": "Default", "methods": "[password]",
		"catalog.*.type": "[identity network load-balancer key-manager]", "catalog.1.endpoints.0.interface": "public",
		"catalog.1.endpoints.0.region": "RegionOne", "catalog.1.endpoints.0.url": c.URL() + "/network",
	} {
		c.equal(path, token.get("token."+path), want)
	}
	if expiry := token.get("token.expires_at"); !regexp.MustCompile(`T\d\d:\d\d:\d\d(\.\d{1,6})?Z$`).MatchString(expiry) {
		t.Errorf("tempest cannot read the time %s", expiry)
	}
}
