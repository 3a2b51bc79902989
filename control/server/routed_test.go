package server

import (
	"net/netip"
	"testing"
	"time"

	"neutrino/control/core"
	"neutrino/control/rpc"
)

// routeWAN has registered hosts reach wan by routing.
func (c *cloud) routeWAN(hosts ...host) {
	c.Helper()
	for _, h := range hosts {
		call(c, h.name, rpc.TunnelSync, rpc.Endpoint{TunnelIP: netip.MustParseAddr("192.0.2." + h.name[1:]), PhysicalNetworks: wan, RoutedNetworks: wan})
	}
}

// edges registers h1 to h4 on wan, of which the first few route it. $router has the first three.
func edges(t *testing.T, routing int) (*cloud, []host) {
	c, hosts := routed(t, Config{}), []host{{"h1", "", wan}, {"h2", "", wan}, {"h3", "", wan}, {"h4", "", wan}}
	for _, h := range hosts {
		c.register(h)
	}
	c.routeWAN(hosts[:routing]...)
	return c, hosts
}

func (c *cloud) reportActive(hosts ...string) {
	for _, host := range hosts {
		c.reportRole(host, rpc.HAActive)
	}
}

func (c *cloud) expectRoles(hosts, states string) {
	c.Helper()
	c.expect(200, "GET routers/$router/l3-agents", "", "agents.*.host", hosts, "agents.*.ha_state", states)
}

func TestAHostSaysWhichNetworksItRoutes(t *testing.T) {
	c, _ := edges(t, 0)
	c.forgetCasts()
	endpoint := rpc.Endpoint{TunnelIP: netip.MustParseAddr("192.0.2.1"), PhysicalNetworks: wan, RoutedNetworks: []string{"wan", "dmz"}}
	_, err := rpc.TunnelSync.Do(t.Context(), c.caller("h1"), endpoint)
	c.fails(err, `routes "dmz", which is not among its physical networks`)
	endpoint.PhysicalNetworks = []string{"wan", "lan", "dmz"}
	call(c, "h1", rpc.TunnelSync, endpoint)
	hosts := call(c, "h1", rpc.TunnelSync, endpoint).Tunnels
	c.equal("routed networks", [][]string{hosts[0].RoutedNetworks, hosts[1].RoutedNetworks}, "[[dmz wan] []]")
	endpoint.RoutedNetworks = nil
	c.equal("once it bridges them", call(c, "h1", rpc.TunnelSync, endpoint).Tunnels[0].RoutedNetworks, "[]")
	c.equal("casts", c.heard(rpc.ScopeAll), "[tunnel_update tunnel_update]")
}

func TestOnlyAnAdminGivesARoutedNetworkASubnet(t *testing.T) {
	c, hosts := edges(t, 0)
	alice := c.tenant("alice", "alpha", "member")
	c.make("hers", "networks", `'project_id':'$alpha','router:external':true,'provider:network_type':'vlan','provider:physical_network':'wan','provider:segmentation_id':7`)
	subnet := func(cidr string) string {
		return wrap("subnets", `'network_id':'$hers','ip_version':4,'cidr':'`+cidr+`'`)
	}
	c.expectAs(alice, 201, "POST subnets", subnet("198.51.100.0/25"))
	c.routeWAN(hosts[3])
	c.expectAs(alice, 403, "POST subnets", subnet("198.51.100.128/25"))
	c.expect(201, "POST subnets", subnet("198.51.100.128/25"))
}

func TestListsFollowTheNumberOfGatewayHosts(t *testing.T) {
	c, hosts := edges(t, 0)
	c.make("lb", "lbaas/loadbalancers", `'vip_network_id':'$public'`)
	c.make("chosen", "routers", withGateway)
	c.expect(204, "DELETE agents/$"+c.router("chosen").GatewayHosts[0]+"_l3/l3-routers/$chosen", "")
	for count, want := range map[int]string{core.MaxGatewayHosts: "[4 4 2]", 1: "[1 1 2]"} {
		c.check(c.Close())
		c.settings.GatewayHosts = count
		c.start()
		c.pass(time.Second, hosts...)
		c.equal("lengths", []int{len(c.router("router").GatewayHosts), len(c.balancer("lb").Hosts), len(c.router("chosen").GatewayHosts)}, want)
		c.equal("the first host", c.router("router").GatewayHosts[0], "h1")
	}
}

func TestEveryHostThatRoutesCanBeActive(t *testing.T) {
	c, hosts := edges(t, 4)
	c.reportActive("h1", "h3")
	c.expectRoles("[h1 h2 h3]", "[active standby active]")
	before := c.sequence()
	c.reportActive("h1", "h3")
	c.equal("writes for what is known", c.sequence()-before, "0")
	c.reportActive("h2")
	c.reportRole("h3", rpc.HAStandby)
	c.pass(core.DefaultAgentDownTime, hosts[1:]...)
	c.expectRoles("[h1 h2 h3]", "[standby active standby]")
}

func TestOneHostThatBridgesIsActiveBesideThem(t *testing.T) {
	c, hosts := edges(t, 1)
	c.reportActive("h2", "h3", "h1")
	c.expectRoles("[h1 h2 h3]", "[active standby active]")
	c.expect(200, "PUT drains/h1", "")
	c.pass(5*time.Second, hosts...)
	c.expect(200, "GET drains/h1", "", "drain.routers", "[]")
}

func TestARoutedDrainNeedsNoNewReport(t *testing.T) {
	c, hosts := edges(t, 4)
	c.make("lb", "lbaas/loadbalancers", `'vip_network_id':'$public'`)
	for _, host := range []string{"h3", "h2", "h1"} {
		c.reportActive(host)
		call(c, host, rpc.UpdateHALoadBalancersStates, rpc.HAStates{c.ids["lb"]: rpc.HAActive})
	}
	c.expect(200, "PUT drains/h1", "")
	c.check(c.Schedule(c.Context()))
	c.expectRoles("[h2 h3 h4 h1]", "[active active standby active]")
	c.expect(200, "GET drains/h1", "", "drain.routers", "[$router]", "drain.loadbalancers", "[$lb]")
	c.pass(5*time.Second, hosts...)
	c.expectRoles("[h2 h3 h4]", "[active active standby]")
	c.expect(200, "GET drains/h1", "", "drain.routers", "[]", "drain.loadbalancers", "[]")

	// What a host reported before it left a list does not count when it is back.
	c.expect(200, "DELETE drains/h1", "")
	c.expect(200, "PUT drains/h2", "")
	c.expectRoles("[h3 h4 h1 h2]", "[active standby standby active]")
}

func TestARoutedDrainWaitsWhileNoOtherHostIsActive(t *testing.T) {
	for name, lose := range map[string]func(*cloud){
		"the other stands by": func(c *cloud) {
			c.expect(200, "PUT drains/h1", "")
			c.reportRole("h2", rpc.HAStandby)
		},
		"the other is drained too": func(c *cloud) {
			c.expect(200, "PUT drains/h2", "")
			c.expect(200, "PUT drains/h1", "")
			c.reportActive("h2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, hosts := edges(t, 4)
			c.reportActive("h1", "h2")
			lose(c)
			c.pass(10*time.Second, hosts...)
			listed := c.router("router").GatewayHosts
			c.equal("the last host", listed[len(listed)-1], "h1")
			c.expect(200, "GET drains/h1", "", "drain.routers", "[$router]")
			c.reportActive("h3")
			c.expect(200, "GET drains/h1", "", "drain.routers", "[]")
		})
	}
}
