//go:build root

package packet

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

// At a kilobit a second, a frame of largeFrame bytes takes ten seconds to earn. The burst lets three pass, the last by overdrawing.
const largeFrame = 1250

var threeFrames = model.Limits{Bits: &model.Rate{PerSecond: 1, Burst: 25}}

func filled(p packet) packet { return p.sized(largeFrame - ethernetSize) }

// policy returns its id. Call apply once it is attached.
func (c *cloud) policy(policy model.QoSPolicy) string {
	policy.Number = c.number()
	policy.ID = fmt.Sprint("policy", policy.Number)
	c.policies = append(c.policies, &policy)
	return policy.ID
}

// sending is a packet that a node can send again and again, and where it arrives.
type sending struct {
	from, to *node
	packet   packet
}

func (v conversation) forth() sending { return sending{v.client, v.server, filled(v.request)} }
func (v conversation) back() sending  { return sending{v.server, v.client, filled(v.response)} }

func (s sending) passes() *delivery {
	s.from.c.t.Helper()
	result := s.from.send(s.packet)
	result.at(s.to)
	return result
}

// shareThreeFrames checks that they draw on one bucket.
func shareThreeFrames(all ...sending) {
	all[0].from.c.t.Helper()
	for i := range 3 {
		all[i%len(all)].passes()
	}
	for _, s := range all {
		s.from.send(s.packet).dropped("bandwidth_limit")
	}
}

func (h *host) policed(t *testing.T, object model.Number) [2]uint64 {
	counters, err := h.ReadCounters()
	must(t, err)
	counter := counters[loader.CounterKey{Object: object}]
	return [2]uint64{counter.PolicedIn, counter.PolicedOut}
}

func TestKernelAPortIsLimitedInEachDirection(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		v := a.connect(opening(udp, a.at(f, 4000), b.at(f, 53)))
		a.QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames})
		c.apply()
		shareThreeFrames(v.forth())
		for range 4 {
			v.back().passes()
		}
		a.QoSPolicyID = c.policy(model.QoSPolicy{Ingress: threeFrames, Egress: model.Limits{Bits: &model.Rate{PerSecond: 10_000_000}}})
		c.apply()
		shareThreeFrames(v.back())
		v.forth().passes()
		equal(c.t, "the packets over the limits", c.h1.policed(c.t, a.Number), [2]uint64{1, 1})
	})
}

func TestTheLowestLimitHolds(t *testing.T) {
	loose := model.QoSPolicy{Egress: model.Limits{Bits: &model.Rate{PerSecond: 1_000_000}}}
	tight := model.QoSPolicy{Egress: threeFrames}
	for name, limit := range map[string]func(*cloud, *node){
		"the network's": func(c *cloud, _ *node) { c.green.QoSPolicyID = c.policy(tight) },
		"an enforced one": func(c *cloud, a *node) {
			a.QoSPolicyID, c.green.QoSPolicyID, c.green.QoSEnforced = c.policy(loose), c.policy(tight), true
		},
		"the port's": func(c *cloud, a *node) {
			a.QoSPolicyID, c.green.QoSPolicyID, c.green.QoSEnforced = c.policy(tight), c.policy(loose), true
		},
		"the record's": func(c *cloud, a *node) {
			a.QoSPolicyID, a.sent.Bits = c.policy(loose), loader.Rate{ThousandsPerSecond: 1, BurstThousands: 25}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, wiring{})
			a, b := c.port(c.h1, c.green, 10), c.port(c.h2, c.blue, 11)
			v := a.connect(opening(udp, a.at(v4, 4000), b.at(v4, 53)))
			limit(c, a)
			c.apply()
			shareThreeFrames(v.forth())
		})
	}
}

func TestKernelAPacketRateCountsSegments(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11).in(c.group(ingress(v4, tcp, 80)))
	v := a.connect(opening(tcp, a.at(v4, 4000), b.at(v4, 80)))
	a.QoSPolicyID = c.policy(model.QoSPolicy{Egress: model.Limits{Packets: &model.Rate{PerSecond: 1}}})
	c.apply()
	// These are half a minute's packets. Their recipient refuses them, so that they are never cut up.
	a.sendUnfinished(v.request.withTarget(b.at(v4, 81)).sized(30_000), 1).dropped("ingress_denied")
	a.send(v.request).dropped("packet_rate_limit")
}

