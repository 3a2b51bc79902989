//go:build root

package packet

import (
	"net/netip"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func TestCoreAFloatingIPIsOneToOne(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		for i, h := range c.hosts {
			a, x := c.port(h, c.blue, 10+byte(i)), c.outside
			floating := a.float(20 + byte(i))
			for _, protocol := range []uint8{tcp, udp, sctp, icmp4, gre} {
				in := opening(protocol, x.at(v4, 4000), at(floating, 80))
				seen := opening(protocol, in.from, a.at(v4, 80))
				if result := x.send(in).reaches(a, seen.hops(1)); h.external != nil {
					result.crosses()
				}
				a.send(seen.reply()).reaches(x, in.reply().hops(1))

				out := opening(protocol, a.at(v4, 5000), x.at(v4, 443))
				wire := out.withSource(at(floating, 5000))
				a.send(out).reaches(x, wire.hops(1))
				x.send(wire.reply()).reaches(a, out.reply().hops(1))
			}
			last := opening(udp, x.at(v4, 4000), at(floating, 33434)).withTTL(1)
			x.send(last).counting("ttl_exceeded").reaches(x, last.icmpError(timeExceeded, address(c.public, v4, 5), 0))
		}
	})
}

func TestAFloatingIPIsReachedFromInside(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b := c.port(c.h3, c.blue, 10), c.port(c.h2, c.blue, 11).lease(20)
		floating := a.float(20)
		for client, source := range map[*node]netip.Addr{a: floating, b: address(c.public, v4, 5)} {
			for _, protocol := range []uint8{tcp, udp, icmp4} {
				v := client.connect(opening(protocol, client.at(v4, 4000), at(floating, 80)))
				equal(c.t, "the source", v.seen.from.Addr(), source)
				v.works()
			}
		}
	})
}

func TestAFloatingIPMovesAndGoesAtOnce(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h3, c.blue, 10), c.port(c.h1, c.blue, 11), c.outside
		floating := a.float(20)
		v := x.connect(opening(udp, x.at(v4, 4000), at(floating, 53)))
		a.FloatingIPs = nil
		b.float(20)
		x.send(v.request).reaches(b, v.request.withTarget(b.at(v4, 53)).hops(1))
		a.send(v.response).dropped("snat_exhausted")
		released := x.addressed(v.request)
		b.FloatingIPs = nil
		c.apply()
		x.send(released).dropped("not_on_this_host")
	})
}

func TestCoreSNATUsesEachPortsOwnBlocks(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		var open []conversation
		for i, h := range c.hosts {
			block := uint16(20 + i)
			a, x := c.port(h, c.blue, 10+byte(i)).in(c.egressOnly).lease(block), c.outside
			for _, protocol := range []uint8{tcp, udp, icmp4} {
				v := a.connect(opening(protocol, a.at(v4, 4000), x.at(v4, 80)))
				source := at(address(c.public, v4, 5), block*model.SNATBlockSize+v.seen.from.Port()%model.SNATBlockSize)
				a.send(v.request).reaches(x, v.request.withSource(source).hops(1))
				open = append(open, v)
			}
			a.send(opening(gre, a.at(v4, 0), x.at(v4, 0))).dropped("untranslated")
		}
		for _, v := range open {
			v.works()
		}
		c.outside.send(open[1].response.withSource(c.outside.at(v4, 81))).dropped("no_flow")
		unlent := open[1].response.withTarget(at(address(c.public, v4, 5), 60000))
		c.outside.send(unlent).counting("port_closed").reaches(c.outside, unlent.icmpError(portUnreachable, unlent.to.Addr(), 0))
	})
}

func TestSNATExhaustionIsANamedDrop(t *testing.T) {
	c := newCloud(t, wiring{})
	a, x := c.port(c.h1, c.blue, 10).lease(20, 900), c.outside
	held := map[netip.AddrPort]conversation{}
	for port := range uint16(2 * model.SNATBlockSize) {
		v := a.connect(opening(tcp, a.at(v4, 4000+port), x.at(v4, 80)))
		held[v.seen.from] = v
	}
	equal(t, "distinct ports", len(held), 2*model.SNATBlockSize)
	oneMore := opening(tcp, a.at(v4, 5000), x.at(v4, 80))
	punt := a.send(oneMore).dropped("snat_exhausted").punted(loader.PuntSNATLow)
	equal(t, "who is short", [2]uint32{uint32(punt.Ifindex), punt.Router}, [2]uint32{a.device.ifindex, c.router.Number})
	a.connect(oneMore.withTarget(x.at(v4, 81))).works()
	a.lease(20, 900, 21).connect(oneMore).works()
	for _, v := range held {
		v.works()
	}
}

func TestRepliesFollowABlockToItsNextPort(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h1, c.blue, 10).lease(20), c.port(c.h2, c.blue, 11), c.outside
		v := a.connect(opening(tcp, a.at(v4, 4000), x.at(v4, 80)))
		a.lease(21)
		b.lease(20)
		x.send(v.response).dropped("no_flow")
		b.connect(opening(tcp, b.at(v4, 4000), x.at(v4, 80))).works()
	})
}

func TestNoErrorCarriesATenantAddressOutside(t *testing.T) {
	c := newCloud(t, wiring{})
	a, x := c.port(c.h1, c.blue, 10).unfiltered().lease(20), c.outside
	a.send(opening(udp, x.at(v4, 4000), a.at(v4, 53)).icmpError(portUnreachable, a.addresses[v4], 0)).dropped("untranslated")
}
