package core_test

import (
	"slices"
	"testing"

	"neutrino/control/core"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const fromPool = `'ip_version':4,'subnetpool_id':'$pool'`

// scoped gives alice $net and $sub (198.51.100.0/25), from the shared $pool, behind $router. $public is in the same $scope.
func scoped(t *testing.T) *fixture {
	f := newFixture(t, core.Config{})
	create(f, admin, core.AddressScopes, "scope", `'ip_version':4`)
	create(f, admin, core.SubnetPools, "edge", `'address_scope_id':'$scope','prefixes':['203.0.113.0/24'],'default_prefixlen':24`)
	create(f, admin, core.SubnetPools, "pool", `'address_scope_id':'$scope','prefixes':['198.51.100.0/24'],'default_prefixlen':25,'shared':true`)
	create(f, admin, core.Networks, "public", `'router:external':true,'provider:network_type':'flat','provider:physical_network':'wan'`)
	create(f, admin, core.Subnets, "publicsub", `'network_id':'$public','ip_version':4,'subnetpool_id':'$edge'`)
	create(f, alice, core.Networks, "net", ``)
	create(f, alice, core.Subnets, "sub", `'network_id':'$net',`+fromPool)
	create(f, alice, core.Routers, "router", withGateway)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router", `'subnet_id':'$sub'`))
	return f
}

// announces checks a router's scoped prefixes, and whether the latest write told its hosts to fetch it.
func (f *fixture) announces(name, want string, told bool) {
	f.Helper()
	views := read(f, func(tx *core.Tx) ([]model.Router, error) { return core.ViewRouters(tx, []string{f.ids[name]}) })
	f.equal("the scoped prefixes of "+name, views[0].ScopedPrefixes, want)
	if told != slices.ContainsFunc(f.logged, func(c rpc.Change) bool { return c.Verb == rpc.RoutersUpdated && c.ID == f.ids[name] }) {
		f.Errorf("the hosts of %s should be told: %t; the log has %v", name, told, f.logged)
	}
}

func TestScopedPrefixesFollowPoolsAndGateways(t *testing.T) {
	f := scoped(t)
	f.announces("router", "[198.51.100.0/25]", true)
	create(f, bob, core.Routers, "bystander", withGateway)
	create(f, admin, core.AddressScopes, "other", `'ip_version':4`)
	for _, pool := range []string{"pool", "edge"} {
		for _, elsewhere := range []string{`null`, `'$other'`} {
			f.check(f.update(admin, core.SubnetPools, pool, `'address_scope_id':`+elsewhere))
			f.announces("router", "[]", true)
			f.check(f.update(admin, core.SubnetPools, pool, `'address_scope_id':'$scope'`))
			f.announces("router", "[198.51.100.0/25]", true)
			f.announces("bystander", "[]", false)
		}
	}
	f.check(f.update(alice, core.Routers, "router", `'external_gateway_info':{}`))
	f.announces("router", "[]", true)
	f.check(f.update(alice, core.Routers, "router", withGateway))
	f.announces("router", "[198.51.100.0/25]", true)
	f.check(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`))
	f.announces("router", "[]", true)
}

func TestOnlyTheRouterAtTheGatewayAddressHasAPrefix(t *testing.T) {
	f := scoped(t)
	create(f, alice, core.Routers, "second", withGateway)
	create(f, alice, core.Ports, "port", `'network_id':'$net','fixed_ips':[{'ip_address':'198.51.100.2'}]`)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "second", `'port_id':'$port'`))
	f.announces("second", "[]", true)

	const move = `'gateway_ip':'198.51.100.2','allocation_pools':[{'start':'198.51.100.9','end':'198.51.100.99'}]`
	f.refused(f.update(alice, core.Subnets, "sub", move), "GatewayIpInUse")
	f.check(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`))
	f.check(f.update(alice, core.Subnets, "sub", move))
	f.announces("second", "[198.51.100.0/25]", true)
}

func TestScopedPrefixesFollowTheExternalNetworksSubnets(t *testing.T) {
	const slaac = `'ip_version':6,'subnetpool_id':'$pool6','ipv6_address_mode':'slaac','ipv6_ra_mode':'slaac'`
	f := scoped(t)
	create(f, admin, core.AddressScopes, "scope6", `'ip_version':6`)
	create(f, admin, core.SubnetPools, "pool6", `'address_scope_id':'$scope6','prefixes':['2001:db8::/48'],'shared':true`)
	create(f, alice, core.Subnets, "sub6", `'network_id':'$net',`+slaac)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router", `'subnet_id':'$sub6'`))
	f.announces("router", "[198.51.100.0/25]", true)
	create(f, admin, core.Subnets, "public6", `'network_id':'$public',`+slaac)
	f.announces("router", "[198.51.100.0/25 2001:db8::/64]", true)
	f.check(f.remove(admin, core.Subnets, "public6"))
	f.announces("router", "[198.51.100.0/25]", true)
}

func TestOtherRoutersAddNothingToAChangeOfScope(t *testing.T) {
	f := scoped(t)
	leaveAndReturn := func() (work int) {
		for _, scope := range []string{`null`, `'$scope'`} {
			f.check(f.update(admin, core.SubnetPools, "pool", `'address_scope_id':`+scope))
			work += f.written.Work()
		}
		return work
	}
	before := leaveAndReturn()
	mustBulk(f, core.Routers, 20, withGateway)
	if after := leaveAndReturn(); after > before+10 {
		t.Errorf("20 routers took the work from %d to %d", before, after)
	}
}

func TestAReleasedPrefixWaitsForTheHostsThatHadIt(t *testing.T) {
	f := scoped(t)
	f.beat("h1", model.FeatureReleases)
	f.beat("h2", model.FeatureReleases)
	f.confirm("h1", "router")
	f.check(f.act(alice, "PUT routers/{id}/remove_router_interface", "router", `'subnet_id':'$sub'`))
	f.check(f.remove(alice, core.Subnets, "sub"))
	released := f.releases().Releases[0]
	f.equal("the release", []any{released.Prefix, released.From}, "[198.51.100.0/25 [{router router}]]")

	create(f, bob, core.Networks, "bobs", ``)
	bobDraws := func(more string) error {
		_, err := tryCreate(f, bob, core.Subnets, "drawn", `'network_id':'$bobs',`+fromPool+more)
		return err
	}
	f.waitsFor("h1", bobDraws(`,'cidr':'198.51.100.64/26'`))
	f.waitsFor("h1", bobDraws(`,'prefixlen':24`))
	f.check(bobDraws(``))
	f.equal("another project's subnet", get(f, core.Subnets, "drawn").CIDR, "198.51.100.128/25")
	f.waitsFor("h1", bobDraws(``))
	f.equal("the same project's", create(f, alice, core.Subnets, "sub", `'network_id':'$net',`+fromPool).CIDR, "198.51.100.0/25")
	f.check(f.remove(alice, core.Subnets, "sub"))
	f.confirm("h1", "router")
	f.check(bobDraws(``))
}
