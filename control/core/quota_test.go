package core_test

import (
	"testing"

	"neutrino/control/core"
)

func TestEveryKindThatAMemberCanCreateHasAFiniteQuota(t *testing.T) {
	for _, collection := range core.Register().Collections {
		// A QoS policy has room for five rules.
		if spec := collection.Spec(); spec.Parent != core.QoSPolicies && !spec.AdminOnly && (!spec.Quota || core.BuiltinQuotas[spec.Singular] <= 0) {
			t.Errorf("a project may have any number of %s", spec.Plural)
		}
	}
}

func TestPublicAddressesCountHoweverTheyAreTaken(t *testing.T) {
	f := routed(t, core.Config{DefaultQuotas: map[string]int{"floatingip": 4}})
	const (
		floating = `'floating_network_id':'$public'`
		gateway  = `'external_gateway_info':{'network_id':'$public'}`
		one      = `{'subnet_id':'$publicsub'}`
		outside  = `'address':'203.0.113.250','protocol_port':80,'subnet_id':'$publicsub'`
	)
	f.check(f.update(admin, core.Networks, "public", `'shared':true`))
	create(f, alice, core.FloatingIPs, "floating", floating)
	create(f, alice, core.Ports, "port", `'network_id':'$public'`)
	create(f, alice, core.LoadBalancers, "lb", `'vip_network_id':'$public'`)
	create(f, alice, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN'`)
	create(f, alice, core.Routers, "inner", ``)

	refuseCreate(f, "OverQuota", alice, core.FloatingIPs, floating)
	refuseCreate(f, "OverQuota", alice, core.Routers, gateway)
	refuseCreate(f, "OverQuota", alice, core.Ports, `'network_id':'$public'`)
	refuseCreate(f, "OverQuota", alice, core.LoadBalancers, `'vip_network_id':'$public'`)
	f.refused(f.update(alice, core.Routers, "inner", gateway), "OverQuota")
	f.refused(f.update(alice, core.Ports, "port", `'fixed_ips':[`+one+`,`+one+`]`), "OverQuota")
	create(f, alice, core.Ports, "private", `'network_id':'$net'`)
	create(f, bob, core.Routers, "bobs", gateway)

	// A full quota stands in the way of neither the operator's new subnets nor a gateway that moves.
	create(f, admin, core.Subnets, "slaac", `'network_id':'$public','ip_version':6,'cidr':'2001:db8:1::/64','ipv6_address_mode':'slaac'`)
	create(f, admin, core.Networks, "public2", `'router:external':true`)
	f.check(f.update(alice, core.Routers, "router", `'external_gateway_info':{'network_id':'$public2'}`))
	create(f, admin, core.Subnets, "sub2", `'network_id':'$public2','ip_version':4,'cidr':'198.51.100.0/24'`)

	f.check(f.remove(alice, core.Ports, "port"))
	refuseCreate(f, "OverQuota", alice, core.Ports, `'network_id':'$public','fixed_ips':[`+one+`,`+one+`]`)
	_, err := tryCreate(f, admin, core.Members, "pool/member", outside)
	f.refused(err, "OverQuota")
	f.check(f.remove(alice, core.FloatingIPs, "floating"))
	create(f, admin, core.Members, "pool/member", outside)
	refuseCreate(f, "OverQuota", alice, core.FloatingIPs, floating)
	f.check(f.remove(alice, core.Pools, "pool"))

	// One transaction counts once, and then follows what it adds and removes.
	f.refused(f.Write(f.Context(), alice, func(tx *core.Tx) error {
		port := must(core.Ports.CreateFrom(tx, "", f.input(`'network_id':'$public'`)))
		first := must(core.FloatingIPs.CreateFrom(tx, "", f.input(floating)))
		f.check(core.Ports.Remove(tx, port.ID))
		f.check(core.FloatingIPs.Remove(tx, first.ID))
		must(core.Routers.CreateFrom(tx, "", f.input(gateway)))
		must(core.FloatingIPs.CreateFrom(tx, "", f.input(floating)))
		_, err := core.Ports.CreateFrom(tx, "", f.input(`'network_id':'$public'`))
		return err
	}), "OverQuota")
}

func TestEachProxyOnAnExternalNetworkIsCharged(t *testing.T) {
	// The gateway, two probe ports and five proxies leave none.
	f := routed(t, core.Config{GatewayHosts: 5, DefaultQuotas: map[string]int{"floatingip": 8}})
	create(f, alice, core.LoadBalancers, "lb", `'vip_network_id':'$net','provider':'haproxy'`)
	create(f, admin, core.Pools, "pool", `'loadbalancer_id':'$lb','protocol':'TCP','lb_algorithm':'ROUND_ROBIN',
		'members':[{'address':'203.0.113.250','protocol_port':80,'subnet_id':'$publicsub'}]`)
	refuseCreate(f, "OverQuota", alice, core.FloatingIPs, `'floating_network_id':'$public'`)
}
