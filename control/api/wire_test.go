package api_test

import (
	"regexp"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
)

// These tests hold the details of the wire format that some client is known to depend on.

func (c *cloud) matches(got reply, path, pattern string) {
	c.Helper()
	if value := got.get(path); !regexp.MustCompile("^" + pattern + "$").MatchString(value) {
		c.Errorf("%s is %s, which does not match %s", path, value, pattern)
	}
}

func TestExtensions(t *testing.T) {
	c := newCloud(t)
	list := c.expect(200, "reader", "GET extensions", "")
	for _, entry := range parse(t, list.text)["extensions"].([]any) {
		listed := entry.(map[string]any)
		c.expect(200, "reader", "GET extensions/"+listed["alias"].(string), "",
			"extension.name", listed["name"].(string), "extension.updated", listed["updated"].(string), "extension.links", "[]")
	}
	// The CLI looks for this one by its name.
	c.refused(404, "ExtensionNotFound", "reader", "GET extensions/Availability%20Zone", "")
	c.expect(200, "reader", "GET extensions/availability_zone", "", "extension.name", "Availability Zone")
}

func TestLooseTypesGetProperOnesBack(t *testing.T) {
	c := newCloud(t)
	segment := `'segments':[{'provider:network_type':'vlan','provider:physical_network':'wan','provider:segmentation_id':'7'}]`
	c.make("group", "alice", "security-groups", ``)
	const rule = `'security_group_id':'$group','direction':'ingress',`
	for want, got := range map[string]reply{
		`"provider:segmentation_id":7`: c.make("net", "admin", "networks", segment),
		`"port_range_min":22`:          c.make("ssh", "alice", "security-group-rules", rule+`'protocol':'tcp','port_range_min':'22','port_range_max':22`),
		`"protocol":"112"`:             c.make("vrrp", "alice", "security-group-rules", rule+`'protocol':'112'`),
		`"min_prefixlen":"20"`:         c.make("pool", "alice", "subnetpools", `'prefixes':['10.0.0.0/16'],'min_prefixlen':20`),
	} {
		if !strings.Contains(got.text, want) {
			t.Errorf("%s lacks %s", got.text, want)
		}
	}
}

func TestEachDialectsTimesErrorsAndPages(t *testing.T) {
	const date, clock = `\d{4}-\d\d-\d\d`, `\d\d:\d\d:\d\d`
	c := world(t)
	c.matches(c.expect(200, "alice", "GET networks/$net", ""), "network.created_at", date+"T"+clock+"Z")
	c.matches(c.expect(200, "alice", "GET lbaas/pools/$pool/members/$member", ""), "member.created_at", date+"T"+clock)
	c.matches(c.expect(200, "admin", "GET agents/$agent", ""), "agent.started_at", date+" "+clock)

	c.expect(404, "alice", "GET networks/web", "", "NeutronError.type", "NetworkNotFound", "NeutronError.detail", "")
	c.expect(400, "alice", "GET lbaas/pools?junk=1", "", "faultcode", "Client", "debuginfo", "<nil>")
	c.expect(200, "alice", "GET lbaas/pools?name=junk", "", "pools", "[]")
	c.expect(200, "alice", "GET "+firewallGroups+"?id=$firewall_group", "", "firewall_groups.*.id", "[$firewall_group]")
	c.expect(200, "alice", "GET /load-balancer/v2/lbaas/listeners/$listener", "", "listener.loadbalancers.0.id", "$loadbalancer")
	c.expect(200, "alice", "PUT lbaas/listeners/$listener", `{'listener':{'connection_limit':'5','tags':['y']}}`,
		"listener.connection_limit", "5", "listener.tags", "[y]")

	c.make("second", "alice", "lbaas/loadbalancers", `'name':'z','vip_subnet_id':'$sub'`)
	page := c.expect(200, "alice", "GET lbaas/loadbalancers?sort=name:desc&limit=1", "", "loadbalancers.*.id", "[$second]", "loadbalancers_links.0.rel", "next")
	c.expect(200, "alice", "GET "+page.get("loadbalancers_links.0.href"), "", "loadbalancers.*.id", "[$loadbalancer]", "loadbalancers_links.*.rel", "[previous]")
	c.expect(200, "alice", "GET lbaas/loadbalancers?not-tags=x", "", "loadbalancers.*.id", "[$second]")
}

