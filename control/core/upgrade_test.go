package core_test

import (
	"slices"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func (f *fixture) upgrade() (notes []string) {
	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) (err error) {
		notes, err = core.Upgrade(tx, nil)
		return err
	}))
	return notes
}

func TestAVIPsPortLeavesTheDefaultGroupUnlessItIsChosen(t *testing.T) {
	f := routed(t, core.Config{})
	groups := func(port string) []string { return get(f, core.Ports, port).SecurityGroupIDs }
	f.ids["default"] = create(f, alice, core.Ports, "born", `'network_id':'$net'`).SecurityGroupIDs[0]
	create(f, alice, core.SecurityGroups, "web", ``)
	create(f, alice, core.Ports, "both", `'network_id':'$net','security_groups':['$default','$web']`)
	create(f, alice, core.Ports, "none", `'network_id':'$net','security_groups':[]`)
	for port, want := range map[string][2]string{"born": {"[]", "[default]"}, "both": {"[web]", "[web]"}, "none": {"[]", "[]"}} {
		create(f, alice, core.LoadBalancers, "lb", `'vip_port_id':'$`+port+`'`)
		f.equal("the groups of the VIP on "+port, groups(port), want[0])
		f.check(f.remove(alice, core.LoadBalancers, "lb"))
		f.equal("the groups of "+port+" afterwards", groups(port), want[1])
	}

	// A server of the earlier release may still run after the first of this one has started.
	f.upgrade()
	create(f, alice, core.LoadBalancers, "lb", `'vip_port_id':'$born'`)
	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error {
		port := must(core.Ports.Get(tx, f.ids["born"]))
		port.SecurityGroupIDs = []string{f.ids["default"]}
		return core.Ports.Put(tx, port)
	}))
	f.upgrade()
	f.equal("the groups that an earlier server left", groups("born"), "[]")

	f.check(f.update(alice, core.Ports, "born", `'security_groups':['$default']`))
	if !slices.ContainsFunc(f.logged, func(c rpc.Change) bool { return c.Verb == rpc.UpdateVIP && c.Scope == rpc.ObjectScope(f.ids["lb"]) }) {
		t.Errorf("the load balancer's hosts are not told of its groups, only %v", f.logged)
	}
	f.upgrade()
	f.equal("the groups that were chosen", groups("born"), "[default]")
}

func TestAFixedAddressHasOneFloatingIP(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, admin, core.Networks, "public2", `'router:external':true`)
	create(f, admin, core.Subnets, "sub2", `'network_id':'$public2','ip_version':4,'cidr':'198.51.100.0/24'`)
	create(f, alice, core.Routers, "router2", `'external_gateway_info':{'network_id':'$public2'}`)
	create(f, alice, core.Ports, "leg", `'network_id':'$net'`)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router2", `'port_id':'$leg'`))
	create(f, alice, core.Ports, "port", `'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.8'},{'ip_address':'10.0.0.9'}]`)
	const at8, at9, taken = `'port_id':'$port','fixed_ip_address':'10.0.0.8'`, `'port_id':'$port','fixed_ip_address':'10.0.0.9'`, "FloatingIPPortAlreadyAssociated"
	first := create(f, alice, core.FloatingIPs, "older", `'floating_network_id':'$public',`+at8)
	refuseCreate(f, taken, alice, core.FloatingIPs, `'floating_network_id':'$public2',`+at8)
	create(f, alice, core.FloatingIPs, "newer", `'floating_network_id':'$public2'`)
	f.refused(f.update(alice, core.FloatingIPs, "newer", at8), taken)
	f.check(f.update(alice, core.FloatingIPs, "newer", at9))
	f.refused(f.update(alice, core.FloatingIPs, "newer", `'fixed_ip_address':'10.0.0.8'`), taken)

	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error { // as schema 1 allowed
		second := must(core.FloatingIPs.Get(tx, f.ids["newer"]))
		second.FixedAddress = first.FixedAddress
		return core.FloatingIPs.Put(tx, second)
	}))
	inForce := func() (ids []string) {
		for _, floating := range read(f, func(tx *core.Tx) ([]model.Port, error) { return core.ViewPorts(tx, []string{f.ids["port"]}) })[0].FloatingIPs {
			ids = append(ids, floating.ID)
		}
		return ids
	}
	f.equal("the operator's notes", len(f.upgrade()), "1")
	f.equal("in force", inForce(), "[newer]")
	f.equal("the other's status", get(f, core.FloatingIPs, "older").Status, "ERROR")
	f.check(f.update(alice, core.FloatingIPs, "older", `'description':'it can still be edited'`))
	f.check(f.remove(alice, core.FloatingIPs, "newer"))
	f.equal("in force once that has gone", inForce(), "[older]")
}
