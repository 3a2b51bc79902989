package core_test

import (
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
)

// sharing adds the admin's $shared network, 10.1.0.0/24, and gives bob $bobrouter and $bobnet, with the same addresses as alice's $net.
func sharing(t *testing.T) *fixture { return routed(t, core.Config{}).share() }

func (f *fixture) share() *fixture {
	create(f, admin, core.Networks, "shared", `'shared':true`)
	create(f, admin, core.Subnets, "sharedsub", `'network_id':'$shared','ip_version':4,'cidr':'10.1.0.0/24',
		'allocation_pools':[{'start':'10.1.0.10','end':'10.1.0.99'}]`)
	create(f, bob, core.Networks, "bobnet", ``)
	create(f, bob, core.Subnets, "bobsub", `'network_id':'$bobnet','ip_version':4,'cidr':'10.0.0.0/24'`)
	create(f, bob, core.Routers, "bobrouter", `'external_gateway_info':{'network_id':'$public'}`)
	f.check(f.act(bob, "PUT routers/{id}/add_router_interface", "bobrouter", `'subnet_id':'$bobsub'`))
	return f
}

// join attaches a router to a network by a port, and returns the port's address.
func (f *fixture) join(who engine.Caller, router, network string) string {
	port := create(f, who, core.Ports, "link", `'network_id':'$`+network+`'`)
	f.check(f.act(who, "PUT routers/{id}/add_router_interface", router, `'port_id':'$link'`))
	return port.FixedIPs[0].Address.String()
}

func (f *fixture) addPool(who engine.Caller, subnet string) {
	create(f, who, core.LoadBalancers, "lb", `'vip_subnet_id':'$`+subnet+`'`)
	create(f, who, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
}

func (f *fixture) sharedPort(who engine.Caller, name string) string {
	return create(f, who, core.Ports, name, `'network_id':'$shared'`).FixedIPs[0].Address.String()
}

// memberStatus is that of a member of $lb, once that is deployed.
func (f *fixture) memberStatus(name string) (status any) {
	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error {
		b := must(core.LoadBalancers.Get(tx, f.ids["lb"]))
		b.DeployedRevision = b.Revision
		return core.LoadBalancers.SaveStatus(tx, b)
	}))
	return read(f, func(tx *core.Tx) (core.Object, error) {
		return core.Members.Render(tx, must(core.Members.Get(tx, f.ids[name])))
	})["operating_status"]
}

func (f *fixture) memberOwners() []string {
	return read(f, func(tx *core.Tx) ([]model.LoadBalancer, error) {
		return core.ViewLoadBalancers(tx, []string{f.ids["lb"]})
	})[0].Pools[0].Members[0].Owners
}

func TestAMemberIsJudgedWhereItsAddressLeads(t *testing.T) {
	f := sharing(t)
	alices, bobs, alicesRouter := f.sharedPort(alice, "alices"), f.sharedPort(bob, "bobs"), f.join(alice, "router", "shared")
	f.addPool(bob, "bobsub")
	const via = `'subnet_id':'$bobsub','protocol_port':80,`
	create(f, bob, core.Members, "pool/early", via+`'address':'`+alices+`'`)
	f.equal("a member that leads nowhere", f.memberStatus("early"), "NO_MONITOR")
	f.join(bob, "bobrouter", "shared")
	f.equal("once it leads to alice's port", f.memberStatus("early"), "OFFLINE")

	f.check(f.update(bob, core.Routers, "bobrouter", `'routes':[{'destination':'10.7.0.0/24','nexthop':'`+alicesRouter+`'},
		{'destination':'10.8.0.0/24','nexthop':'`+alices+`'},{'destination':'10.9.0.0/24','nexthop':'`+bobs+`'}]`))
	for _, address := range []string{alices, alicesRouter, "10.1.0.77", "10.7.0.5", "10.8.0.5"} {
		for _, attributes := range []string{`'address':'` + address + `'`, `'address':'10.0.0.9','monitor_address':'` + address + `'`} {
			_, err := tryCreate(f, bob, core.Members, "pool/refused", `'subnet_id':'$bobsub','protocol_port':81,`+attributes)
			f.refused(err, "HTTPBadRequest")
		}
	}
	for _, address := range []string{bobs, "10.9.0.5", "10.0.0.9"} {
		create(f, bob, core.Members, "pool/own", via+`'address':'`+address+`'`)
		f.equal("the member at "+address, f.memberStatus("own"), "NO_MONITOR")
	}
}

