package api_test

import (
	"strings"
	"testing"

	"neutrino/control/core"
)

func TestQoSRules(t *testing.T) {
	c := newCloud(t)
	c.make("qos_policy", "alice", qosPolicies, ``, "rules", "[]", "shared", "false", "is_default", "false")
	c.make("out", "alice", bandwidthRules, `'max_kbps':'1000'`, "direction", "egress", "max_burst_kbps", "0")
	c.expectCasts("qos_policy_updated qos_policy@qos_policy")
	c.make("in", "alice", bandwidthRules, `'max_kbps':2000,'max_burst_kbps':300,'direction':'ingress'`)
	c.make("packets", "alice", packetRules, `'max_kpps':5,'direction':'ingress'`)
	c.make("mark", "alice", dscpRules, `'dscp_mark':0`)
	c.expect(200, "alice", "GET qos/policies/$qos_policy", "", "policy.rules.*.type", "[bandwidth_limit bandwidth_limit dscp_marking packet_rate_limit]")
	view := viewOf(c, core.ViewQoSPolicies, "qos_policy")
	c.hostsSee("&{1000 0} <nil> &{2000 300} &{5 0} 0", view.Egress.Bits, view.Egress.Packets, view.Ingress.Bits, view.Ingress.Packets, *view.DSCP)

	c.refused(409, "QoSRulesConflict", "alice", "POST "+bandwidthRules, wrap(bandwidthRules, `'max_kbps':1`))
	c.refused(409, "QoSRulesConflict", "alice", "PUT "+bandwidthRules+"/$in", wrap(bandwidthRules, `'direction':'egress'`))
	c.refused(409, "QoSRulesConflict", "alice", "POST "+dscpRules, wrap(dscpRules, `'dscp_mark':8`))
	for _, bad := range [][2]string{
		{bandwidthRules, ``}, {bandwidthRules, `'max_kbps':0`}, {bandwidthRules, `'max_kbps':2147483648`}, {bandwidthRules, `'max_kbps':1,'max_burst_kbps':-1`},
		{packetRules, `'max_kpps':0`}, {packetRules, `'max_kpps':1,'direction':'any'`}, {dscpRules, `'dscp_mark':58`},
	} {
		c.refused(400, "HTTPBadRequest", "alice", "POST "+bad[0], wrap(bad[0], bad[1]))
	}
	if got := c.send("alice", "POST qos/policies/$qos_policy/minimum_bandwidth_rules", `{'minimum_bandwidth_rule':{'min_kbps':1}}`); got.status != 404 || !strings.Contains(got.text, "guarantees of bandwidth") {
		t.Errorf("a minimum bandwidth rule: %d %s", got.status, got.text)
	}
	c.expect(200, "alice", "GET qos/rule-types?all_supported=True", "", "rule_types.*.type", "[bandwidth_limit dscp_marking packet_rate_limit]")
	c.expect(200, "admin", "GET qos/rule-types/dscp_marking", "", "rule_type.drivers.0.supported_parameters.0.parameter_values.1", "8")
	c.refused(404, "QosRuleTypeNotFound", "admin", "GET qos/rule-types/minimum_bandwidth", "")

	c.expect(200, "alice", "PUT qos/alias-bandwidth-limit-rules/$out", `{'alias_bandwidth_limit_rule':{'max_kbps':7}}`, "alias_bandwidth_limit_rule.max_kbps", "7")
	c.expect(200, "alice", "GET qos/alias_bandwidth_limit_rules/$out", "", "bandwidth_limit_rule.max_kbps", "7")
	c.expect(204, "alice", "DELETE qos/alias-dscp-marking-rules/$mark", "")
	c.expect(204, "alice", "DELETE qos/policies/$qos_policy", "")
	c.refused(404, "QosRuleNotFound", "admin", "GET qos/alias_bandwidth_limit_rules/$out", "")
}

// attachment is one of the places for a policy. Its attributes take the policy as JSON.
type attachment struct {
	path, name string
	attributes func(policy string) string
}

// attachments gives alice one of each.
func (c *cloud) attachments() []attachment {
	c.make("p", "alice", "ports", `'network_id':'$net'`)
	c.make("f", "alice", "floatingips", `'floating_network_id':'$public','port_id':'$p'`)
	plain := func(policy string) string { return `'qos_policy_id':` + policy }
	return []attachment{{"networks", "net", plain}, {"ports", "p", plain}, {"floatingips", "f", plain}, {"routers", "router", func(policy string) string {
		return `'external_gateway_info':{'network_id':'$public',` + plain(policy) + `}`
	}}}
}

