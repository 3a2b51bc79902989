package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// bulk creates objects in one write, and returns their ids and its work. Each %d is the object's place.
func bulk[T any](f *fixture, r *engine.Resource[T], count int, attributes string) (ids []string, work int, err error) {
	var written *store.Tx
	err = f.Write(f.Context(), alice, func(tx *core.Tx) error {
		written = tx.Tx
		for i := range count {
			object, err := r.CreateFrom(tx, "", f.input(strings.ReplaceAll(attributes, "%d", fmt.Sprint(i+1))))
			if err != nil {
				return err
			}
			ids = append(ids, r.ID(object))
		}
		return nil
	})
	return ids, written.Work(), err
}

func mustBulk[T any](f *fixture, r *engine.Resource[T], count int, attributes string) ([]string, int) {
	f.Helper()
	ids, work, err := bulk(f, r, count, attributes)
	f.check(err)
	return ids, work
}

func workOf[View any](f *fixture, view func(*core.Tx, []string) ([]View, error), ids ...string) int {
	return read(f, func(tx *core.Tx) (int, error) {
		_, err := view(tx, ids)
		return tx.Work(), err
	})
}

func quoted(ids []string) string { return "['" + strings.Join(ids, "','") + "']" }

const (
	plainSubnet = `'network_id':'$wide','ip_version':4,'cidr':'10.1.%d.0/30'`
	// memberSubnet has room for a probe port.
	memberSubnet = `'network_id':'$wide','ip_version':4,'cidr':'10.1.%d.0/29'`
	slaacSubnet  = `'network_id':'$wide','ip_version':6,'cidr':'fd00:%d::/64','ipv6_address_mode':'slaac','ipv6_ra_mode':'slaac'`
)

// attach gives $router an interface on each subnet, and returns the ports.
func (f *fixture) attach(subnetIDs []string) (portIDs []string) {
	for _, id := range subnetIDs {
		f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router", `'subnet_id':'`+id+`'`))
	}
	return read(f, func(tx *core.Tx) ([]string, error) {
		return core.Ports.FindIDs(tx, "service", f.ids["wide"]+"/"+model.OwnerRouterInterface)
	})
}

func (f *fixture) policy(rules int) {
	ids, _ := mustBulk(f, core.FirewallRules, rules, `'protocol':'tcp','destination_port':'%d'`)
	create(f, alice, core.FirewallPolicies, "policy", `'firewall_rules':`+quoted(ids))
}

