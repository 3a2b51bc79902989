//go:build root

package packet

import (
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func (c *cloud) stateless(rules ...model.SecurityGroupRule) *model.SecurityGroup {
	group := c.group(rules...)
	group.Stateless = true
	return group
}

func egress(f family, protocol uint8, port uint16) model.SecurityGroupRule {
	rule := ingress(f, protocol, port)
	rule.Direction = model.Egress
	return rule
}

func (c *cloud) keepsNoFlow() {
	c.t.Helper()
	for _, h := range c.hosts {
		equal(c.t, "the flows of "+h.Name, len(h.flows(c.t)), 0)
	}
}

func TestCoreStatelessGroupsJudgeEachPacketAndKeepNoFlow(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a := c.port(c.h1, c.blue, 10).in(c.stateless(c.open.Rules...))
		for _, b := range []*node{c.port(c.h1, c.blue, 11), c.port(c.h2, c.green, 11)} {
			for _, protocol := range []uint8{tcp, udp} {
				first := opening(protocol, a.at(f, 4000), b.at(f, 80))
				b.in(c.stateless(ingress(f, protocol, 80)))
				b.send(a.send(first).at(b).reply()).dropped("egress_denied")
				b.in(c.stateless(ingress(f, protocol, 80), egress(f, protocol, 4000)))
				v := a.connect(first)
				v.works()
				a.send(first.withTarget(b.at(f, 81))).dropped("ingress_denied")
				b.send(v.response.withSource(at(address(b.network, f, 99), 80))).dropped("spoofed_source")
				b.in(c.stateless(egress(f, protocol, 4000)))
				a.send(v.request).dropped("ingress_denied")
			}
			b.in(c.stateless(ingress(f, f.icmp(), echo[f]), egress(f, f.icmp(), echoReply[f])))
			a.connect(opening(icmp4, a.at(f, 7), b.at(f, 0))).works()
		}
		c.keepsNoFlow()
	})
}

func TestAStatelessPortsFlowsAdmitNothing(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		x := c.outside
		masked, floating, forwarded, member := c.port(c.h2, c.blue, 10).share(4), c.port(c.h2, c.blue, 11), c.port(c.h2, c.blue, 12), c.port(c.h3, c.blue, 13)
		for port, first := range map[*node]packet{
			floating:  opening(tcp, x.at(v4, 4000), at(floating.float(20), 8080)),
			forwarded: opening(tcp, x.at(v4, 4000), at(forwarded.forward(*only(80), *only(8080)), 80)),
			member:    opening(tcp, x.at(v4, 4000), at(c.balance(c.blue, v4, 100, model.RoundRobin, member).port.float(21), 80)),
		} {
			in, out := ingress(v4, tcp, 8080), egress(v4, tcp, 4000)
			in.RemotePrefix, out.RemotePrefix = alone(x.addresses[v4]), alone(x.addresses[v4])
			port.in(c.stateless(out))
			x.send(first).dropped("ingress_denied")
			port.in(c.stateless(in, out))
			v := x.connect(first)
			v.works()
			port.in(c.stateless(in)).send(v.response).dropped("egress_denied")
			x.send(v.request).reaches(port, v.seen)
			port.in(c.stateless(out))
			x.send(v.request).dropped("ingress_denied")
		}

		first := opening(udp, masked.at(v4, 4000), x.at(v4, 53))
		seen := masked.in(c.stateless(egress(v4, udp, 53))).send(first).at(x)
		x.send(seen.reply()).dropped("ingress_denied")
		x.send(seen.icmpError(tooBig, x.onLink(v4), 1300)).at(masked)
		masked.in(c.stateless(egress(v4, udp, 53), ingress(v4, udp, 4000))).connect(first).works()
	})
}

