//go:build root

package packet

import (
	"net/netip"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/loader"
)

func (n *node) learns(target netip.Addr, mac model.MAC, router bool) {
	n.c.t.Helper()
	n.ask(target).ends(exit{n.Name, claim(mac, target, n.MAC, n.onLink(familyOf(target)), router)}).crosses()
}

func TestKernelAPortsQuestionsAreAnsweredOnItsHost(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		vip := c.balance(c.blue, f, 100, model.RoundRobin, b)
		a.learns(b.addresses[f], b.MAC, false)
		a.learns(address(c.blue, f, 1), c.router.Interfaces[0].MAC, true)
		a.learns(hostnet.LinkLocal(c.router.Interfaces[0].MAC), c.router.Interfaces[0].MAC, true)
		a.learns(vip.VIP, vip.port.MAC, false)

		nobody := [...]netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}[f]
		for _, switched := range [][]byte{
			question(a.MAC, a.addresses[f], address(c.blue, f, 99)),
			question(a.MAC, a.addresses[f], address(c.green, f, 1)),
			question(a.MAC, a.addresses[f], a.addresses[f]),
			question(a.MAC, nobody, b.addresses[f]),
		} {
			a.sendFrame(switched).ends(exit{a.Name + "/leg", switched})
		}
	})
}

func TestOneHostAnswersForEachPublicAddress(t *testing.T) {
	for name, w := range map[string]wiring{"flat": {}, "vlan": {trunked: true}} {
		t.Run(name, func(t *testing.T) {
			wired(t, w, func(c *cloud) {
				linked, unlinked := c.port(c.h2, c.blue, 10), c.port(c.h3, c.blue, 11)
				answers := func(target netip.Addr, mac model.MAC, router bool, silent string) {
					c.t.Helper()
					x, f := c.outside, familyOf(target)
					x.ask(target).ends(exit{x.Name, claim(mac, target, x.MAC, x.onLink(f), router)},
						exit{silent + "/stack", tagged(c.publicVLAN, question(x.MAC, x.onLink(f), target))})
				}
				answers(linked.float(20), c.h2.MAC, false, "h1")
				answers(unlinked.float(21), c.h1.MAC, false, "h2")
				for _, f := range []family{v4, v6} {
					answers(address(c.public, f, 5), c.router.Gateway.MAC, true, "h2")
					answers(c.balance(c.public, f, 30+byte(f), model.RoundRobin, linked).VIP, c.h1.MAC, false, "h2")
				}
			})
		})
	}
}

func TestAnUnknownNeighborIsAskedForAndLearnt(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.router.EnableSNAT = false
		a, x, target := c.port(c.h1, c.blue, 10), c.outside, address(c.public, f, 77)
		p, key := opening(udp, a.at(f, 4000), at(target, 53)), loader.NewAddressKey(c.public.VNI, target)
		announcement := claim(x.MAC, target, c.h1.MAC, address(c.public, f, 5), false)
		x.sendFrame(announcement)

		punt := a.send(p).ends().punted(loader.PuntNeighborWanted)
		equal(c.t, "the wanted address, which an unasked claim must not settle", punt.About, key)
		equal(c.t, "the held packet", punt.Frame[ethernetSize:], p.hops(1).ip())
		c.elapse(3)
		a.send(p).counting("no_neighbor").reaches(a, p.icmpError(hostUnreachable, address(c.blue, f, 1), 0))

		equal(c.t, "the learnt address", x.sendFrame(announcement).punted(loader.PuntNeighborLearnt).About, key)
		a.send(p).reaches(x, p.hops(1))

		// The agent then sends the held packet on its way.
		copy(punt.Frame, x.MAC[:])
		must(c.t, c.h1.sender.Send(int(c.h1.floodLink.ifindex), punt.Frame, loader.InjectMark(c.public.VNI)))
		c.follow(c.h1).reaches(x, p.hops(1))
	})
}

func TestASharedAddressFollowsItsAnnouncement(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		shared, client := address(c.blue, f, 50), c.port(c.h3, c.green, 10)
		holders := []*node{c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)}
		for _, n := range holders {
			n.AddressPairs = []model.AddressPair{{Prefix: alone(shared), MAC: n.MAC}}
		}
		c.apply()
		for _, n := range holders {
			announcement := hostnet.UnsolicitedNA(n.MAC, shared, false)
			if f == v4 {
				announcement = hostnet.GratuitousARP(n.MAC, shared, 0)
			}
			n.sendFrame(announcement).ends(exit{n.Name + "/leg", announcement})
			c.enter(n.host, n.host.floodLink, tagged(localVLAN(c.blue), announcement))
			p := opening(udp, client.at(f, 4000), at(shared, 53))
			client.send(p).reaches(n, p.hops(1))
		}
	})
}
