package core_test

import (
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
)

func TestAFloatingIPNeverUsesANeighboursRouter(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, admin, core.Networks, "shared", `'shared':true`)
	create(f, admin, core.Subnets, "sharedsub", `'network_id':'$shared','ip_version':4,'cidr':'10.1.0.0/24'`)
	create(f, alice, core.Ports, "uplink", `'network_id':'$shared'`)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router", `'port_id':'$uplink'`))
	create(f, alice, core.Ports, "alices", `'network_id':'$shared'`)
	create(f, bob, core.Ports, "bobs", `'network_id':'$shared'`)

	const floating = `'floating_network_id':'$public','port_id':`
	f.equal("alice's router", create(f, alice, core.FloatingIPs, "a", floating+`'$alices'`).RouterID, "router")
	refuseCreate(f, "ExternalGatewayForFloatingIPNotFound", bob, core.FloatingIPs, floating+`'$bobs'`)

	create(f, admin, core.Routers, "gateway", `'external_gateway_info':{'network_id':'$public'}`)
	f.check(f.act(admin, "PUT routers/{id}/add_router_interface", "gateway", `'subnet_id':'$sharedsub'`))
	f.equal("the subnet's gateway", create(f, bob, core.FloatingIPs, "b", floating+`'$bobs'`).RouterID, "gateway")
}

func TestADeviceIDPutsNoPortOnAnotherProjectsRouter(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, bob, core.Networks, "bobnet", ``)
	create(f, bob, core.Ports, "p", `'network_id':'$bobnet','device_id':'$router','device_owner':'network:other','security_groups':[]`)
	f.expectLog("port_update p@p", "port_update p@bobnet")
	refuseCreate(f, "HTTPBadRequest", bob, core.Ports, `'network_id':'$bobnet','device_id':'$router','device_owner':'`+model.OwnerRouterInterface+`'`)
	routers := read(f, func(tx *core.Tx) ([]model.Router, error) { return core.ViewRouters(tx, []string{f.ids["router"]}) })
	f.equal("the router's interfaces", len(routers[0].Interfaces), "1")

	f.check(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`))
	f.check(f.remove(alice, core.Routers, "router"))
	f.equal("the port, once the router is gone", get(f, core.Ports, "p").ProjectID, "beta")
}

// withForeignMember gives bob the port $p on alice's $net, and a $pool of $lb with a $member at its address.
func withForeignMember(f *fixture) *core.Member {
	f.check(f.update(admin, core.Networks, "net", `'shared':true`))
	address := create(f, bob, core.Ports, "p", `'network_id':'$net','security_groups':[]`).FixedIPs[0].Address
	create(f, bob, core.LoadBalancers, "lb", `'vip_subnet_id':'$sub'`)
	create(f, bob, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
	return create(f, bob, core.Members, "pool/member", `'address':'`+address.String()+`','protocol_port':80`)
}

func TestAForeignMemberDoesNotReachTheNextOwnerOfItsAddress(t *testing.T) {
	f := routed(t, core.Config{})
	// Released databases hold these index values, except "net with".
	f.equal("the member's keys", withForeignMember(f).Groups, "[pool at 10.0.0.2 lb on net lb via sub net with 10.0.0.2 guest of net at 10.0.0.2 pool serving]")
	inService := func() bool {
		return read(f, func(tx *core.Tx) ([]model.LoadBalancer, error) {
			return core.ViewLoadBalancers(tx, []string{f.ids["lb"]})
		})[0].Pools[0].Members[0].AdminStateUp
	}
	f.equal("in service at its own port", inService(), "true")
	f.check(f.remove(bob, core.Ports, "p"))
	const sameAddress = `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.2'}]`
	create(f, alice, core.Ports, "alices", sameAddress)
	f.equal("in service at another project's port", inService(), "false")
	f.check(f.remove(alice, core.Ports, "alices"))
	create(f, admin, core.Ports, "bobs", sameAddress+`,'project_id':'beta'`)
	f.equal("in service at its own port again", inService(), "true")
}