func TestAnAdminChoosesOneProjectForAMember(t *testing.T) {
	f := sharing(t)
	address := f.sharedPort(alice, "alices")
	f.addPool(bob, "bobsub")
	create(f, admin, core.Members, "pool/member", `'subnet_id':'$sharedsub','protocol_port':80,'address':'`+address+`'`)
	f.equal("status and owners", []any{f.memberStatus("member"), f.memberOwners()}, "[NO_MONITOR [alpha]]")

	f.check(f.Write(t.Context(), admin, func(tx *core.Tx) error {
		released := must(core.Members.Get(tx, f.ids["member"]))
		released.Owners = nil
		return core.Members.SaveStatus(tx, released)
	}))
	f.equal("as a released database has it", []any{f.memberStatus("member"), f.memberOwners()}, "[NO_MONITOR [alpha]]")

	create(f, admin, core.Members, "pool/second", `'subnet_id':'$sharedsub','protocol_port':81,'address':'`+address+`'`)
	f.check(f.remove(alice, core.Ports, "alices"))
	create(f, admin, core.Ports, "carols", `'network_id':'$shared','project_id':'gamma','fixed_ips':[{'ip_address':'`+address+`'}]`)
	f.equal("at a third project's port", f.memberStatus("second"), "OFFLINE")
}

func TestANeighboursRouterChoosesNoMembersSubnet(t *testing.T) {
	f := sharing(t)
	create(f, admin, core.Networks, "other", `'shared':true`)
	create(f, admin, core.Subnets, "othersub", `'network_id':'$other','ip_version':4,'cidr':'10.2.0.0/24'`)
	address := create(f, bob, core.Ports, "p", `'network_id':'$other'`).FixedIPs[0].Address.String()
	f.join(alice, "router", "shared")
	f.join(alice, "router", "other")
	f.addPool(bob, "sharedsub")
	_, err := tryCreate(f, bob, core.Members, "pool/member", `'protocol_port':80,'address':'`+address+`'`)
	f.refused(err, "HTTPBadRequest")
	f.join(bob, "bobrouter", "shared")
	f.join(bob, "bobrouter", "other")
	f.equal("by his own router", create(f, bob, core.Members, "pool/member", `'protocol_port':80,'address':'`+address+`'`).ViaSubnetID, "othersub")
}

func TestANeighboursPortsTakeNoSNATBlocks(t *testing.T) {
	f := leasing(t, core.Config{}).share()
	f.sharedPort(alice, "early")
	address := f.join(bob, "bobrouter", "shared")
	f.sharedPort(alice, "late")
	f.sharedPort(bob, "own")
	lent := func() []int {
		return []int{len(f.blocks("bobrouter", "early")), len(f.blocks("bobrouter", "late")), len(f.blocks("bobrouter", "own"))}
	}
	f.equal("blocks", lent(), "[0 0 1]")
	f.check(f.update(admin, core.Subnets, "sharedsub", `'host_routes':[{'destination':'0.0.0.0/0','nexthop':'`+address+`'}]`))
	f.equal("blocks once the subnet's owner sends everyone there", lent(), "[1 1 1]")
	f.check(f.update(admin, core.Subnets, "sharedsub", `'host_routes':[]`))
	f.equal("blocks afterwards", lent(), "[0 0 1]")
}
