package api_test

import (
	"slices"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
)

// The API never asks whether a project exists, so alpha may as well have been deleted. The steps are those of docs/server.md.
func TestAnAdminRemovesAllThatAProjectLeft(t *testing.T) {
	c := world(t)
	c.make("bobs", "bob", "secrets", ``)
	c.expect(200, "bob", "GET secrets?project_id=alpha", "", "total", "0")
	each := func(path, filter string, act func(at string)) {
		spec, id := specAt(path), "id"
		if spec.Dialect == engine.Barbican {
			id = spec.Singular + "_ref"
		}
		for found := range strings.FieldsSeq(strings.Trim(c.expect(200, "admin", "GET "+path+"?"+filter, "").get(spec.Plural+".*."+id), "[]")) {
			act(found[strings.LastIndex(found, "/")+1:])
		}
	}
	remove := func(query string, paths ...string) {
		for _, path := range paths {
			each(path, "project_id=alpha", func(id string) { c.expect(204, "admin", "DELETE "+path+"/"+id+query, "") })
		}
	}
	remove("?cascade=true", "lbaas/loadbalancers")
	remove("", "floatingips")
	each("routers", "project_id=alpha", func(router string) {
		c.expect(200, "admin", "PUT routers/"+router, wrap("routers", `'routes':[]`))
		each("ports", "device_owner=network:router_interface&device_id="+router, func(port string) {
			c.expect(200, "admin", "PUT routers/"+router+"/remove_router_interface", `{'port_id':'`+port+`'}`)
		})
	})
	remove("", "routers", "ports", "subnets", "networks", "subnetpools", "address-scopes", firewallGroups, firewallPolicies, firewallRules,
		"security-groups", "address-groups", qosPolicies, "containers", "secrets")

	census, err := c.core.TakeCensus(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	// The public network with its subnet and its policy, the agent, and bob's secret.
	others := []string{core.Networks.Kind, core.Subnets.Kind, engine.RBACPolicies.Kind, core.Agents.Kind, core.Secrets.Kind}
	for kind, count := range census.Objects {
		if count > 1 || (count == 1) != slices.Contains(others, kind) {
			t.Errorf("%d of %s are left", count, kind)
		}
	}
}
