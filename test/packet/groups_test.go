//go:build root

package packet

import (
	"testing"

	"neutrino/control/model"
)

// nearAndFar runs a test with a client on h1 and a server on the same host, and then on another.
func nearAndFar(t *testing.T, test func(c *cloud, f family, client, server *node)) {
	for i, name := range []string{"one host", "two hosts"} {
		t.Run(name, func(t *testing.T) {
			inBothFamilies(t, func(c *cloud, f family) { test(c, f, c.port(c.h1, c.blue, 10), c.port(c.hosts[i], c.blue, 11)) })
		})
	}
}

func TestCoreGroupsAreStateful(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		a.in(c.egressOnly)
		b.in(c.group(ingress(f, tcp, 80), ingress(f, udp, 80)), c.group(ingress(f, sctp, 80), ingress(f, f.icmp(), echo[f])))
		for _, protocol := range []uint8{tcp, udp, sctp, f.icmp()} {
			open := a.connect(opening(protocol, a.at(f, 4000), b.at(f, 80)))
			open.works()
			if protocol != f.icmp() {
				a.send(opening(protocol, a.at(f, 4000), b.at(f, 81))).dropped("ingress_denied")
				b.send(open.response.withTarget(a.at(f, 4001))).dropped("egress_denied")
			}
		}
		a.send(opening(gre, a.at(f, 0), b.at(f, 0))).dropped("ingress_denied")
		a.send(opening(tcp, a.at(1-f, 4000), b.at(1-f, 80))).dropped("ingress_denied")
		b.in(c.open).send(opening(f.icmp(), b.at(f, 4000), a.at(f, 0))).dropped("ingress_denied")
	})
}

func TestWhatOVSDeliversIsFiltered(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11).in(c.group(ingress(v4, udp, 53)))
	for _, mac := range []model.MAC{b.MAC, broadcast} {
		p := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 53)).via(mac))
		c.enter(c.h1, b.leg, p.frame()).ends(exit{b.Name, p.frame()})
		c.enter(c.h1, b.leg, p.withTarget(b.at(v4, 54)).frame()).dropped("ingress_denied")
	}
}

func TestOpenFlowsObeyARuleChange(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		web := c.group(ingress(f, tcp, 22), ingress(f, tcp, 80), ingress(f, udp, 80))
		b.in(web)
		kept := a.connect(opening(tcp, a.at(f, 4000), b.at(f, 22)))
		cut := []conversation{a.connect(opening(tcp, a.at(f, 4000), b.at(f, 80))), a.connect(opening(udp, a.at(f, 4000), b.at(f, 80)))}
		web.Rules = web.Rules[:1]
		c.apply()
		kept.works()
		for _, v := range cut {
			a.send(v.request).dropped("ingress_denied")
		}
		a.in()
		a.send(kept.request).dropped("egress_denied")
	})
}

// A server that may send anything must not win a revoked connection back by speaking first.
func TestARevokedFlowCannotBeReopenedFromItsOtherEnd(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		for _, protocol := range []uint8{tcp, udp} {
			b.in(c.open)
			v := a.connect(opening(protocol, a.at(f, 4000), b.at(f, 80)))
			b.in(c.egressOnly)
			for range 2 {
				b.send(v.response).dropped("ingress_denied")
				a.send(v.request).dropped("ingress_denied")
			}
			b.in(c.open)
			v.works()
		}
		b.in(c.egressOnly).connect(opening(tcp, b.at(f, 80), a.at(f, 4000))).works()
	})
}

func TestRemoteGroupsFollowTheirMembers(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		clients, rule := c.group(), ingress(f, tcp, 80)
		rule.RemoteGroupID = clients.ID
		b.in(c.group(rule))
		first := opening(tcp, a.at(f, 4000), b.at(f, 80))
		a.send(first).dropped("ingress_denied")
		v := a.in(c.open, clients).connect(first)
		a.in(c.open).send(v.request).dropped("ingress_denied")
	})
}

func TestOnlyErrorsAboutALiveFlowAreRelated(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		a.in(c.egressOnly)
		b.in(c.group(everything(model.Ingress)...))
		p := opening(udp, a.at(f, 4000), b.at(f, 53))
		refusal := p.icmpError(portUnreachable, b.addresses[f], 0)
		b.send(refusal).dropped("no_flow")
		a.send(p).reaches(b, p)
		b.send(refusal).reaches(a, refusal)

		b.unfiltered().send(p.withSource(a.at(f, 4001)).icmpError(portUnreachable, b.addresses[f], 0)).dropped("no_flow")
		b.send(p.reply().icmpError(portUnreachable, b.addresses[f], 0).withTarget(a.at(f, 0))).dropped("malformed")
	})
}

// Rules and health checks trust a router's inside addresses, so the outside must not be able to use one.
func TestTheOutsideCannotPoseAsAnInsideAddress(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		rule := ingress(v4, udp, 80)
		rule.RemotePrefix = c.blue.Subnets[v4].CIDR
		probe, a := c.port(c.h1, c.blue, 250), c.port(c.h2, c.blue, 10).in(c.group(rule))
		probe.DeviceOwner = model.OwnerProbe
		floating, x := a.float(20), c.outside
		vip := c.balance(c.blue, v4, 100, model.RoundRobin, a).port.float(21)
		x.send(opening(udp, at(ip("10.0.0.77"), 4000), at(floating, 80))).dropped("spoofed_source")
		x.send(opening(udp, probe.at(v4, 4000), at(vip, 80))).dropped("spoofed_source")
		public := c.balance(c.public, v4, 30, model.RoundRobin, a)
		x.send(opening(udp, at(ip("10.0.0.77"), 4000), public.front)).dropped("spoofed_source")

		// Without SNAT, inside clients do reach a floating IP under their own addresses. Health checks never do.
		c.router.EnableSNAT = false
		c.apply()
		x.send(opening(udp, probe.at(v4, 4000), at(floating, 22))).dropped("ingress_denied")
		c.port(c.h1, c.blue, 11).connect(opening(udp, at(ip("10.0.0.11"), 4000), at(floating, 80))).works()
	})
}
