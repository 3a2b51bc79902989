package api_test

import (
	"fmt"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
)

const rbac = "rbac-policies"

func grant(objectType, object, action, target string) string {
	return fmt.Sprintf(`'object_type':'%s','object_id':'$%s','action':'access_as_%s','target_tenant':'%s'`, objectType, object, action, target)
}

func TestEveryKindIsSharedWithItsTargetAlone(t *testing.T) {
	for _, kind := range []struct{ objectType, path, attributes, usePath, use string }{
		{"network", "networks", ``, "ports", `'network_id':'$object'`},
		{"security_group", "security-groups", ``, "ports", `'network_id':'$net','security_groups':['$object']`},
		{"security_group", "security-groups", ``, "security-group-rules", `'security_group_id':'$group','direction':'ingress','remote_group_id':'$object'`},
		{"address_group", "address-groups", ``, "security-group-rules", `'security_group_id':'$group','direction':'ingress','remote_address_group_id':'$object'`},
		{"qos_policy", qosPolicies, ``, "networks", `'qos_policy_id':'$object'`},
		{"subnetpool", "subnetpools", `'prefixes':['10.0.0.0/8']`, "subnets", `'network_id':'$net','ip_version':4,'subnetpool_id':'$object'`},
		{"address_scope", "address-scopes", `'ip_version':4`, "subnetpools", `'prefixes':['10.0.0.0/8'],'address_scope_id':'$object'`},
	} {
		t.Run(kind.objectType+" in "+kind.usePath, func(t *testing.T) {
			c, spec, at := newCloud(t), specAt(kind.path), kind.path+"/$object"
			shared, listed := spec.BodyKey+".shared", spec.Plural+".*.id"
			c.make("net", "bob", "networks", ``)
			c.make("group", "bob", "security-groups", ``)
			c.make("object", "alice", kind.path, kind.attributes)
			c.expect(404, "bob", "POST "+kind.usePath, wrap(kind.usePath, kind.use))
			c.expect(404, "bob", "POST "+rbac, wrap(rbac, grant(kind.objectType, "object", "shared", "beta")))
			c.refused(403, "PolicyNotAuthorized", "alice", "POST "+rbac, wrap(rbac, grant(kind.objectType, "object", "shared", "*")))

			c.make("grant", "alice", rbac, grant(kind.objectType, "object", "shared", "beta"))
			c.refused(409, "DuplicateRbacPolicy", "alice", "POST "+rbac, wrap(rbac, grant(kind.objectType, "object", "shared", "beta")))
			c.expect(200, "bob", "GET "+at, "", shared, "true")
			c.expect(200, "alice", "GET "+at, "", shared, "false")
			c.expect(404, "carol", "GET "+at, "")
			c.expect(200, "bob", "GET "+kind.path+"?shared=True", "", listed, "[$object]")
			c.expect(200, "carol", "GET "+kind.path+"?shared=True", "", listed, "[]")
			c.expect(200, "bob", "GET "+rbac, "", "rbac_policies", "[]")
			c.refused(400, "InvalidInput", "bob", "POST "+rbac, wrap(rbac, grant(kind.objectType, "object", "shared", "gamma")))
			for _, method := range []string{"PUT ", "DELETE "} {
				c.refused(max(403, spec.NotOwnedStatus), "PolicyNotAuthorized", "bob", method+at, wrap(kind.path, `'name':'x'`))
			}

			c.make("use", "bob", kind.usePath, kind.use)
			c.refused(409, "RbacPolicyInUse", "alice", "DELETE "+rbac+"/$grant", "")
			c.refused(409, "RbacPolicyInUse", "alice", "PUT "+rbac+"/$grant", wrap(rbac, `'target_tenant':'gamma'`))
			if got := c.send("alice", "DELETE "+at, ""); got.status/100 != 4 {
				t.Errorf("deleting what bob uses: %d %s", got.status, got.text)
			}

			// The policy for everyone can take its place.
			c.make("all", "admin", rbac, grant(kind.objectType, "object", "shared", "*"))
			c.expect(200, "carol", "GET "+kind.path+"?shared=true", "", listed, "[$object]")
			c.expect(204, "alice", "DELETE "+rbac+"/$grant", "")
			c.refused(409, "RbacPolicyInUse", "admin", "DELETE "+rbac+"/$all", "")
			c.refused(409, "RbacPolicyInUse", "admin", "PUT "+rbac+"/$all", wrap(rbac, `'target_tenant':'beta'`))

			c.expect(204, "bob", "DELETE "+kind.usePath+"/$use", "")
			c.put("admin", rbac, "all", `'target_tenant':'gamma'`)
			c.expect(404, "bob", "GET "+at, "")
			c.expect(204, "alice", "DELETE "+at, "")
			c.expect(200, "admin", "GET "+rbac, "", "rbac_policies", "[]")
		})
	}
}

