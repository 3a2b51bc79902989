package api_test

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"neutrino/control/api"
	"neutrino/control/engine"
)

// attempt is a valid request of an endpoint, about alice's objects.
type attempt struct {
	request, body string
	adminOnly     bool
}

func attemptAt(e engine.Route) (a attempt) {
	route := strings.SplitN(e.Path, "/", 4)[3]
	id := "$network" // for the routes that belong to no collection
	for _, collection := range registry.Collections {
		spec := collection.Spec()
		isAlias := strings.ReplaceAll(route, "-", "_") == "qos/alias_"+spec.Plural+"/{id}" || strings.HasPrefix(route, spec.TagPath+"/{id}")
		if route != spec.Path && !isAlias && !strings.HasPrefix(route, spec.Path+"/{id}") {
			continue
		}
		id, a.adminOnly, a.body = "$"+spec.Singular, spec.AdminOnly, "{'"+spec.BodyKey+"':{}}"
	}
	for _, r := range registry.Routes {
		a.adminOnly = a.adminOnly || r.AdminOnly && r.Method == e.Method && r.Path == route
	}
	for suffix, body := range actions {
		if strings.HasSuffix(e.Path, suffix) {
			a.body = body
		}
	}
	path := strings.NewReplacer("{id}", id, "{tag}", "x", "{key}", "x", "{alias}", "router", "{project_id}", "alpha", "{pool_id}", "$pool", "{router_id}", "$router",
		"{floatingip_id}", "$spare_floatingip", "{qos_policy_id}", "$qos_policy", "{rule_type}", "dscp_marking", "{l7policy_id}", "$l7policy").Replace(route)
	for _, s := range samples {
		if s.path == path && e.Method == http.MethodPost {
			a.body = wrap(path, s.attributes)
		}
	}
	if e.Dialect == engine.Barbican {
		path = api.KeyManagerPrefix + "/v1/" + path
	}
	a.request = e.Method + " " + path
	return a
}

// checkpoint returns a function that takes the database back to where it is now.
func (c *cloud) checkpoint() (rewind func()) {
	var backup bytes.Buffer
	if err := c.core.Store.Backup(c.Context(), &backup); err != nil {
		c.Fatal(err)
	}
	sequence := c.sequence()
	return func() {
		if c.sequence() == sequence {
			return
		}
		if err := c.core.Store.Restore(c.Context(), bytes.NewReader(backup.Bytes()), true); err != nil {
			c.Fatal(err)
		}
		sequence = c.sequence()
	}
}

// leak names one of alice's objects that a reply shows, other than those in the request.
func (c *cloud) leak(ids map[string]string, sent string, got reply) string {
	for name, id := range ids {
		if !strings.HasPrefix(name, "public") && strings.Contains(got.text, id) && !strings.Contains(c.expand(sent), id) {
			return name
		}
	}
	return ""
}

func TestEveryRouteAsEveryCaller(t *testing.T) {
	c := world(t)
	c.expect(200, "bob", "GET security-groups", "") // makes his default group
	rewind := c.checkpoint()
	for _, endpoint := range c.handler.Routes {
		a, reads := attemptAt(endpoint), endpoint.Method == http.MethodGet
		expect := func(who string, allowed ...int) reply {
			rewind()
			before := c.sequence()
			got := c.send(who, a.request, a.body)
			if !slices.Contains(allowed, got.status) {
				t.Errorf("%s as %q: got %d %s, want one of %v", a.request, who, got.status, got.text, allowed)
			}
			if (reads || got.status >= 400) && c.sequence() != before {
				t.Errorf("%s as %q got %d, and wrote", a.request, who, got.status)
			}
			return got
		}
		// A valid request can still conflict with the objects that are there.
		admitted, refused := []int{200, 201, 202, 204, 400, 409}, []int{403, 404}
		if reads {
			admitted = []int{200, 204}
		}
		isList := reads && !strings.Contains(endpoint.Path, "{id}") && !strings.Contains(endpoint.Path, "_id}")
		expect("", 401)
		expect("forged", 401)

		var bobs reply
		switch ownsNothingNamed := !strings.Contains(a.request+a.body, "$") && !strings.Contains(a.request, "alpha"); {
		case isList && a.adminOnly:
			bobs = expect("bob", 200, 403)
		case isList || !a.adminOnly && (ownsNothingNamed || a.request == "POST routers"):
			bobs = expect("bob", admitted...)
		case a.request == "POST lbaas/loadbalancers": // Octavia's answer to an unknown subnet
			bobs = expect("bob", 400)
		default:
			bobs = expect("bob", refused...)
		}
		if name := c.leak(c.ids, a.request+a.body, bobs); name != "" {
			t.Errorf("%s shows bob alice's %s", a.request, name)
		}

		switch {
		case !reads || strings.HasSuffix(a.request, "/payload"):
			expect("reader", 403)
		case !a.adminOnly:
			expect("reader", admitted...)
		}
		switch {
		case !a.adminOnly:
			expect("alice", admitted...)
		case !isList:
			expect("alice", refused...)
		}
	}
}

