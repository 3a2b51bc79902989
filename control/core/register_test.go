package core_test

import (
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
)

// The order of the hooks in Register shows as the order of the change log.

func TestTheOrderOfAPortsHooks(t *testing.T) {
	f := leasing(t, core.Config{SNATPorts: model.PortRange{Min: 1024, Max: 1024 + model.SNATBlockSize - 1}})
	withForeignMember(f)
	create(f, alice, core.Ports, "waiting", `'network_id':'$net','security_groups':[]`)
	create(f, bob, core.FloatingIPs, "floating", `'floating_network_id':'$public','port_id':'$p'`)

	f.check(f.remove(bob, core.Ports, "p"))
	f.expectLog("address_released router@router", "address_released router@host.old", "address_released net@net",
		"update_member lb@lb", "port_update p@p", "port_update p@net", "port_update waiting@waiting", "port_update waiting@net")
	f.equal("the floating IP's port", get(f, core.FloatingIPs, "floating").PortID, "")

	f.ids["interface"] = read(f, func(tx *core.Tx) ([]*core.Port, error) {
		return core.ServicePorts(tx, f.ids["net"], model.OwnerRouterInterface)
	})[0].ID
	create(f, alice, core.FirewallGroups, "firewall", `'ports':['$interface']`)
	f.check(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`))
	f.expectLog("address_released router@router", "address_released router@host.old",
		"routers_updated router@router", "network_update net@net", "port_update waiting@waiting", "port_update waiting@net")
	f.equal("the firewall's ports", get(f, core.FirewallGroups, "firewall").PortIDs, "[]")
}

func TestTheOrderOfARoutersHooks(t *testing.T) {
	f := leasing(t, core.Config{})
	f.addHost("h1", "", "wan")
	create(f, alice, core.Routers, "other", ``)
	f.expectLog("routers_updated other@other", "router_added_to_agent other@host.h1")
	f.check(f.remove(alice, core.Routers, "other"))
	f.expectLog("router_deleted other@other", "router_removed_from_agent other@host.h1")

	create(f, alice, core.Ports, "p", `'network_id':'$net','security_groups':[]`)
	f.check(f.update(admin, core.Routers, "router", `'external_gateway_info':{'network_id':'$public','enable_snat':false}`))
	f.expectLog("routers_updated router@router", "port_update p@p", "port_update p@net")
}

func TestALoadBalancersPartsAreLoggedInItsScope(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, alice, core.Networks, "far", ``)
	create(f, alice, core.Subnets, "farsub", `'network_id':'$far','ip_version':4,'cidr':'10.1.0.0/24'`)
	create(f, alice, core.LoadBalancers, "lb", `'vip_subnet_id':'$sub'`)
	create(f, alice, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
	f.expectLog("create_pool lb@lb")

	// Hosts on a network hear of a load balancer with its first member there, and with its last.
	const member = `'subnet_id':'$farsub','address':'10.1.0.5','protocol_port':`
	first := create(f, alice, core.Members, "pool/first", member+`80`)
	f.expectLog("create_member lb@lb", "network_update far@far")
	f.equal("the revision that added the member", []int64{first.AddedIn, get(f, core.LoadBalancers, "lb").Revision}, "[3 3]")
	create(f, alice, core.Members, "pool/second", member+`81`)
	f.expectLog("create_member lb@lb")

	f.refused(f.remove(alice, core.Subnets, "farsub"), "SubnetInUse")
	f.refused(f.remove(alice, core.Networks, "far"), "SubnetInUse")
	f.expectLog()
	f.check(f.remove(alice, core.Pools, "pool"))
	f.expectLog("delete_pool lb@lb", "delete_member lb@lb", "network_update far@far")
	f.check(f.remove(alice, core.Networks, "far"))
	f.expectLog("network_update far@far", "network_delete far@far")
}