func TestBadRBACPolicies(t *testing.T) {
	c := routed(t)
	c.make("group", "alice", "security-groups", ``)
	for errorType, attributes := range map[string]string{
		"InvalidInput": grant("router", "router", "shared", "beta"), "InvalidActionForType": grant("security_group", "group", "external", "beta"),
		"HTTPBadRequest": grant("network", "net", "shared", ""),
	} {
		c.refused(400, errorType, "alice", "POST "+rbac, wrap(rbac, attributes))
	}
	c.refused(404, "NetworkNotFound", "alice", "POST "+rbac, wrap(rbac, grant("network", "group", "shared", "beta")))
	c.make("grant", "alice", rbac, grant("network", "net", "shared", "beta"))
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT "+rbac+"/$grant", wrap(rbac, `'target_tenant':'*'`))
	c.refused(400, "HTTPBadRequest", "alice", "PUT "+rbac+"/$grant", wrap(rbac, `'action':'access_as_external'`))
}

func TestTheAttributesAreThePoliciesForEveryone(t *testing.T) {
	c := routed(t)
	c.expect(200, "admin", "GET "+rbac, "", "rbac_policies.*.object_id", "[$public]", "rbac_policies.0.action", "access_as_external", "rbac_policies.0.target_tenant", "*")
	c.put("admin", "networks", "net", `'shared':true`, "revision_number", "3")
	c.ids["all"] = c.expect(200, "alice", "GET "+rbac, "", "rbac_policies.*.target_tenant", "[*]").get("rbac_policies.0.id")
	c.refused(403, "PolicyNotAuthorized", "alice", "DELETE "+rbac+"/$all", "")
	c.make("p", "bob", "ports", `'network_id':'$net'`)
	c.refused(409, "InvalidSharedSetting", "admin", "PUT networks/$net", wrap("networks", `'shared':false`))
	c.make("grant", "alice", rbac, grant("network", "net", "shared", "beta"))
	c.put("admin", "networks", "net", `'shared':false`)
	c.expect(200, "alice", "GET "+rbac, "", "rbac_policies.*.id", "[$grant]")

	c.ids["all"] = c.expect(200, "admin", "GET "+rbac+"?object_id=$public", "").get("rbac_policies.0.id")
	c.refused(409, "RbacPolicyInUse", "admin", "PUT "+rbac+"/$all", wrap(rbac, `'target_tenant':'beta'`))
	c.put("admin", rbac, "all", `'target_tenant':'alpha'`)
	c.expect(404, "bob", "GET networks/$public", "")

	c.make("wan", "admin", "networks", `'router:external':true,'is_default':true`)
	c.ids["all"] = c.expect(200, "admin", "GET "+rbac+"?object_id=$wan", "").get("rbac_policies.0.id")
	c.refused(409, "RbacPolicyInUse", "admin", "DELETE "+rbac+"/$all", "")
	c.put("admin", "networks", "wan", `'is_default':false`)
	c.expect(204, "admin", "DELETE "+rbac+"/$all", "")
	c.expect(200, "admin", "GET networks/$wan", "", "network.router:external", "false")
}