func TestNeighboursCannotUseUpAPortsAllowance(t *testing.T) {
	nearAndFar(t, func(c *cloud, f family, a, b *node) {
		v := a.connect(opening(udp, a.at(f, 4000), b.at(f, 53)))
		b.QoSPolicyID = c.policy(model.QoSPolicy{Ingress: threeFrames})
		b.in(c.group(ingress(f, udp, 53)))
		asking := slices.Concat(question(a.MAC, a.addresses[f], address(c.blue, f, 99)), make([]byte, largeFrame))
		for range 40 {
			a.send(filled(v.request.withTarget(b.at(f, 54)))).dropped("ingress_denied")
			c.enter(b.host, b.leg, asking).ends(exit{b.Name, asking})
		}
		shareThreeFrames(v.forth())
		c.enter(b.host, b.leg, asking).ends(exit{b.Name, asking})
	})
}

func TestLinkControlSurvivesALimitButIsNoWayRoundIt(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.blue.Subnets[v4].EnableDHCP = true
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		v := a.connect(opening(udp, a.at(f, 4000), b.at(f, 53)))
		a.QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames})
		c.apply()
		shareThreeFrames(v.forth())
		equal(c.t, "the answers", len(a.ask(b.addresses[f]).framesAt(a.Name)), 1)
		a.send(opening(udp, at(ip("0.0.0.0"), 68), at(ip("255.255.255.255"), 67)).via(broadcast)).punted(loader.PuntConfiguration)

		padded := slices.Concat(question(a.MAC, a.addresses[f], b.addresses[f]), make([]byte, 60_000))
		a.sendFrame(padded)
		for i := 0; !slices.Contains(a.sendFrame(padded).drops, "bandwidth_limit"); i++ {
			if i == 10 {
				c.t.Fatal("padded questions pass the limit")
			}
		}
	})
}

func TestAFloatingIPIsLimitedAtItsPort(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h2, c.blue, 10), c.port(c.h1, c.blue, 11), c.outside
		floating := a.float(20)
		in, out := x.connect(opening(udp, x.at(v4, 4000), at(floating, 53))), a.connect(opening(udp, a.at(v4, 4000), x.at(v4, 53)))
		inside := a.connect(opening(udp, a.at(v4, 4000), b.at(v4, 53)))
		a.FloatingIPs[0].QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames, Ingress: threeFrames})
		c.apply()
		shareThreeFrames(in.forth(), out.back(), sending{x, a, filled(in.request.withSource(x.at(v4, 4001)))})
		shareThreeFrames(in.back(), out.forth(), sending{a, x, filled(out.request.withSource(a.at(v4, 4001)))})
		inside.works()
		equal(c.t, "the packets over the limits", c.h2.policed(c.t, a.FloatingIPs[0].Number), [2]uint64{3, 3})

		a.FloatingIPs[0].QoSPolicyID = ""
		c.apply()
		in.works()
		out.works()
	})
}

// everywhere has a port on each host: the gateway's, another with a link, and one without.
func (c *cloud) everywhere(network *model.Network) (ports []*node) {
	for i, h := range c.hosts {
		ports = append(ports, c.port(h, network, byte(10+i)))
	}
	return ports
}

// shareEachWay checks that the conversations work, share one bucket in each direction, and work again once the limit is gone.
func (c *cloud) shareEachWay(policyID *string, all ...conversation) {
	c.t.Helper()
	*policyID = c.policy(model.QoSPolicy{Egress: threeFrames, Ingress: threeFrames})
	c.apply()
	var forth, back []sending
	for _, v := range all {
		forth, back = append(forth, v.forth()), append(back, v.back())
	}
	shareThreeFrames(forth...)
	shareThreeFrames(back...)
	*policyID = ""
	c.apply()
	for _, v := range all {
		v.works()
	}
}