func TestAMemberAttachesItsOwnPolicy(t *testing.T) {
	c := routed(t)
	c.make("qos_policy", "alice", qosPolicies, ``)
	places := c.attachments()
	for _, a := range places {
		c.put("alice", a.path, a.name, a.attributes(`'$qos_policy'`))
	}
	network, port := viewOf(c, core.ViewNetworks, "net"), viewOf(c, core.ViewPorts, "p")
	c.hostsSee("$qos_policy false $qos_policy $qos_policy $qos_policy", network.QoSPolicyID, network.QoSEnforced, port.QoSPolicyID, port.FloatingIPs[0].QoSPolicyID,
		viewOf(c, core.ViewRouters, "router").Gateway.QoSPolicyID)
	c.expect(200, "alice", "GET ports?qos_policy_id=$qos_policy", "", "ports.*.qos_network_policy_id", "[$qos_policy]")
	c.put("alice", "routers", "router", `'external_gateway_info':{'network_id':'$public'}`, "external_gateway_info.qos_policy_id", "$qos_policy")

	c.refused(400, "HTTPBadRequest", "admin", "PUT ports/$interface", wrap("ports", `'qos_policy_id':'$qos_policy'`))
	c.make("free", "alice", "ports", `'network_id':'$net','qos_policy_id':'$qos_policy'`)
	c.refused(400, "HTTPBadRequest", "alice", "PUT routers/$router/add_router_interface", `{'port_id':'$free'}`)
	c.expect(400, "alice", "POST lbaas/loadbalancers", `{'loadbalancer':{'vip_port_id':'$free'}}`)
	c.expect(204, "alice", "DELETE ports/$free", "")
	c.refused(400, "HTTPBadRequest", "alice", "POST routers", wrap("routers", `'external_gateway_info':{'qos_policy_id':'$qos_policy'}`))

	for _, a := range places {
		c.refused(409, "QosPolicyInUse", "alice", "DELETE qos/policies/$qos_policy", "")
		c.put("alice", a.path, a.name, a.attributes(`null`))
	}
	c.expect(204, "alice", "DELETE qos/policies/$qos_policy", "")
}

func TestATenantCannotLiftAnAdminsPolicy(t *testing.T) {
	c := routed(t)
	c.make("loose", "alice", qosPolicies, ``)
	c.make("qos_policy", "alice", qosPolicies, ``)
	c.make("limit", "alice", bandwidthRules, `'max_kbps':1000`)
	for _, a := range c.attachments() {
		c.put("admin", a.path, a.name, a.attributes(`'$qos_policy'`))
		c.put("alice", a.path, a.name, a.attributes(`'$qos_policy'`))
		for _, lifted := range []string{`null`, `''`, `'$loose'`} {
			c.refused(403, "PolicyNotAuthorized", "alice", "PUT "+a.path+"/$"+a.name, wrap(a.path, a.attributes(lifted)))
		}
		c.refused(403, "PolicyNotAuthorized", "alice", "DELETE "+bandwidthRules+"/$limit", "")
		c.refused(403, "PolicyNotAuthorized", "alice", "PUT qos/alias_bandwidth_limit_rules/$limit", wrap(bandwidthRules, `'max_kbps':9000`))
		network, port := viewOf(c, core.ViewNetworks, "net"), viewOf(c, core.ViewPorts, "p")
		c.hostsSee("true", map[string]bool{
			"net": network.QoSEnforced && network.QoSImposed, "p": port.QoSImposed, "f": port.FloatingIPs[0].QoSImposed,
			"router": viewOf(c, core.ViewRouters, "router").Gateway.QoSImposed,
		}[a.name])
		c.put("admin", a.path, a.name, a.attributes(`null`))
		c.put("alice", bandwidthRules, "limit", `'max_kbps':1000`)
	}

	c.make("edge", "admin", "routers", `'project_id':'alpha','external_gateway_info':{'network_id':'$public','qos_policy_id':'$qos_policy'}`)
	c.put("alice", "routers", "edge", `'external_gateway_info':{}`)
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT routers/$edge", wrap("routers", `'external_gateway_info':{'network_id':'$public','qos_policy_id':null}`))
	c.put("alice", "routers", "edge", `'external_gateway_info':{'network_id':'$public'}`, "external_gateway_info.qos_policy_id", "$qos_policy")
	c.put("admin", "routers", "edge", `'external_gateway_info':null`)

	// An admin's rule also holds the member's policy that it is in.
	c.make("mark", "admin", dscpRules, `'dscp_mark':8`)
	c.refused(403, "PolicyNotAuthorized", "alice", "DELETE "+dscpRules+"/$mark", "")
	c.refused(403, "PolicyNotAuthorized", "alice", "DELETE qos/policies/$qos_policy", "")
}