func TestASharedNetwork(t *testing.T) {
	c := routed(t)
	c.make("grant", "alice", rbac, grant("network", "net", "shared", "beta"))
	c.expectCasts("network_update net@net")
	c.hostsSee("true false", viewOf(c, core.ViewNetworks, "net").Shared, viewOf(c, core.ViewNetworks, "net").External)
	c.expect(200, "bob", "GET subnets?shared=true", "", "subnets.*.id", "[$sub]")
	c.expect(200, "carol", "GET subnets", "", "subnets", "[]")
	c.refused(403, "PolicyNotAuthorized", "bob", "POST ports", wrap("ports", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.9'}]`))
	c.expect(400, "bob", "POST routers", wrap("routers", `'external_gateway_info':{'network_id':'$net'}`))
	c.expect(400, "carol", "POST lbaas/loadbalancers", `{'loadbalancer':{'vip_subnet_id':'$sub'}}`)

	c.make("lb", "bob", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	c.refused(409, "RbacPolicyInUse", "alice", "DELETE "+rbac+"/$grant", "")
	c.expect(204, "bob", "DELETE lbaas/loadbalancers/$lb", "")

	// The owner can remove a guest's port, but not change it or use it.
	c.make("p", "bob", "ports", `'network_id':'$net'`)
	c.expect(200, "bob", "GET ports", "", "ports.*.id", "[$p]")
	c.expect(200, "alice", "GET ports?project_id=beta", "", "ports.*.id", "[$p]")
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT ports/$p", wrap("ports", `'security_groups':[]`))
	c.refused(403, "PolicyNotAuthorized", "alice", "POST floatingips", wrap("floatingips", `'floating_network_id':'$public','port_id':'$p'`))
	c.expect(204, "alice", "DELETE ports/$p", "")
	c.expect(204, "alice", "DELETE "+rbac+"/$grant", "")
	c.hostsSee("false", viewOf(c, core.ViewNetworks, "net").Shared)
}

func TestAMembersExternalNetwork(t *testing.T) {
	c := routed(t)
	c.make("guests", "alice", rbac, grant("network", "net", "shared", "gamma"))
	c.make("grant", "alice", rbac, grant("network", "net", "external", "beta"))
	c.hostsSee("true", viewOf(c, core.ViewNetworks, "net").External)
	for who, want := range map[string]string{"alice": "true", "bob": "true", "carol": "false"} {
		c.expect(200, who, "GET networks/$net", "", "network.router:external", want)
	}
	c.refused(403, "PolicyNotAuthorized", "bob", "POST ports", wrap("ports", `'network_id':'$net'`))
	c.expect(400, "carol", "POST floatingips", wrap("floatingips", `'floating_network_id':'$net'`))
	c.expect(200, "bob", "GET floatingip_pools?network_id=$net", "", "floatingip_pools.*.cidr", "[10.0.0.0/24]")
	c.expect(200, "carol", "GET floatingip_pools", "", "floatingip_pools.*.subnet_id", "[$publicsub]")

	// It costs the guests none of their public addresses, and does not become everyone's.
	c.expect(200, "admin", "PUT quotas/gamma", `{'quota':{'floatingip':0}}`)
	c.make("p", "carol", "ports", `'network_id':'$net'`)
	c.expect(400, "admin", "PUT networks/$net", wrap("networks", `'is_default':true`))
	c.put("admin", "networks", "net", `'router:external':true`)
	c.expect(200, "carol", "GET networks?router:external=true", "", "networks.*.id", "[$public]")

	c.make("edge", "bob", "routers", `'external_gateway_info':{'network_id':'$net'}`)
	c.refused(409, "RbacPolicyInUse", "alice", "DELETE "+rbac+"/$grant", "")
	c.expect(409, "admin", "PUT networks/$net", wrap("networks", `'router:external':false`))
	c.expect(204, "bob", "DELETE routers/$edge", "")
	c.make("own", "alice", "floatingips", `'floating_network_id':'$net'`)
	c.refused(409, "ExternalNetworkInUse", "alice", "DELETE "+rbac+"/$grant", "")
	c.expect(204, "alice", "DELETE floatingips/$own", "")
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT networks/$net", wrap("networks", `'router:external':false`))
	c.put("admin", "networks", "net", `'router:external':false`, "router:external", "false")
	c.expect(200, "alice", "GET "+rbac, "", "rbac_policies.*.id", "[$guests]")
}

func TestOnlyAnAdminMakesAProviderNetworkExternal(t *testing.T) {
	c := newCloud(t)
	c.make("lan", "admin", "networks", `'project_id':'alpha','provider:network_type':'flat','provider:physical_network':'dc'`)
	c.make("scope", "alice", "address-scopes", `'ip_version':4`)
	c.make("pool", "alice", "subnetpools", `'prefixes':['10.0.0.0/16'],'default_prefixlen':24,'address_scope_id':'$scope'`)
	c.make("sub", "alice", "subnets", `'network_id':'$lan','ip_version':4,'subnetpool_id':'$pool'`)
	c.refused(403, "PolicyNotAuthorized", "alice", "POST "+rbac, wrap(rbac, grant("network", "lan", "external", "beta")))
	c.make("grant", "admin", rbac, `'project_id':'alpha',`+grant("network", "lan", "external", "beta"))
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT "+rbac+"/$grant", wrap(rbac, `'target_tenant':'gamma'`))

	// It is then guarded as one that is everyone's.
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT subnetpools/$pool/add_prefixes", `{'prefixes':['8.8.8.0/24']}`)
	c.expect(200, "admin", "PUT quotas/beta", `{'quota':{'floatingip':0}}`)
	c.expect(403, "bob", "POST lbaas/loadbalancers", `{'loadbalancer':{'vip_network_id':'$lan'}}`)
}

func TestSharedScopesAndPools(t *testing.T) {
	c := newCloud(t)
	c.make("scope", "admin", "address-scopes", `'ip_version':4`)
	c.make("grant", "admin", rbac, grant("address_scope", "scope", "shared", "alpha"))
	c.make("pool", "alice", "subnetpools", `'prefixes':['10.0.0.0/16'],'address_scope_id':'$scope'`)
	c.refused(400, "RbacPolicyInitError", "alice", "POST "+rbac, wrap(rbac, grant("subnetpool", "pool", "shared", "beta")))
	c.put("admin", "address-scopes", "scope", `'shared':true`)
	c.make("onward", "alice", rbac, grant("subnetpool", "pool", "shared", "beta"))
	c.refused(403, "PolicyNotAuthorized", "bob", "POST subnetpools", wrap("subnetpools", `'prefixes':['10.1.0.0/16'],'address_scope_id':'$scope'`))

	c.make("edge", "admin", "subnetpools", `'prefixes':['203.0.113.0/24'],'min_prefixlen':24,'address_scope_id':'$scope'`)
	c.make("public", "admin", "networks", `'router:external':true`)
	c.make("publicsub", "admin", "subnets", `'network_id':'$public','ip_version':4,'subnetpool_id':'$edge'`)
	c.refused(403, "PolicyNotAuthorized", "alice", "POST subnetpools", wrap("subnetpools", `'prefixes':['8.0.0.0/8'],'address_scope_id':'$scope'`))
}

func TestASharedGroupsRulesAreSeenAndNotChanged(t *testing.T) {
	c := newCloud(t)
	const rules = "security-group-rules"
	c.make("group", "alice", "security-groups", ``)
	c.make("rule", "alice", rules, `'security_group_id':'$group','direction':'ingress'`)
	c.make("grant", "alice", rbac, grant("security_group", "group", "shared", "beta"))
	c.expect(200, "bob", "GET security-groups/$group", "", "security_group.security_group_rules.*.project_id", "[alpha alpha alpha]")
	c.expect(200, "bob", "GET "+rules+"?project_id=alpha&direction=ingress", "", "security_group_rules.*.id", "[$rule]")
	c.expect(200, "carol", "GET "+rules+"?security_group_id=$group", "", "security_group_rules", "[]")
	c.refused(403, "PolicyNotAuthorized", "bob", "DELETE "+rules+"/$rule", "")
	c.refused(403, "PolicyNotAuthorized", "bob", "POST "+rules, wrap(rules, `'security_group_id':'$group','direction':'ingress','protocol':'tcp'`))
}

func TestAnUnwillingTargetKeepsItsNamesAndDefaults(t *testing.T) {
	c := routed(t)
	c.put("admin", "networks", "public", `'name':'public'`)
	c.put("alice", "networks", "net", `'name':'public'`)
	c.make("offer", "alice", rbac, grant("network", "net", "external", "beta"))
	c.expect(200, "bob", "GET networks?name=public&router:external=true", "", "networks.*.id", "[$public]")
	c.put("alice", "networks", "net", `'name':'transit'`)
	c.expect(200, "bob", "GET networks?name=transit", "", "networks.*.id", "[$net]")
	c.make("own", "bob", "networks", `'name':'transit'`)
	c.expect(200, "bob", "GET networks?name=transit", "", "networks.*.id", "[$own]")

	c.ids["default"] = c.expect(200, "alice", "GET security-groups", "").get("security_groups.0.id")
	c.make("offer", "alice", rbac, grant("security_group", "default", "shared", "beta"))
	c.ids["bobs"] = c.expect(200, "bob", "GET security-groups?name=default", "", "security_groups.*.project_id", "[beta]").get("security_groups.0.id")
	c.make("qos_policy", "alice", qosPolicies, `'is_default':true`)
	c.make("offer", "alice", rbac, grant("qos_policy", "qos_policy", "shared", "beta"))
	c.make("next", "bob", "networks", ``, "qos_policy_id", "<nil>")
	c.make("p", "bob", "ports", `'network_id':'$next'`, "security_groups", "[$bobs]")
}

func TestAnUpgradeMendsWhatAReleasedServerWrote(t *testing.T) {
	c := routed(t)
	for _, name := range []string{"gone", "closed", "opened"} {
		c.make(name, "admin", "networks", fmt.Sprint(`'shared':`, name != "opened"))
	}
	c.make("grant", "alice", rbac, grant("network", "net", "shared", "beta"))
	c.write(func(tx *core.Tx) error {
		for name, rewrite := range map[string]func(*core.Network){
			"net":    func(n *core.Network) { n.Targeted = nil },
			"closed": func(n *core.Network) { n.Shared = false },
			"opened": func(n *core.Network) { n.Shared = true },
		} {
			n, err := core.Networks.Get(tx, c.ids[name])
			if err != nil {
				return err
			}
			rewrite(n)
			if err := core.Networks.Put(tx, n); err != nil {
				return err
			}
		}
		return core.Networks.Delete(tx, c.ids["gone"])
	})
	c.expect(200, "bob", "GET networks?shared=true", "", "networks", "[]")
	c.write(engine.RepairSharing)
	c.expect(200, "admin", "GET "+rbac+"?action=access_as_shared&sort_key=target_tenant&sort_dir=asc", "", "rbac_policies.*.object_id", "[$opened $net]")
	c.expect(200, "bob", "GET networks/$net", "")
}
