package api_test

import "testing"

func TestRouterInterfacesAndRoutes(t *testing.T) {
	const add, remove = "PUT routers/$router/add_router_interface", "PUT routers/$router/remove_router_interface"
	c := routed(t)
	c.make("net2", "alice", "networks", ``)
	c.make("clash", "alice", "subnets", `'network_id':'$net2','ip_version':4,'cidr':'10.0.0.0/16'`)
	c.make("sub2", "alice", "subnets", `'network_id':'$net2','ip_version':4,'cidr':'10.2.0.0/24'`)
	for _, body := range []string{`{'subnet_id':'$sub'}`, `{'subnet_id':'$clash'}`, `{}`} {
		c.refused(400, "HTTPBadRequest", "alice", add, body)
	}
	c.make("p", "alice", "ports", `'network_id':'$net2','fixed_ips':[{'subnet_id':'$sub2'}]`)
	c.expect(200, "alice", add, `{'port_id':'$p'}`, "id", "$router", "subnet_ids", "[$sub2]", "network_id", "$net2")
	c.refused(409, "PortInUse", "alice", add, `{'port_id':'$p'}`)

	route := func(nextHop string) string {
		return `{'router':{'routes':[{'destination':'10.9.0.0/16','nexthop':'` + nextHop + `'}]}}`
	}
	c.refused(400, "InvalidRoutes", "alice", "PUT routers/$router", route("10.7.0.9"))
	c.refused(400, "InvalidRoutes", "alice", "PUT routers/$router", route("10.0.0.1"))
	for range 2 {
		c.expect(200, "alice", "PUT routers/$router/add_extraroutes", route("10.2.0.9"), "router.routes.*.nexthop", "[10.2.0.9]")
	}
	c.refused(409, "RouterInterfaceInUseByRoute", "alice", remove, `{'port_id':'$p'}`)
	c.expect(200, "alice", "PUT routers/$router/remove_extraroutes", route("10.2.0.9"), "router.routes", "[]")
	c.expect(200, "alice", remove, `{'port_id':'$p'}`)
	c.refused(404, "RouterInterfaceNotFoundForSubnet", "alice", remove, `{'subnet_id':'$sub2'}`)

	c.refused(409, "RouterInUse", "alice", "DELETE routers/$router", "")
	c.expect(200, "alice", remove, `{'subnet_id':'$sub'}`, "port_id", "$interface")
	c.make("impostor", "alice", "ports", `'network_id':'$net','device_id':'$router'`)
	c.expect(204, "alice", "DELETE routers/$router", "")
	c.expect(200, "admin", "GET ports", "", "ports.*.id", "[$impostor]")
}

func TestRouterGateway(t *testing.T) {
	const info = "router.external_gateway_info"
	gateway := func(attributes string) string { return `{'router':{'external_gateway_info':{` + attributes + `}}}` }
	const address = `'network_id':'$public','external_fixed_ips':[{'ip_address':'203.0.113.9'}]`
	c := routed(t)
	c.expect(200, "alice", "PUT routers/$router", gateway(`'network_id':'$public','enable_snat':true`),
		info+".external_fixed_ips.*.ip_address", "[203.0.113.2]", info+".enable_snat", "true")
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT routers/$router", gateway(`'network_id':'$public','enable_snat':false`))
	c.refused(403, "PolicyNotAuthorized", "alice", "PUT routers/$router", gateway(address))
	c.refused(400, "HTTPBadRequest", "alice", "PUT routers/$router", gateway(`'network_id':'$net'`))
	c.refused(400, "HTTPBadRequest", "admin", "PUT routers/$router", `{'router':{'distributed':false}}`)
	c.refused(409, "ExternalNetworkInUse", "admin", "PUT networks/$public", `{'network':{'router:external':false}}`)
	c.expect(200, "admin", "PUT routers/$router", gateway(address+`,'enable_snat':false`), info+".enable_snat", "false")
	c.make("six", "admin", "subnets", `'network_id':'$public','ip_version':6,'cidr':'2001:db8:1::/64'`)
	c.expect(200, "alice", "GET routers/$router", "", info+".external_fixed_ips.*.ip_address", "[203.0.113.9 2001:db8:1::2]")
	c.expect(200, "alice", "PUT routers/$router", gateway(``), info, "<nil>")
	c.expect(204, "admin", "DELETE networks/$public", "")
}