func TestDefaultQoSPolicies(t *testing.T) {
	c := newCloud(t)
	c.make("own", "alice", qosPolicies, `'is_default':true`)
	c.make("first", "alice", "networks", ``, "qos_policy_id", "$own")
	c.put("alice", "networks", "first", `'qos_policy_id':null`)
	c.make("bobs", "bob", "networks", ``, "qos_policy_id", "<nil>")
	c.put("alice", qosPolicies, "own", `'is_default':false`)

	c.make("qos_policy", "admin", qosPolicies, `'project_id':'alpha','is_default':true`)
	c.refused(409, "QoSPolicyDefaultAlreadyExists", "alice", "PUT qos/policies/$own", wrap(qosPolicies, `'is_default':true`))
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT qos/policies/$qos_policy", wrap(qosPolicies, `'is_default':false`))
	c.refused(403, "PolicyNotAuthorized", "alice", "DELETE qos/policies/$qos_policy", "")
	c.refused(403, "PolicyNotAuthorized", "alice", "POST "+dscpRules, wrap(dscpRules, `'dscp_mark':46`))
	c.refused(403, "PolicyNotAuthorized", "alice", "POST networks", wrap("networks", `'qos_policy_id':'$own'`))
	c.make("net", "alice", "networks", `'qos_policy_id':null`, "qos_policy_id", "$qos_policy")
	c.hostsSee("true", viewOf(c, core.ViewNetworks, "net").QoSEnforced)
	c.make("other", "admin", "networks", `'project_id':'alpha','qos_policy_id':'$own'`, "qos_policy_id", "$own")
}

func TestARefusalNamesTheRouterThatKeepsAPolicy(t *testing.T) {
	const kept = "is kept by router $router for its next gateway: "
	c := routed(t)
	c.make("qos_policy", "alice", qosPolicies, ``)
	c.put("admin", "routers", "router", `'external_gateway_info':{'network_id':'$public','qos_policy_id':'$qos_policy'}`)
	c.told(409, "admin", "DELETE qos/policies/$qos_policy", "", "QoS policy $qos_policy is used by router $router: detach it first.")
	c.put("alice", "routers", "router", `'external_gateway_info':null`, "external_gateway_info", "<nil>")
	c.told(409, "admin", "DELETE qos/policies/$qos_policy", "", "QoS policy $qos_policy "+kept+"clear that router's external_gateway_info again, as an admin.")
	c.told(403, "alice", "DELETE qos/policies/$qos_policy", "",
		"An admin has attached QoS policy $qos_policy, and it "+kept+"have an admin clear that router's external_gateway_info again.")
	c.put("admin", "routers", "router", `'external_gateway_info':{}`)
	c.expect(204, "alice", "DELETE qos/policies/$qos_policy", "")
}

func TestAPortShowsItsNetworksPolicyIfThatCoversIt(t *testing.T) {
	const shown = "ports.*.qos_network_policy_id"
	c := routed(t)
	c.make("qos_policy", "admin", qosPolicies, ``)
	for _, network := range []string{"public", "net"} {
		c.put("admin", "networks", network, `'qos_policy_id':'$qos_policy'`)
		c.make("lb", "alice", "lbaas/loadbalancers", `'vip_network_id':'$`+network+`'`)
	}
	c.make("f", "alice", "floatingips", `'floating_network_id':'$public'`, "qos_network_policy_id", "$qos_policy")
	c.expect(200, "alice", "GET ports?network_id=$public", "", shown, "[$qos_policy]")
	// These are the VIP's, the gateway's and the floating IP's, and then the other VIP's and the interface's.
	c.expect(200, "admin", "GET ports?network_id=$public", "", shown, "[$qos_policy $qos_policy $qos_policy]")
	c.expect(200, "alice", "GET ports?network_id=$net", "", shown, "[<nil> <nil>]")
}