// Terraform tries the next subnet on this error, and on no other.
func TestAnExhaustedExternalSubnet(t *testing.T) {
	c := routed(t)
	c.make("tiny", "admin", "subnets", `'network_id':'$public','ip_version':4,'cidr':'198.51.100.0/30'`)
	const floating = `'floating_network_id':'$public','subnet_id':'$tiny'`
	c.make("last", "admin", "floatingips", floating)
	c.refused(409, "IpAddressGenerationFailure", "admin", "POST floatingips", wrap("floatingips", floating))
	c.refused(409, "IpAddressGenerationFailure", "admin", "POST routers",
		wrap("routers", `'external_gateway_info':{'network_id':'$public','external_fixed_ips':[{'subnet_id':'$tiny'}]}`))
}

func TestPortsAreCreatedWithTags(t *testing.T) {
	c := routed(t)
	c.make("port", "alice", "ports", `'network_id':'$net','tags':['b','a','b']`, "tags", "[a b]")
	c.refused(400, "HTTPBadRequest", "alice", "PUT ports/$port", `{'port':{'tags':[]}}`)
	c.expect(204, "alice", "DELETE ports/$port/tags", "")
	c.expect(200, "alice", "GET ports/$port/tags", "", "tags", "[]")
}

func TestSubnetPoolPrefixOperations(t *testing.T) {
	const add, remove = "PUT subnetpools/$pool/add_prefixes", "PUT subnetpools/$pool/remove_prefixes"
	c := routed(t)
	c.make("pool", "alice", "subnetpools", `'prefixes':['10.8.0.0/23']`)
	c.make("network", "alice", "networks", ``)
	c.make("drawn", "alice", "subnets", `'network_id':'$network','ip_version':4,'subnetpool_id':'$pool','prefixlen':24`)
	c.expect(200, "alice", add, `{'prefixes':['10.8.2.0/23']}`, "prefixes", "[10.8.0.0/22]")
	c.expect(200, "alice", remove, `{'prefixes':['10.8.2.0/24','10.9.0.0/16']}`, "prefixes", "[10.8.0.0/23 10.8.3.0/24]")
	c.refused(409, "IllegalSubnetPoolPrefixUpdate", "alice", remove, `{'prefixes':['10.8.0.128/25']}`)
	c.refused(400, "PrefixVersionMismatch", "alice", add, `{'prefixes':['fd00::/48']}`)
	c.expect(200, "alice", "GET subnetpools/$pool", "", "subnetpool.prefixes", "[10.8.0.0/23 10.8.3.0/24]")
}

func TestTheAgentsThatServeANetworksDHCP(t *testing.T) {
	c := routed(t)
	for _, host := range []string{"h1", "h2"} {
		c.write(func(tx *core.Tx) error { return core.Agents.Insert(tx, &core.Agent{Host: host, Type: model.AgentL2}) })
	}
	c.expect(200, "admin", "GET networks/$net/dhcp-agents", "", "agents", "[]")
	c.make("port", "admin", "ports", `'network_id':'$net','binding:host_id':'h2'`)
	c.expect(200, "admin", "GET networks/$net/dhcp-agents", "", "agents.*.host", "[h2]")
	c.expect(200, "alice", "PUT subnets/$sub", `{'subnet':{'enable_dhcp':false}}`)
	c.expect(200, "admin", "GET networks/$net/dhcp-agents", "", "agents", "[]")
}

func TestOctaviaListsTheOldestFirst(t *testing.T) {
	c := routed(t)
	for age, name := range []string{"e", "d", "c", "b", "a"} {
		c.make(name, "alice", "lbaas/loadbalancers", `'vip_subnet_id':'$sub','name':'`+name+`'`)
		c.write(func(tx *core.Tx) error {
			balancer, err := core.LoadBalancers.Get(tx.Tx, c.ids[name])
			if err != nil {
				return err
			}
			balancer.CreatedAt = balancer.CreatedAt.AddDate(0, 0, -age)
			return core.LoadBalancers.SaveStatus(tx, balancer)
		})
	}
	c.expect(200, "alice", "GET lbaas/loadbalancers", "", "loadbalancers.*.name", "[a b c d e]")
}

func TestADHCPOptionsVersionFollowsItsValue(t *testing.T) {
	c := routed(t)
	options := func(version string) string {
		return `'network_id':'$net','extra_dhcp_opts':[{'opt_name':'dns-server','opt_value':'10.0.0.53'},{` + version + `'opt_name':'server-ip-address','opt_value':'fd00::9'}]`
	}
	c.make("port", "alice", "ports", options(``), "extra_dhcp_opts.*.ip_version", "[4 6]")
	c.refused(400, "HTTPBadRequest", "alice", "POST ports", wrap("ports", options(`'ip_version':4,`)))
}