func TestFloatingIPs(t *testing.T) {
	c := routed(t)
	c.make("a", "alice", "ports", `'network_id':'$net'`)
	c.make("b", "alice", "ports", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.8'},{'ip_address':'10.0.0.9'}]`)
	c.make("f", "alice", "floatingips", `'floating_network_id':'$public','port_id':'$a'`,
		"floating_ip_address", "203.0.113.3", "fixed_ip_address", "10.0.0.2", "router_id", "$router", "status", "DOWN")
	c.refused(409, "FloatingIPPortAlreadyAssociated", "alice", "POST floatingips", `{'floatingip':{'floating_network_id':'$public','port_id':'$a'}}`)
	c.refused(409, "RouterInterfaceInUseByFloatingIP", "alice", "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
	c.refused(409, "RouterExternalGatewayInUseByFloatingIp", "alice", "PUT routers/$router", `{'router':{'external_gateway_info':null}}`)
	c.refused(409, "FixedIpInUseByFloatingIP", "alice", "PUT ports/$a", `{'port':{'fixed_ips':[]}}`)
	c.refused(400, "HTTPBadRequest", "alice", "PUT floatingips/$f", `{'floatingip':{'port_id':'$b'}}`)
	c.refused(400, "HTTPBadRequest", "alice", "PUT floatingips/$f", `{'floatingip':{'port_id':'$interface'}}`)
	c.expect(200, "alice", "PUT floatingips/$f", `{'floatingip':{'port_id':'$b','fixed_ip_address':'10.0.0.9'}}`, "floatingip.port_details.network_id", "$net")
	c.expect(204, "alice", "DELETE ports/$b", "")
	c.expect(200, "alice", "GET floatingips/$f", "", "floatingip.port_id", "<nil>", "floatingip.router_id", "<nil>", "floatingip.fixed_ip_address", "<nil>")

	const same = `'floating_network_id':'$public','floating_ip_address':'203.0.113.3'`
	c.refused(409, "IpAddressAlreadyAllocated", "admin", "POST floatingips", wrap("floatingips", same))
	c.expect(204, "alice", "DELETE floatingips/$f", "")
	c.make("g", "admin", "floatingips", same)
	c.expect(200, "alice", "PUT routers/$router", `{'router':{'external_gateway_info':null}}`)
	c.refused(404, "ExternalGatewayForFloatingIPNotFound", "admin", "PUT floatingips/$g", `{'floatingip':{'port_id':'$a'}}`)
}

func TestAGuestsFloatingIPHoldsTheOwnersRouter(t *testing.T) {
	const (
		detach, subnet   = "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`
		update, isolated = "PUT routers/$router", `{'router':{'external_gateway_info':null}}`
		guests           = " for another project's floating IP: have that project or an admin "
	)
	c := routed(t)
	c.make("grant", "alice", rbac, grant("network", "net", "shared", "beta"))
	c.make("p", "bob", "ports", `'network_id':'$net'`)
	c.make("spare_floatingip", "bob", "floatingips", `'floating_network_id':'$public','port_id':'$p'`)
	c.told(409, "admin", detach, subnet, "Router $router needs this interface for floating IP 203.0.113.3: disassociate it first.")
	c.told(409, "alice", detach, subnet, "Router $router needs this interface"+guests+"disassociate it first, or delete its port $p.")
	c.told(409, "alice", update, isolated, "Router $router needs its gateway"+guests+"disassociate it first, or delete its port $p.")
	c.expect(204, "alice", "DELETE ports/$p", "")

	// She cannot delete a VIP's port.
	c.ids["vip"] = c.make("lb", "bob", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`).get("loadbalancer.vip_port_id")
	c.put("bob", "floatingips", "spare_floatingip", `'port_id':'$vip'`)
	c.told(409, "alice", update, isolated, "Router $router needs its gateway"+guests+"disassociate it first.")
	c.expect(200, "admin", "GET floatingips?router_id=$router", "", "floatingips.*.id", "[$spare_floatingip]")
	c.put("admin", "floatingips", "spare_floatingip", `'port_id':null`)

	address := c.make("q", "bob", "ports", `'network_id':'$net'`).get("port.fixed_ips.0.ip_address")
	c.make("ssh", "bob", forwardings, `'protocol':'tcp','internal_port_id':'$q','internal_ip_address':'`+address+`','external_port':22,'internal_port':22`)
	c.told(409, "alice", detach, subnet, "Router $router needs this interface"+guests+"delete its port forwardings first.")
	c.expect(204, "bob", "DELETE "+forwardings+"/$ssh", "")
	c.expect(200, "alice", update, isolated)
	c.expect(200, "alice", detach, subnet)
}

func TestAnAdminsFloatingIPHoldsAMembersAddress(t *testing.T) {
	c := routed(t)
	c.make("p", "alice", "ports", `'network_id':'$net'`)
	c.make("spare_floatingip", "admin", "floatingips", `'floating_network_id':'$public','port_id':'$p'`)
	c.told(409, "alice", "PUT ports/$p", wrap("ports", `'fixed_ips':[]`),
		"Port $p needs the address 10.0.0.2 for another project's floating IP: have that project or an admin disassociate it first.")
	c.told(409, "alice", "POST floatingips", wrap("floatingips", `'floating_network_id':'$public','port_id':'$p'`),
		"Fixed IP 10.0.0.2 of port $p already has another project's floating IP: have that project or an admin disassociate it, or give the port a further fixed IP.")
	c.put("admin", "floatingips", "spare_floatingip", `'port_id':null`)
	c.make("ssh", "admin", forwardings, `'protocol':'tcp','internal_port_id':'$p','internal_ip_address':'10.0.0.2','external_port':22,'internal_port':22`)
	c.told(409, "alice", "PUT ports/$p", wrap("ports", `'fixed_ips':[]`),
		"Another project's port forwarding leads to 10.0.0.2: have that project or an admin delete it first.")
}
