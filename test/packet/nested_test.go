//go:build root

package packet

import (
	"testing"

	"neutrino/control/model"
)

// nest returns a network behind a router that has no gateway, and that reaches the cloud's over green.
func (c *cloud) nest() *model.Network {
	deep := c.network("deep", "10.0.2.0/24", "fd00:2::/64")
	inner := c.addRouter(6, deep, c.green)
	inner.Gateway, inner.Interfaces[1].FixedIPs = nil, fixedIPs(c.green, 2)
	inner.Routes = []model.Route{{Destination: cidr("0.0.0.0/0"), NextHop: address(c.green, v4, 1)}}
	c.router.Routes = []model.Route{{Destination: deep.Subnets[v4].CIDR, NextHop: address(c.green, v4, 2)}}
	return deep
}

func TestCoreTheRouterAtWhichAPacketLeavesTranslatesIt(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		deep, neighbour := c.nest(), c.port(c.h1, c.blue, 10)
		for i, h := range c.hosts {
			a := c.port(h, deep, 10+byte(i))
			c.lend(c.router, h, 2)
			equal(c.t, "the source by SNAT", a.call(tcp, 4000).seen.from.Addr(), address(c.public, v4, 5))
			floating := a.floatAt(c.router, 20+byte(i))
			equal(c.t, "the source by its floating IP", a.call(tcp, 4001).seen.from, at(floating, 4001))
			c.outside.connect(opening(tcp, c.outside.at(v4, 4000), at(floating, 80))).works()
			equal(c.t, "the source inside", a.connect(opening(tcp, a.at(v4, 4002), neighbour.at(v4, 80))).seen.from, a.at(v4, 4002))
		}
	})
}

func TestARouterTranslatesOnlyWhatItRoutesBack(t *testing.T) {
	c := newCloud(t, wiring{})
	a := c.port(c.h1, c.nest(), 10)
	c.lend(c.router, c.h1, 2)
	v := a.call(udp, 4000)
	c.router.Routes = nil
	c.apply()
	for _, result := range []*delivery{a.send(v.request), c.outside.send(v.response)} {
		if len(result.drops) != 1 || len(result.framesAt(a.Name))+len(result.framesAt(c.outside.Name)) > 0 && result.drops[0] != "port_closed" {
			t.Errorf("without a route back: %v", result)
		}
	}
}

func TestEveryFirewallBeforeAFurtherRoutersAddressApplies(t *testing.T) {
	for i, name := range []string{"outer", "inner"} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, wiring{})
			a, x := c.port(c.h2, c.nest(), 10), c.outside
			floating, router := a.floatAt(c.router, 20), c.routers[i]
			rules := []model.FirewallRule{v4.rule(model.FirewallAllow, 80)}
			router.Firewalls = []model.FirewallGroup{{ID: "wall", Number: c.number(), AdminStateUp: true, IngressRules: rules, EgressRules: rules}}
			router.Interfaces[1-i].FirewallID = "wall"
			c.apply()
			x.connect(opening(tcp, x.at(v4, 4000), at(floating, 80))).works()
			a.call(tcp, 4000).works()
			x.send(opening(tcp, x.at(v4, 4000), at(floating, 81))).dropped("firewall_denied")
			a.send(opening(tcp, a.at(v4, 4000), x.at(v4, 81))).dropped("firewall_denied")
		})
	}
}