func TestWorkIsLinear(t *testing.T) {
	for name, measure := range map[string]func(f *fixture, n int) int{
		"a bulk of subnets": func(f *fixture, n int) int {
			_, work := mustBulk(f, core.Subnets, n, plainSubnet)
			return work
		},
		"a bulk of subnets from a pool": func(f *fixture, n int) int {
			create(f, alice, core.SubnetPools, "pool", `'prefixes':['10.8.0.0/16'],'default_prefixlen':26`)
			_, work := mustBulk(f, core.Subnets, n, `'network_id':'$wide','ip_version':4,'subnetpool_id':'$pool'`)
			return work
		},
		"a bulk of SLAAC subnets under ports": func(f *fixture, n int) int {
			mustBulk(f, core.Ports, 4, `'network_id':'$wide'`)
			_, work := mustBulk(f, core.Subnets, n, slaacSubnet)
			return work
		},
		"a bulk of ports that fill as many subnets": func(f *fixture, n int) int {
			mustBulk(f, core.Subnets, n, plainSubnet)
			_, work := mustBulk(f, core.Ports, n, `'network_id':'$wide'`)
			return work
		},
		"a fetch of a load balancer with as many members as subnets": func(f *fixture, n int) int {
			subnets, _ := mustBulk(f, core.Subnets, n, memberSubnet)
			f.attach(subnets)
			create(f, alice, core.LoadBalancers, "lb", `'vip_subnet_id':'$sub'`)
			create(f, alice, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
			for i := range n {
				create(f, alice, core.Members, "pool/member", fmt.Sprintf(`'address':'10.1.%d.2','protocol_port':80`, i+1))
			}
			return workOf(f, core.ViewLoadBalancers, f.ids["lb"])
		},
		"a batch of as many members as the router has subnets": func(f *fixture, n int) int {
			subnets, _ := mustBulk(f, core.Subnets, n, memberSubnet)
			f.attach(subnets)
			create(f, alice, core.LoadBalancers, "lb", `'vip_subnet_id':'$sub'`)
			create(f, alice, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
			var members []string
			for i := range n {
				members = append(members, fmt.Sprintf(`{'address':'10.1.%d.2','protocol_port':80}`, i+1))
			}
			f.check(f.act(alice, "PUT lbaas/pools/{id}/members", "pool", `'members':[`+strings.Join(members, ",")+`]`))
			return f.written.Work()
		},
		"a bulk of ports beside as many routers": func(f *fixture, n int) int {
			create(f, alice, core.Subnets, "big", `'network_id':'$wide','ip_version':4,'cidr':'10.2.0.0/16'`)
			ports, _ := mustBulk(f, core.Ports, n, `'network_id':'$wide'`)
			for _, port := range ports {
				create(f, alice, core.Routers, "further", ``)
				f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "further", `'port_id':'`+port+`'`))
			}
			_, work := mustBulk(f, core.Ports, n, `'network_id':'$wide'`)
			return work
		},
		"a bulk of ports beside as many router interfaces": func(f *fixture, n int) int {
			subnets, _ := mustBulk(f, core.Subnets, n, plainSubnet)
			f.attach(subnets)
			_, work := mustBulk(f, core.Ports, n, `'network_id':'$wide','fixed_ips':[{'ip_address':'10.1.%d.2'}]`)
			return work
		},
		"a fetch of a router with a firewall of as many rules as interfaces": func(f *fixture, n int) int {
			subnets, _ := mustBulk(f, core.Subnets, n, plainSubnet)
			f.policy(n)
			create(f, alice, core.FirewallGroups, "group", `'ingress_firewall_policy_id':'$policy','ports':`+quoted(f.attach(subnets)))
			return workOf(f, core.ViewRouters, f.ids["router"])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const few, times = 12, 4
			work := map[int]int{}
			for _, n := range []int{few, few * times} {
				f := openFixture(t, core.Config{}).route()
				create(f, alice, core.Networks, "wide", ``)
				work[n] = measure(f, n)
			}
			if work[few*times] > work[few]*times*11/10 {
				t.Errorf("the work by size is %v", work)
			}
		})
	}
}

func TestABulkOfSubnetsWritesEachPortOnce(t *testing.T) {
	f := routed(t, core.Config{})
	f.ids["wide"] = f.ids["net"]
	create(f, alice, core.Ports, "port", `'network_id':'$net'`)
	mustBulk(f, core.Subnets, 10, slaacSubnet)
	port := get(f, core.Ports, "port")
	f.equal("addresses and revision", []any{len(port.FixedIPs), port.Revision}, "[11 2]")
}

func TestNetworksAndRoutersStopAt1024Subnets(t *testing.T) {
	const subnet = `'network_id':'$wide','ip_version':6,'cidr':'fd00:%d::/64'`
	f := routed(t, core.Config{})
	create(f, alice, core.Networks, "wide", ``)
	create(f, alice, core.Routers, "full", ``)
	subnets, _ := mustBulk(f, core.Subnets, 1024, subnet)
	refuseCreate(f, "OverQuota", alice, core.Subnets, fmt.Sprintf(subnet, 1025))

	for some := range slices.Chunk(subnets, 64) {
		create(f, alice, core.Ports, "port", `'network_id':'$wide','fixed_ips':[{'subnet_id':'`+strings.Join(some, `'},{'subnet_id':'`)+`'}]`)
		f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "full", `'port_id':'$port'`))
	}
	create(f, alice, core.Ports, "port", `'network_id':'$net'`)
	f.refused(f.act(alice, "PUT routers/{id}/add_router_interface", "full", `'port_id':'$port'`), "OverQuota")
}

func TestSLAACTakesNoPortOverItsLimitOfAddresses(t *testing.T) {
	f := routed(t, core.Config{})
	f.ids["wide"] = f.ids["net"]
	three := `'network_id':'$net','fixed_ips':[{'subnet_id':'$sub'},{'subnet_id':'$sub'},{'subnet_id':'$sub'}]`
	_, _, err := bulk(f, core.Subnets, 63, slaacSubnet)
	f.refused(err, "OverQuota")
	create(f, alice, core.Ports, "port", three)
	_, _, err = bulk(f, core.Subnets, 62, slaacSubnet)
	f.refused(err, "HTTPBadRequest")
	f.equal("addresses", len(get(f, core.Ports, "port").FixedIPs), "3")

	f.check(f.remove(alice, core.Ports, "port"))
	mustBulk(f, core.Subnets, 62, slaacSubnet)
	refuseCreate(f, "HTTPBadRequest", alice, core.Ports, three)
	f.equal("addresses", len(create(f, alice, core.Ports, "port", `'network_id':'$net'`).FixedIPs), "63")
	f.refused(f.update(alice, core.Ports, "port", strings.TrimPrefix(three, `'network_id':'$net',`)), "HTTPBadRequest")
}

