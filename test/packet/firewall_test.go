//go:build root

package packet

import (
	"fmt"
	"testing"

	"neutrino/control/model"
)

func (f family) rule(action model.FirewallAction, port uint16) model.FirewallRule {
	return model.FirewallRule{Action: action, IPVersion: f.version(), Protocol: tcp, DestinationPorts: only(port)}
}

// firewalls gives the router's interfaces on blue and green a group each, which allows nothing yet.
func (c *cloud) firewalls() (blue, green *model.FirewallGroup) {
	for i := range c.router.Interfaces {
		id := fmt.Sprint("firewall", i)
		c.router.Firewalls = append(c.router.Firewalls, model.FirewallGroup{ID: id, Number: c.number(), AdminStateUp: true})
		c.router.Interfaces[i].FirewallID = id
	}
	return &c.router.Firewalls[0], &c.router.Firewalls[1]
}

func TestCoreBothOfARoutersFirewallsApply(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, b := c.port(c.h1, c.blue, 10).unfiltered(), c.port(c.h2, c.green, 10)
		blue, green := c.firewalls()
		blue.EgressRules = []model.FirewallRule{f.rule("allow", 80), f.rule("allow", 81), f.rule("reject", 83)}
		green.IngressRules = []model.FirewallRule{f.rule("allow", 80), f.rule("allow", 82)}
		c.apply()
		to := func(port uint16) packet { return opening(tcp, a.at(f, 4000), b.at(f, port)) }
		v := a.connect(to(80))
		v.works()
		a.send(to(81)).dropped("firewall_denied")
		a.send(to(82)).dropped("firewall_denied")
		a.send(to(83)).counting("firewall_rejected").reaches(a, to(83).icmpError(portUnreachable, address(c.blue, f, 1), 0))
		b.send(opening(tcp, b.at(f, 4000), a.at(f, 80))).dropped("firewall_denied")
		a.send(to(80).withSource(c.outside.at(f, 4000))).dropped("spoofed_source")

		// What is not forwarded is not filtered.
		ping := opening(icmp4, a.at(f, 7), at(address(c.blue, f, 1), 0))
		a.send(ping).reaches(a, ping.reply())
		a.connect(to(22).withTarget(c.port(c.h2, c.blue, 11).at(f, 22))).works()

		green.AdminStateUp = false
		c.apply()
		b.send(v.response).dropped("firewall_denied")
		a.send(v.request).dropped("firewall_denied")
	})
}

func TestFirewallsSeeInsideAddresses(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, x := c.port(c.h3, c.blue, 10), c.outside
		vip := c.balance(c.blue, v4, 100, model.RoundRobin, a)
		blue, _ := c.firewalls()
		blue.IngressRules = []model.FirewallRule{v4.rule("allow", 22), v4.rule("allow", 80), v4.rule("reject", 23)}
		blue.EgressRules = []model.FirewallRule{v4.rule("allow", 443)}
		blue.IngressRules[0].Destination, blue.EgressRules[0].Source = alone(a.addresses[v4]), alone(a.addresses[v4])
		blue.IngressRules[1].Destination = alone(vip.VIP)
		floating, front := a.float(20), vip.port.float(21)

		x.connect(opening(tcp, x.at(v4, 4000), at(floating, 22))).works()
		x.connect(opening(tcp, x.at(v4, 4000), at(front, 80))).works()
		a.connect(opening(tcp, a.at(v4, 4000), x.at(v4, 443))).works()
		x.send(opening(tcp, x.at(v4, 4000), at(floating, 80))).dropped("firewall_denied")
		a.send(opening(tcp, a.at(v4, 4000), x.at(v4, 80))).dropped("firewall_denied")
		rejected := opening(tcp, x.at(v4, 4000), at(floating, 23))
		x.send(rejected).counting("firewall_rejected").reaches(x, rejected.icmpError(portUnreachable, address(c.public, v4, 5), 0))
	})
}

func TestEveryRoutersFirewallOnTheWayApplies(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		beyond := c.network("beyond", "10.0.2.0/24", "fd00:2::/64")
		inner := c.addRouter(6, beyond, c.green)
		inner.Gateway, inner.Interfaces[1].FixedIPs = nil, fixedIPs(c.green, 2)
		inner.Routes = []model.Route{{Destination: cidr("::/0"), NextHop: address(c.green, v6, 1)}}
		c.router.Routes = []model.Route{{Destination: beyond.Subnets[v6].CIDR, NextHop: address(c.green, v6, 2)}}
		_, green := c.firewalls()
		green.IngressRules, green.EgressRules = []model.FirewallRule{v6.rule("allow", 22)}, []model.FirewallRule{v6.rule("allow", 443)}
		a, x := c.port(c.h2, beyond, 10), c.outside

		a.connect(opening(tcp, a.at(v6, 4000), x.at(v6, 443))).works()
		x.connect(opening(tcp, x.at(v6, 4000), a.at(v6, 22))).works()
		a.send(opening(tcp, a.at(v6, 4000), x.at(v6, 80))).dropped("firewall_denied")
		x.send(opening(tcp, x.at(v6, 4000), a.at(v6, 80))).dropped("firewall_denied")
	})
}
