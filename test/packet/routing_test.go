//go:build root

package packet

import (
	"net/netip"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func TestCoreRoutingHappensOnTheSendersHost(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, near, far := c.port(c.h2, c.blue, 10), c.port(c.h2, c.green, 10), c.port(c.h3, c.green, 11)
		for _, options := range []bool{false, true} {
			for b, tunnels := range map[*node][]string{near: nil, far: {"h2>h3"}} {
				p := opening(udp, a.at(f, 4000), b.at(f, 53))
				p.options = options
				want := p.hops(1).via(b.MAC)
				want.fromMAC = c.router.Interfaces[1].MAC
				a.send(p).ends(exit{b.Name, want.frame()}).crosses(tunnels...)
				b.send(p.reply()).reaches(a, p.reply().hops(1))
			}
		}
	})
}

func TestKernelARouterBehavesLikeOne(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, b, x := c.port(c.h1, c.blue, 10).in(c.egressOnly), c.port(c.h2, c.green, 10), c.outside
		near, gateway := address(c.blue, f, 1), address(c.public, f, 5)
		for _, own := range []netip.Addr{near, address(c.green, f, 1), gateway} {
			ping := opening(f.icmp(), a.at(f, 7), at(own, 0)).withTTL(1)
			a.send(ping).reaches(a, ping.reply())
			trace := opening(udp, a.at(f, 4000), at(own, 33434))
			a.send(trace).counting("port_closed").reaches(a, trace.icmpError(portUnreachable, own, 0))
		}
		ping := opening(f.icmp(), x.at(f, 7), at(gateway, 0))
		x.send(ping).reaches(x, ping.reply())

		p := opening(udp, a.at(f, 4000), b.at(f, 53))
		a.send(p.withTTL(2)).reaches(b, p.withTTL(1))
		for _, size := range []int{60, 61, 500} {
			last := p.withTTL(1).sized(size)
			a.send(last).counting("ttl_exceeded").reaches(a, last.icmpError(timeExceeded, near, 0))
		}
		a.send(p.reply().icmpError(portUnreachable, a.addresses[f], 0).withTTL(1)).dropped("ttl_exceeded")

		c.green.MTU = 1300
		c.apply()
		a.send(p.sized(1300)).reaches(b, p.sized(1300).hops(1))
		a.send(p.sized(1301)).counting("too_big").reaches(a, p.sized(1301).icmpError(tooBig, near, 1300))

		c.router.Gateway = nil
		c.apply()
		lost := p.withTarget(x.at(f, 53))
		a.send(lost).counting("no_route").reaches(a, lost.icmpError(netUnreachable, near, 0))
	})
}

func TestErrorsAreRateLimitedForEachPort(t *testing.T) {
	const perSecond = 100
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11)
	expiring := func(n *node) packet {
		return n.addressed(opening(udp, n.at(v4, 4000), at(ip("10.0.1.9"), 53)).withTTL(1))
	}
	frame, start := expiring(a).frame(), loader.Now()
	for range 900 {
		a.device.write(t, offload{}, frame)
	}
	seconds, result := int(loader.Now()-start)+1, c.follow(c.h1)
	if answers := len(result.exits); answers < perSecond || answers > perSecond*seconds || len(result.drops) != 900 {
		t.Errorf("%d answers and %d drops in %d seconds", answers, len(result.drops), seconds)
	}
	b.send(expiring(b)).counting("ttl_exceeded").at(b)
	c.elapse(1)
	a.sendFrame(frame).counting("ttl_exceeded").at(a)
}

func TestExtraRoutesLeadToAppliancesAndOtherRouters(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, appliance := c.port(c.h1, c.blue, 10), c.port(c.h2, c.green, 10).unfiltered()
		beyond := c.network("beyond", "10.0.2.0/24", "fd00:2::/64")
		prefix := beyond.Subnets[f].CIDR
		c.router.Routes = []model.Route{{Destination: prefix, NextHop: appliance.addresses[f]}}
		b := c.port(c.h3, beyond, 10)
		p := opening(udp, a.at(f, 4000), b.at(f, 53))
		a.send(p).reaches(appliance, p.hops(1))
		appliance.send(p.reply()).reaches(a, p.reply().hops(1))

		second := c.addRouter(6, beyond, c.green)
		second.Interfaces[1].FixedIPs = fixedIPs(c.green, 2)
		c.router.Routes[0].NextHop = address(c.green, f, 2)
		c.apply()
		a.send(p).reaches(b, p.withTTL(anyTTL))

		nowhere := alone(c.outside.addresses[f])
		c.router.Routes = []model.Route{{Destination: nowhere, NextHop: address(c.green, f, 2)}}
		second.Routes = []model.Route{{Destination: nowhere, NextHop: address(c.green, f, 1)}}
		c.apply()
		a.send(p.withTarget(c.outside.at(f, 53))).counting("ttl_exceeded").at(a)
	})
}

