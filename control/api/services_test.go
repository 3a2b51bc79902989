package api_test

import "testing"

func TestSubnetServiceTypes(t *testing.T) {
	c := routed(t)
	const on = `'network_id':'$public','ip_version':4,`
	c.make("gateways", "admin", "subnets", on+`'cidr':'198.51.100.0/30','gateway_ip':null,'allocation_pools':[{'start':'198.51.100.1','end':'198.51.100.1'}],
		'service_types':['network:router_gateway']`, "service_types", "[network:router_gateway]")
	const gateway, from = `'external_gateway_info':{'network_id':'$public'}`, "external_gateway_info.external_fixed_ips.0.subnet_id"
	c.make("first", "alice", "routers", gateway, from, "$gateways")
	c.make("overflow", "alice", "routers", gateway, from, "$publicsub")
	c.expect(200, "alice", "GET floatingip_pools", "", "floatingip_pools.*.subnet_id", "[$publicsub]")

	c.put("alice", "subnets", "sub", `'service_types':['compute:nova']`)
	c.make("vm", "alice", "ports", `'network_id':'$net','device_owner':'compute:nova'`, "fixed_ips.0.subnet_id", "$sub")
	c.refused(409, "IpAddressGenerationFailureNoMatchingSubnet", "alice", "POST ports", wrap("ports", `'network_id':'$net'`))
	c.make("named", "alice", "ports", `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'}]`)
	c.make("vips", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24','service_types':['Octavia']`)
	c.make("lb", "alice", "lbaas/loadbalancers", `'vip_network_id':'$net'`, "vip_subnet_id", "$vips")

	c.refused(400, "InvalidSubnetServiceType", "alice", "PUT subnets/$sub", wrap("subnets", `'service_types':['junk']`))
	c.refused(400, "HTTPBadRequest", "alice", "PUT subnets/$sub", wrap("subnets", `'service_types':['compute:a','compute:a']`))
	c.refused(400, "InvalidInput", "alice", "POST subnets",
		wrap("subnets", `'network_id':'$net','ip_version':6,'cidr':'fd00::/64','ipv6_address_mode':'slaac','service_types':['compute:a']`))
	c.put("alice", "subnets", "sub", `'service_types':[]`, "service_types", "[]")
}

func TestEveryRouterIsHighlyAvailable(t *testing.T) {
	c := newCloud(t)
	c.expect(200, "alice", "GET extensions/l3-ha", "")
	c.make("router", "admin", "routers", `'ha':true`, "ha", "true")
	c.refused(400, "HTTPBadRequest", "admin", "PUT routers/$router", wrap("routers", `'ha':false`))
}