func TestCoreAGatewaysLimitHoldsForAllHosts(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		var all []conversation
		for _, a := range c.everywhere(c.blue) {
			all = append(all, a.share(4).connect(opening(udp, a.at(f, 4000), c.outside.at(f, 53))))
		}
		c.shareEachWay(&c.router.Gateway.QoSPolicyID, all...)
	})
}

func TestAGatewaysLimitLeavesOtherTrafficAlone(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h2, c.blue, 10).share(4), c.port(c.h2, c.green, 10), c.outside
		b.float(20)
		masked := a.connect(opening(udp, a.at(v4, 4000), x.at(v4, 53)))
		c.router.Gateway.QoSPolicyID = c.policy(model.QoSPolicy{Ingress: threeFrames})
		c.apply()
		masked.forth().passes().crosses()
		c.router.Gateway.QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames, Ingress: threeFrames})
		c.apply()
		shareThreeFrames(masked.forth())
		shareThreeFrames(masked.back())
		a.connect(opening(udp, a.at(v4, 4000), b.at(v4, 53))).works()
		floating := b.connect(opening(udp, b.at(v4, 4000), x.at(v4, 53)))
		floating.works()
		floating.forth().passes().crosses()
	})
}

func TestTheLimitOfAFloatingIPWithManyPortsHoldsForAllHosts(t *testing.T) {
	t.Run("VIP", func(t *testing.T) {
		onBothHooks(t, func(c *cloud) {
			b := c.balance(c.blue, v4, 100, model.RoundRobin, c.everywhere(c.blue)...)
			front := at(b.port.float(20), 80)
			var all []conversation
			for port := range uint16(3) {
				all = append(all, c.outside.connect(opening(tcp, c.outside.at(v4, 4000+port), front)))
			}
			c.shareEachWay(&b.port.FloatingIPs[0].QoSPolicyID, all...)
		})
	})
	t.Run("forwardings", func(t *testing.T) {
		onBothHooks(t, func(c *cloud) {
			var all []conversation
			for i, a := range c.everywhere(c.blue) {
				port := uint16(80 + i)
				all = append(all, c.outside.connect(opening(tcp, c.outside.at(v4, 4000), at(a.forward(*only(port), *only(8080)), port))))
			}
			c.shareEachWay(&c.router.ForwardedIPs[0].QoSPolicyID, all...)
		})
	})
}

func TestAVIPOnAnExternalNetworkHasThatNetworksLimit(t *testing.T) {
	call := func(c *cloud, f family, b balancer) (all []conversation) {
		for port := range uint16(6) {
			all = append(all, c.outside.connect(opening(tcp, c.outside.at(f, 4000+port), b.front)))
		}
		return all
	}
	t.Run("members", func(t *testing.T) {
		inBothFamilies(t, func(c *cloud, f family) {
			c.shareEachWay(&c.public.QoSPolicyID, call(c, f, c.balance(c.public, f, 100, model.RoundRobin, c.everywhere(c.blue)...))...)
		})
	})
	t.Run("proxies", func(t *testing.T) {
		onBothHooks(t, func(c *cloud) {
			b := c.balance(c.public, v4, 100, model.RoundRobin)
			b.Provider, b.Listeners[0].Frontend, b.pool.Backend = model.ProviderHAProxy, &model.Frontend{}, &model.Backend{}
			for i, h := range c.hosts[:2] {
				entry := c.port(h, c.public, byte(10+i))
				entry.DeviceOwner, entry.FixedIPs, entry.addresses = model.OwnerProxy, nil, [2]netip.Addr{b.VIP}
				b.Proxies = append(b.Proxies, model.Proxy{Host: h.Name, PortID: entry.ID})
			}
			c.apply()
			byProxy := map[*node]conversation{}
			for port := uint16(4000); len(byProxy) < 2 && port < 4100; port++ {
				v := c.outside.connect(opening(tcp, c.outside.at(v4, port), b.front))
				byProxy[v.server] = v
			}
			equal(c.t, "the proxies that serve", len(byProxy), 2)
			c.shareEachWay(&c.public.QoSPolicyID, slices.Collect(maps.Values(byProxy))...)
		})
	})
	t.Run("a router's subnet", func(t *testing.T) {
		c := newCloud(t, wiring{})
		c.router.Interfaces = append(c.router.Interfaces, model.RouterInterface{NetworkID: c.public.ID, MAC: c.mac(), FixedIPs: fixedIPs(c.public, 7), AdminStateUp: true})
		c.public.RouterIDs, c.router.GatewayHosts = []string{c.router.ID}, []string{"h2", "h1"}
		b := c.balance(c.public, v4, 100, model.RoundRobin, c.port(c.h1, c.blue, 10))
		v := call(c, v4, b)[0]
		c.public.QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames, Ingress: threeFrames})
		c.apply()
		shareThreeFrames(v.forth())
		shareThreeFrames(v.back())
		equal(t, "what the VIP's host has dropped", c.h1.policed(t, b.Number), [2]uint64{1, 1})
	})
	t.Run("another active host", func(t *testing.T) {
		c := newCloud(t, wiring{})
		b := c.balance(c.public, v4, 100, model.RoundRobin, c.everywhere(c.blue)...)
		b.Hosts = []string{"h2", "h1"}
		c.public.QoSPolicyID = c.policy(model.QoSPolicy{Egress: threeFrames})
		c.apply()
		all := call(c, v4, b)
		shareThreeFrames(all[0].back(), all[1].back(), all[2].back())
		equal(t, "what h2 has dropped", c.h2.policed(t, b.Number), [2]uint64{0, 3})
	})
}