func TestOthersPortsAddNothingToARoutersWork(t *testing.T) {
	f := routed(t, core.Config{})
	before := workOf(f, core.ViewRouters, f.ids["router"])
	create(f, alice, core.Networks, "wide", ``)
	mustBulk(f, core.Ports, 10, `'network_id':'$wide','device_id':'$router'`)
	f.equal("the work of a fetch", workOf(f, core.ViewRouters, f.ids["router"]), fmt.Sprint(before))
}

func TestAnInterfaceCostsNothingForThePortsBehindOthers(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, alice, core.Networks, "wide", ``)
	subnets, _ := mustBulk(f, core.Subnets, 1, plainSubnet)
	attachAndDetach := func() (work int) {
		for _, action := range []string{"add", "remove"} {
			f.check(f.act(alice, "PUT routers/{id}/"+action+"_router_interface", "router", `'subnet_id':'`+subnets[0]+`'`))
			work += f.written.Work()
		}
		return work
	}
	before := attachAndDetach()
	mustBulk(f, core.Ports, 50, `'network_id':'$net'`)
	if after := attachAndDetach(); after > before+10 {
		t.Errorf("50 ports took the work from %d to %d", before, after)
	}
}

func TestFirewallsKeepFetchesWithinBounds(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, alice, core.Networks, "wide", ``)
	subnets, _ := mustBulk(f, core.Subnets, 33, plainSubnet)
	f.policy(128)
	for i, port := range f.attach(subnets) {
		_, err := tryCreate(f, alice, core.FirewallGroups, "group", `'ingress_firewall_policy_id':'$policy','ports':['`+port+`']`)
		if i < 32 {
			f.check(err)
		} else {
			f.refused(err, "OverQuota")
		}
	}
	if work := workOf(f, core.ViewRouters, f.ids["router"]); work > 4*128 {
		t.Errorf("32 groups with one policy of 128 rules took %d steps", work)
	}
	err := f.Read(f.Context(), admin, func(tx *core.Tx) error {
		_, err := core.ViewRouters(tx, slices.Repeat([]string{f.ids["router"]}, core.MaxFetchSize/(32*128)+1))
		return err
	})
	if err == nil || !strings.Contains(err.Error(), "ask for fewer") {
		t.Errorf("a fetch over the limit got %v", err)
	}
}

// The documents promise these bulks, so they must fit into the work that no deadline ends.
func TestTheUsualBulksAreAssured(t *testing.T) {
	f := routed(t, core.Config{})
	create(f, alice, core.Networks, "wide", ``)
	f.attach([]string{create(f, alice, core.Subnets, "big", `'network_id':'$wide','ip_version':4,'cidr':'10.2.0.0/16'`).ID})
	create(f, alice, core.SecurityGroups, "group", ``)
	const tenth = 100 // of the largest bulk
	_, ports := mustBulk(f, core.Ports, tenth, `'network_id':'$wide'`)
	_, rules := mustBulk(f, core.SecurityGroupRules, tenth, `'security_group_id':'$group','direction':'ingress','protocol':'tcp','port_range_min':%d,'port_range_max':%d`)
	if assured := f.Store.Deadlines.AssuredWork; max(ports, rules)*11 > assured {
		t.Errorf("%d ports take %d steps and as many rules %d, of %d", tenth, ports, rules, assured)
	}
}

func TestPortsThatWaitForSNATCostNoMore(t *testing.T) {
	const blocks = 40
	f := routed(t, core.Config{SNATPorts: model.PortRange{Min: 1024, Max: 1023 + blocks*model.SNATBlockSize}})
	_, served := mustBulk(f, core.Ports, blocks, `'network_id':'$net'`)
	if _, waiting := mustBulk(f, core.Ports, blocks, `'network_id':'$net'`); waiting > served*11/10 {
		t.Errorf("ports that get a block take %d steps, and as many that wait %d", served, waiting)
	}
}