func TestAStatelessPortKeepsTheFlowsThatOthersNeed(t *testing.T) {
	c := newCloud(t, wiring{})
	open := c.stateless(c.open.Rules...)
	a, b, other := c.port(c.h1, c.blue, 10).in(open), c.port(c.h2, c.green, 10).in(open), c.port(c.h2, c.green, 11).in(open)

	// A client keeps its member when nothing else remembers it.
	for i, network := range []*model.Network{c.blue, c.green} {
		front := c.balance(network, v4, 100, model.RoundRobin, b, other).front
		var open []conversation
		for port := range uint16(8) {
			open = append(open, a.connect(opening(tcp, a.at(v4, 5000+100*uint16(i)+port), front)))
		}
		kept := slices.DeleteFunc(c.h1.flows(t), func(flow loader.StoredFlow) bool { return flow.Member == 0 || flow.Tuple.Remote.Addr() != front.Addr() })
		equal(t, "the client's flows that name a member", len(kept), len(open))
	}

	// A reply leaves as its request came, although the port has a floating IP.
	c.router.EnableSNAT = false
	a.float(20)
	c.outside.connect(opening(tcp, c.outside.at(v4, 4000), a.at(v4, 80))).works()

	blue, green := c.firewalls()
	blue.EgressRules = []model.FirewallRule{v4.rule("allow", 80)}
	green.IngressRules = blue.EgressRules
	c.apply()
	v := a.connect(opening(tcp, a.at(v4, 4000), b.at(v4, 80)))
	v.works()
	b.send(opening(tcp, b.at(v4, 4000), a.at(v4, 80))).dropped("firewall_denied")
	a.in(c.stateless(everything(model.Egress)...))
	b.send(v.response).dropped("ingress_denied")
}

func TestOnlyTooBigNeedsNoStatelessRule(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		a.in(c.stateless(egress(f, udp, 53)))
		b.in(c.stateless(ingress(f, udp, 53)))
		p := opening(udp, a.at(f, 4000), b.at(f, 53))
		big, refusal := p.icmpError(tooBig, b.addresses[f], 1300), p.icmpError(portUnreachable, b.addresses[f], 0)
		b.send(big).reaches(a, big)

		b.in(c.stateless(c.open.Rules...))
		b.send(p.withTarget(b.at(f, 54)).icmpError(tooBig, b.addresses[f], 1300)).dropped("ingress_denied")
		b.send(p.withTarget(at(address(c.blue, f, 99), 53)).icmpError(tooBig, b.addresses[f], 1300)).dropped("no_flow")
		b.send(p.icmpError(tooBig, address(c.blue, f, 99), 1300)).dropped("spoofed_source")
		b.send(refusal).dropped("ingress_denied")
		a.in(c.stateless(ingress(f, f.icmp(), portUnreachable[f])))
		b.send(refusal).reaches(a, refusal)
		c.keepsNoFlow()
	})
}

func TestFragmentsShareAStatelessVerdict(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		a.in(c.stateless(everything(model.Egress)...))
		b.in(c.stateless(ingress(f, udp, 53)))
		p := a.addressed(opening(udp, a.at(f, 4000), b.at(f, 53))).sized(2000)
		for _, frame := range p.fragments(1000) {
			a.sendFrame(frame).ends(exit{b.Name, frame})
		}
		p.id++
		for _, frame := range p.withTarget(b.at(f, 54)).fragments(1000) {
			a.sendFrame(frame).dropped("ingress_denied")
		}
	})
}

func TestAStatelessMemberAnswersItsHealthChecks(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		probe, member := c.port(c.h1, c.blue, 250).unfiltered(), c.port(c.h2, c.blue, 10).in(c.stateless())
		probe.DeviceOwner = model.OwnerProbe
		b := c.balance(c.blue, f, 100, model.RoundRobin, member)
		member.ProjectID, b.ProjectID = "own", "own"
		monitor := func(kind string) {
			b.pool.Monitor = &model.HealthMonitor{Type: kind}
			c.apply()
		}
		monitor("TCP")
		check := opening(tcp, probe.at(f, 40000), member.at(f, 8080))
		probe.connect(check).works()
		member.send(opening(tcp, member.at(f, 8080), probe.at(f, 40001))).dropped("egress_denied")
		member.send(check.withTarget(member.at(f, 22)).reply()).dropped("egress_denied")
		member.send(check.withSource(c.port(c.h1, c.blue, 11).at(f, 40000)).reply()).dropped("egress_denied")

		monitor("UDP-CONNECT")
		probe.connect(opening(icmp4, probe.at(f, 7), member.at(f, 0))).works()
		refusal := probe.send(opening(udp, probe.at(f, 40000), member.at(f, 8080))).at(member).icmpError(portUnreachable, member.addresses[f], 0)
		member.send(refusal).reaches(probe, refusal)
	})
}

func TestConnectionsOutliveAChangeOfTheKindOfGroups(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		v := a.connect(opening(tcp, a.at(f, 4000), b.at(f, 80)))
		b.in(c.stateless(ingress(f, tcp, 80))).send(v.response).dropped("egress_denied")
		b.in(c.stateless(c.open.Rules...))
		v.works()
		later := a.connect(opening(tcp, a.at(f, 4001), b.at(f, 80)))
		b.in(c.open)
		v.works()
		later.works()
	})
}