// A member on the VIP's own network has its full MTU, which the tunnel to the active host lacks.
func TestADetourTellsAVIPsMemberWhatIsTooBig(t *testing.T) {
	c := newCloud(t, wiring{})
	member := c.port(c.h2, c.public, 10)
	b := c.balance(c.public, v4, 100, model.RoundRobin, member)
	c.public.QoSPolicyID = c.policy(model.QoSPolicy{Egress: model.Limits{Bits: &model.Rate{PerSecond: 1_000_000}}})
	c.apply()
	v := c.outside.connect(opening(tcp, c.outside.at(v4, 4000), b.front))
	answer := member.send(v.response.sized(1500)).counting("too_big").at(member)
	equal(t, "the answer", []any{answer.is(tooBig), answer.detail}, []any{true, uint32(c.blue.MTU)})
}

// The clients' router and the VIP's have different gateway hosts, so a packet makes two detours.
func TestClientsInTheCloudMeetTheLimitsOfBothEnds(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		red := c.network("red", "10.0.2.0/24", "fd00:2::/64")
		theirs := c.addRouter(6, red)
		theirs.GatewayHosts = []string{"h2", "h1"}
		b := c.balance(c.blue, v4, 100, model.RoundRobin, c.everywhere(c.blue)...)
		front := at(b.port.float(20), 80)
		loose := model.Limits{Bits: &model.Rate{PerSecond: 1_000_000}}
		theirs.Gateway.QoSPolicyID = c.policy(model.QoSPolicy{Egress: loose, Ingress: loose})
		b.port.FloatingIPs[0].QoSPolicyID = theirs.Gateway.QoSPolicyID
		var masked, plain []conversation
		for i, client := range c.everywhere(red) {
			masked = append(masked, client.share(4).connect(opening(tcp, client.at(v4, 4000), front)))
			server := c.port(c.hosts[(i+1)%3], c.green, byte(10+i))
			theirs.Routes = []model.Route{{Destination: c.green.Subnets[v6].CIDR, NextHop: c.router.Gateway.FixedIPs[v6].Address}}
			c.router.Routes = []model.Route{{Destination: red.Subnets[v6].CIDR, NextHop: theirs.Gateway.FixedIPs[v6].Address}}
			c.apply()
			plain = append(plain, client.connect(opening(tcp, client.at(v6, 4000), server.at(v6, 80))))
		}
		c.shareEachWay(&b.port.FloatingIPs[0].QoSPolicyID, masked...)
		c.shareEachWay(&c.router.Gateway.QoSPolicyID, plain...)
		c.shareEachWay(&theirs.Gateway.QoSPolicyID, slices.Concat(masked, plain)...)
	})
}

