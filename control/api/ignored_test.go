package api_test

import (
	"testing"

	"neutrino/control/core"
)

func TestWhatWouldHaveNoEffectOnAPortIsRefused(t *testing.T) {
	c := world(t)
	c.ids["vip"] = c.expect(200, "alice", "GET lbaas/loadbalancers/$loadbalancer", "").get("loadbalancer.vip_port_id")
	c.ids["holder"] = c.expect(200, "admin", "GET ports?device_id=$floatingip", "").get("ports.0.id")
	c.make("spare", "alice", "ports", `'network_id':'$net'`)
	c.make("borrowed", "alice", "ports", `'network_id':'$net','admin_state_up':false`)
	c.make("trusted", "alice", "ports", `'network_id':'$net','device_owner':'network:dhcp'`, "port_security_enabled", "false")
	const option, pair = `'extra_dhcp_opts':[{'opt_name':'hostname','opt_value':'x'}]`, `'allowed_address_pairs':[{'ip_address':'10.0.0.99'}]`

	c.expect(400, "alice", "POST lbaas/loadbalancers", `{'loadbalancer':{'vip_port_id':'$borrowed'}}`)
	c.expect(200, "alice", "PUT ports/$borrowed", wrap("ports", `'admin_state_up':true,`+option))
	c.make("lb", "alice", "lbaas/loadbalancers", `'vip_port_id':'$borrowed'`)
	for _, idle := range [][2]string{
		{"vip", `'admin_state_up':false`}, {"holder", `'admin_state_up':false`},
		{"vip", option}, {"holder", option}, {"interface", option}, {"borrowed", pair},
		{"trusted", `'port_security_enabled':true`}, {"spare", `'device_owner':'network:dhcp'`},
		{"spare", `'binding:profile':{'capabilities':['switchdev']}`},
	} {
		c.refused(400, "HTTPBadRequest", "admin", "PUT ports/$"+idle[0], wrap("ports", idle[1]))
	}

	// Clients send back what they have read, and an earlier release stored such things.
	c.write(func(tx *core.Tx) error {
		port, err := core.Ports.Get(tx, c.ids["spare"])
		if err != nil {
			return err
		}
		port.DeviceOwner, port.Profile = "network:dhcp", map[string]any{"trusted": true}
		return core.Ports.Put(tx, port)
	})
	c.expect(200, "admin", "PUT ports/$spare", wrap("ports", `'port_security_enabled':true,'binding:profile':{'trusted':true,'rack':4}`))
	c.refused(400, "HTTPBadRequest", "alice", "PUT ports/$spare", wrap("ports", `'security_groups':['$security_group']`))
	c.expect(200, "alice", "PUT ports/$borrowed", wrap("ports", `'admin_state_up':true,'allowed_address_pairs':[],`+option))
}

func TestWhatWouldHaveNoEffectElsewhereIsRefused(t *testing.T) {
	c := world(t)
	const slaac = `'network_id':'$net','ip_version':6,'cidr':'fd00::/64','ipv6_address_mode':'slaac'`
	const narrow = `'allocation_pools':[{'start':'fd00::10','end':'fd00::20'}]`
	c.expect(400, "alice", "POST subnets", wrap("subnets", slaac+","+narrow))
	c.expect(400, "alice", "POST subnets", wrap("subnets", slaac+`,'dns_nameservers':['10.0.0.53']`))
	c.make("slaac", "alice", "subnets", slaac+`,'allocation_pools':[{'start':'fd00::2','end':'fd00::ffff:ffff:ffff:ffff'}]`)
	c.expect(400, "alice", "PUT subnets/$slaac", wrap("subnets", narrow))
	c.expect(400, "alice", "PUT subnets/$sub", wrap("subnets", `'dns_nameservers':['fd00::53']`))

	c.expect(400, "admin", "PUT quotas/alpha", `{'quota':{'network':1,'force':false}}`)
	c.expect(400, "admin", "PUT quotas/alpha", `{'quota':{'network':1,'check_limit':true}}`)
	c.expect(200, "admin", "PUT quotas/alpha", `{'quota':{'network':2,'check_limit':true}}`)
	c.expect(200, "admin", "PUT quotas/alpha", `{'quota':{'network':1}}`)
}

func TestEveryListHeedsItsQuery(t *testing.T) {
	c := world(t)
	c.expect(200, "admin", "PUT quotas/alpha", `{'quota':{'network':9}}`)
	c.expect(200, "alice", "GET extensions?alias=dvr&alias=quotas&fields=alias", "", "extensions", "[map[alias:dvr] map[alias:quotas]]")
	c.expect(200, "alice", "GET extensions?alias=dvr", "", "extensions.*.name", "[Distributed Virtual Router]")
	c.expect(200, "alice", "GET service-providers?default=False", "", "service_providers.*.name", "[haproxy]")
	c.expect(200, "alice", "GET lbaas/providers?name=amphora&fields=name", "", "providers", "[map[name:amphora]]")
	c.expect(200, "admin", "GET quotas?tenant_id=beta", "", "quotas", "[]")
	c.expect(200, "admin", "GET network-ip-availabilities?ip_version=4&network_id=$net", "", "network_ip_availabilities.*.network_id", "[$net]")
	for _, list := range []string{"extensions", "service-providers", "lbaas/providers", "quotas", "availability_zones", "network-ip-availabilities"} {
		c.expect(400, "admin", "GET "+list+"?colour=red", "")
	}
}