func TestRoutedAddressesCrossTheGatewayUntranslated(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.router.EnableSNAT = f == v6
		for i, h := range c.hosts {
			a, x := c.port(h, c.blue, 10+byte(i)), c.outside
			out := opening(tcp, a.at(f, 4000), x.at(f, 80))
			a.send(out).reaches(x, out.hops(1))
			x.send(out.reply()).reaches(a, out.reply().hops(1))
			a.in(c.egressOnly)
			x.send(opening(tcp, x.at(f, 4000), a.at(f, 22))).dropped("ingress_denied")
		}
	})
}

func TestNothingReachesAFixedAddressBehindSNAT(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, x := c.port(c.h1, c.blue, 10), c.outside
		x.send(opening(udp, x.at(v4, 4000), a.at(v4, 53))).dropped("untranslated")
		x.send(opening(udp, at(ip("10.0.1.9"), 4000), a.at(v4, 53))).dropped("spoofed_source")

		// Another tenant names the router's gateway as a next hop.
		red := c.network("red", "10.9.0.0/24", "fd00:9::/64")
		c.addRouter(6, red).Routes = []model.Route{{Destination: c.blue.Subnets[v4].CIDR, NextHop: address(c.public, v4, 5)}}
		stranger := c.port(c.h1, red, 10).lease(20)
		stranger.send(opening(udp, stranger.at(v4, 4000), a.at(v4, 53))).dropped("untranslated")

		// So does a port on the public network.
		neighbor := c.port(c.h2, c.public, 40).unfiltered()
		direct := opening(udp, neighbor.at(v4, 4000), a.at(v4, 53)).via(c.router.Gateway.MAC)
		neighbor.send(direct).dropped("untranslated")
		neighbor.send(direct.withSource(at(ip("10.0.1.9"), 4000))).dropped("spoofed_source")
	})
}

func TestAPortOnThePublicNetworkTalksToTranslatedAddresses(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, direct := c.port(c.h3, c.blue, 10).lease(20), c.port(c.h3, c.blue, 11), c.port(c.h2, c.public, 40)
		a.connect(opening(tcp, a.at(v4, 4000), direct.at(v4, 80))).works()
		direct.connect(opening(tcp, direct.at(v4, 4000), at(b.float(20), 80))).works()
	})
}

func TestProviderFramesAreLeftToOVS(t *testing.T) {
	wired(t, wiring{trunked: true}, func(c *cloud) {
		a, x := c.port(c.h1, c.public, 40), c.outside
		p := a.addressed(opening(udp, a.at(v4, 4000), x.at(v4, 53)).via(x.MAC))
		a.send(p).ends(exit{a.Name + "/leg", p.frame()})
		c.enter(c.h1, c.h1.externalLeg, tagged(c.publicVLAN, p.frame())).reaches(x, p)
		back := x.addressed(p.reply().via(a.MAC))
		x.send(back).ends(exit{"h1/uplink-leg", tagged(c.publicVLAN, back.frame())})
	})
}

func TestLargePingsAreAnsweredAndCut(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.green.MTU = 1300
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.green, 10)
		ping := a.addressed(opening(icmp4, a.at(f, 7), at(address(c.blue, f, 1), 0))).sized(3000)
		ping.mayFragment = true
		equal(c.t, "the answer", a.pieces(ping.fragments(1360), a), withoutEthernet(ping.reply().fragments(1360)))
		if f == v4 {
			ping = ping.withTarget(b.at(f, 0)).sized(1400)
			equal(c.t, "the pieces", a.pieces([][]byte{ping.frame()}, b), withoutEthernet(ping.hops(1).fragments(1280)))
		}
	})
}