func TestAClientKeepsItsMemberWhenItsGatewayGetsALimit(t *testing.T) {
	c := newCloud(t, wiring{})
	client, front := c.port(c.h2, c.green, 10).share(4), at(c.balance(c.blue, v4, 100, model.RoundRobin, c.everywhere(c.blue)...).port.float(20), 80)
	var all []conversation
	for port := range uint16(9) {
		all = append(all, client.connect(opening(tcp, client.at(v4, 4000+port), front)))
	}
	c.router.Gateway.QoSPolicyID = c.policy(model.QoSPolicy{Egress: model.Limits{Bits: &model.Rate{PerSecond: 1_000_000}}})
	c.apply()
	for _, v := range all {
		v.works()
	}
}

func TestTheEndOfADetourSaysWhatIsTooBig(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		c.blue.MTU = 1300
		c.router.Gateway.QoSPolicyID = c.policy(model.QoSPolicy{Egress: model.Limits{Bits: &model.Rate{PerSecond: 1_000_000}}})
		client, server := c.port(c.h2, c.green, 10).share(4), c.port(c.h3, c.blue, 10)
		v := client.connect(opening(udp, client.at(v4, 4000), at(server.float(20), 53)))
		client.send(v.request.sized(1300)).at(server)
		answer := client.send(v.request.sized(1301)).counting("too_big").at(client)
		equal(c.t, "the answer", []any{answer.is(tooBig), answer.detail}, []any{true, uint32(1300)})
	})
}

func TestKernelMarkingKeepsECNAndChecksums(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		const dscp, ecn = 26, 2
		c.inheritDSCP = true
		a := c.port(c.h3, c.blue, 10).share(4)
		a.QoSPolicyID = c.policy(model.QoSPolicy{DSCP: new(uint8(dscp))})
		for _, b := range []*node{c.port(c.h3, c.blue, 11), c.port(c.h2, c.green, 11), c.outside} {
			for _, protocol := range []uint8{tcp, udp} {
				v := a.connect(opening(protocol, a.at(f, 4000), b.at(f, 80)))
				v.request.class, v.seen.class, v.response.class = 46<<2|ecn, dscp<<2|ecn, 0
				a.send(v.request).reaches(b, v.seen)
				a.sendUnfinished(v.request, 0).reaches(b, v.seen)
				equal(c.t, "the class of a reply", b.send(v.response).at(a).class, 0)
			}
		}
	})
}

func TestAPublicAddressMarksLastUnlessThePortsMarkIsEnforced(t *testing.T) {
	c := newCloud(t, wiring{})
	marking := func(dscp uint8) string { return c.policy(model.QoSPolicy{DSCP: &dscp}) }
	a, x := c.port(c.h2, c.blue, 10).share(4), c.outside
	has := func(f family, dscp uint8) {
		t.Helper()
		c.apply()
		// The second goes by what the first has left in its flow.
		for range 2 {
			equal(t, "the class", a.send(opening(udp, a.at(f, 4000), x.at(f, 53))).crosses().at(x).class, dscp<<2)
		}
	}
	c.blue.QoSPolicyID = marking(8)
	has(v4, 8)
	c.router.Gateway.QoSPolicyID = marking(10)
	has(v4, 10)
	has(v6, 10)
	a.float(20)
	has(v4, 8)
	a.FloatingIPs[0].QoSPolicyID = marking(12)
	has(v4, 12)
	c.blue.QoSEnforced, c.blue.QoSImposed = true, true
	has(v4, 8)
	a.FloatingIPs[0].QoSImposed = true
	has(v4, 12)
	c.public.QoSPolicyID, c.public.QoSEnforced, c.public.QoSImposed = marking(14), true, true
	has(v4, 14)

	// An admin marks the port. Its owner marks all else, and shares the networks, which enforces their policies.
	a.QoSPolicyID, a.QoSImposed = marking(16), true
	c.blue.QoSImposed, c.public.QoSImposed, a.FloatingIPs[0].QoSImposed = false, false, false
	has(v4, 16)
	has(v6, 16)
}