// Bob makes each valid request about his own objects, with one id swapped for alice's.
func TestNoReferenceReachesAnotherProject(t *testing.T) {
	c := world(t)
	alices := maps.Clone(c.ids)
	c.make("net", "bob", "networks", ``)
	c.make("sub", "bob", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.make("router", "bob", "routers", `'external_gateway_info':{'network_id':'$public'}`)
	c.ids["interface"] = c.expect(200, "bob", "PUT routers/$router/add_router_interface", `{'subnet_id':'$sub'}`).get("port_id")
	c.populate("bob")
	rewind := c.checkpoint()

	attempts := []attempt{
		{request: "PUT ports/$port", body: `{'port':{'security_groups':['$security_group'],'fixed_ips':[{'subnet_id':'$sub'}]}}`},
		{request: "PUT ports/$spare_port", body: `{'port':{'qos_policy_id':'$qos_policy'}}`},
		{request: "PUT networks/$net", body: `{'network':{'qos_policy_id':'$qos_policy'}}`},
		{request: "PUT floatingips/$spare_floatingip", body: `{'floatingip':{'qos_policy_id':'$qos_policy'}}`},
		{request: "PUT routers/$router", body: `{'router':{'external_gateway_info':{'network_id':'$public','qos_policy_id':'$qos_policy'}}}`},
		{request: "POST security-group-rules", body: `{'security_group_rule':{'security_group_id':'$security_group','direction':'egress','remote_address_group_id':'$address_group'}}`},
		{request: "PUT subnetpools/$subnetpool", body: `{'subnetpool':{'address_scope_id':'$address_scope'}}`},
		{request: "PUT floatingips/$floatingip", body: `{'floatingip':{'port_id':'$port'}}`},
		{request: "PUT routers/$router/add_router_interface", body: `{'port_id':'$port'}`},
		{request: "PUT routers/$router", body: `{'router':{'external_gateway_info':{'network_id':'$net'}}}`},
		{request: "PUT " + firewallPolicies + "/$firewall_policy", body: `{'firewall_policy':{'firewall_rules':['$spare_rule']}}`},
		{request: "PUT " + firewallGroups + "/$firewall_group", body: `{'firewall_group':{'ports':['$interface'],'egress_firewall_policy_id':'$firewall_policy'}}`},
		{request: "PUT lbaas/listeners/$listener", body: `{'listener':{'default_pool_id':'$pool'}}`},
		{request: "POST lbaas/loadbalancers", body: `{'loadbalancer':{'vip_port_id':'$port'}}`},
		{request: "POST lbaas/loadbalancers", body: `{'loadbalancer':{'vip_network_id':'$net'}}`},
		{request: "POST lbaas/pools", body: `{'pool':{'listener_id':'$listener','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'}}`},
	}
	for _, endpoint := range c.handler.Routes {
		if a := attemptAt(endpoint); endpoint.Method != http.MethodGet && endpoint.Method != http.MethodDelete && !a.adminOnly {
			attempts = append(attempts, a)
		}
	}
	for _, a := range attempts {
		for _, at := range variable.FindAllStringIndex(a.body, -1) {
			name := a.body[at[0]+1 : at[1]]
			if alices[name] == c.ids[name] {
				continue
			}
			with := func(id string) (string, reply) {
				rewind()
				body := a.body[:at[0]] + id + a.body[at[1]:]
				return body, c.send("bob", a.request, body)
			}
			// Her object must look exactly like one that does not exist.
			missing := engine.NewID()
			_, want := with(missing)
			body, got := with(alices[name])
			if got.status/100 != 4 || got.text != strings.ReplaceAll(want.text, missing, alices[name]) {
				t.Errorf("%s %s: got %d %s, want %d %s", a.request, body, got.status, got.text, want.status, want.text)
			}
		}
	}
}
