//go:build root

package packet

import (
	"fmt"
	"slices"
	"testing"

	"neutrino/control/model"
)

// onEveryWiring runs a test for each tunnel type, underlay, kind of uplink and hook.
func onEveryWiring(t *testing.T, test func(*cloud)) {
	for _, tunnel := range []model.TunnelType{model.TunnelVXLAN, model.TunnelGeneve, model.TunnelGRE} {
		for _, underlay := range []family{v4, v6} {
			for _, trunked := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s,ipv%d,trunked=%t", tunnel, underlay.version(), trunked), func(t *testing.T) {
					wired(t, wiring{tunnel: tunnel, underlay: underlay, trunked: trunked}, test)
				})
			}
		}
	}
}

func (c *cloud) fromUnderlay(h *host, p packet) *delivery {
	c.t.Helper()
	return c.enter(h, h.underlay, tagged(c.underlayVLAN, p.frame()))
}

func TestKernelTunnelsCarryEveryPath(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h3, c.blue, 11)
		for _, f := range []family{v4, v6} {
			first := a.addressed(opening(udp, a.at(f, 4000), b.at(f, 53)))
			for _, p := range []packet{first, first.sized(c.blue.MTU)} {
				result := a.send(p).ends(exit{b.Name, p.frame()}).crosses("h1>h3")
				equal(c.t, "VNI", c.decapsulate(result.tunnelled[0]).vni, c.blue.VNI)
			}
		}

		// The gateway steers into the tunnel, and sends for a host that has no link.
		in := opening(tcp, c.outside.at(v4, 4000), at(b.float(20), 80))
		seen := in.withTarget(b.at(v4, 80))
		c.outside.send(in).reaches(b, seen.hops(1)).crosses("h1>h3")
		b.send(seen.reply()).reaches(c.outside, in.reply().hops(1)).crosses("h3>h1")

		out := opening(udp, b.at(v6, 4000), c.outside.at(v6, 53))
		b.send(out).reaches(c.outside, out.hops(1))
		c.outside.send(out.reply()).reaches(b, out.reply().hops(1))
	})
}

func TestKernelFloodsReachOnlyTheNetworksHosts(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, vlan := c.port(c.h1, c.blue, 10), localVLAN(c.blue)
		c.port(c.h2, c.blue, 11)
		c.port(c.h3, c.green, 11)
		hello := a.addressed(opening(udp, a.at(v6, 5353), at(ip("ff02::fb"), 5353)).via(model.MAC{0x33, 0x33, 0, 0, 0, 0xfb})).frame()
		a.sendFrame(hello).ends(exit{a.Name + "/leg", hello})
		c.enter(c.h1, c.h1.floodLink, tagged(vlan, hello)).ends(exit{"h2/flood", tagged(vlan, hello)}).crosses("h1>h2")

		c.port(c.h3, c.blue, 12)
		short := question(a.MAC, a.addresses[v4], ip("10.0.0.99"))
		padded := tagged(vlan, append(short, make([]byte, 60-len(short))...))
		c.enter(c.h1, c.h1.floodLink, tagged(vlan, short)).ends(exit{"h2/flood", padded}, exit{"h3/flood", padded})

		c.enter(c.h1, c.h1.floodLink, hello).dropped("unknown_vlan")
		c.enter(c.h1, c.h1.floodLink, tagged(localVLAN(c.green), hello)).dropped("unknown_vlan")
		c.enter(c.h1, c.h1.floodLink, tagged(vlan, tagged(7, hello))).dropped("vlan_tagged")
	})
}

func TestOnlyKnownPeersAndNetworksComeOutOfTunnels(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		inner := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 53)))
		wrap := func(to *host, vni uint32) packet {
			return c.encapsulate(c.h1, to, innerFrame{vni: vni, sourcePort: 50000, frame: inner.frame()})
		}
		good := wrap(c.h2, c.blue.VNI)
		good.noChecksum, good.options = false, true
		c.fromUnderlay(c.h2, good).reaches(b, inner)

		c.fromUnderlay(c.h2, good.withSource(at(c.outside.addresses[c.underlay], 50000))).dropped("unknown_peer")
		c.fromUnderlay(c.h2, wrap(c.h2, 99)).dropped("unknown_vni")
		c.fromUnderlay(c.h2, wrap(c.h2, c.green.VNI)).dropped("not_on_this_host")
		c.fromUnderlay(c.h3, wrap(c.h3, c.blue.VNI)).dropped("not_on_this_host")
		good.payload = good.payload[:12]
		c.fromUnderlay(c.h2, good).dropped("malformed")
	})
}

func TestGeneveOptionsAreSkipped(t *testing.T) {
	wired(t, wiring{tunnel: model.TunnelGeneve}, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		for _, f := range []family{v4, v6} {
			inner := a.addressed(opening(tcp, a.at(f, 4000), b.at(f, 80)))
			for _, size := range []int{4, 128, 252} {
				outer := c.encapsulate(c.h1, c.h2, innerFrame{vni: c.blue.VNI, frame: inner.frame()})
				outer.payload = slices.Insert(outer.payload, 8, make([]byte, size)...)
				outer.payload[0] = byte(size / 4)
				c.fromUnderlay(c.h2, outer).reaches(b, inner)

				const critical = 0x40
				outer.payload[1] = critical
				c.fromUnderlay(c.h2, outer).dropped("unsupported")
			}
		}
	})
}

func TestTheHostsOwnTrafficIsUntouched(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		h, peer := c.h1, c.h2
		own := func(protocol uint8, port uint16) packet {
			p := opening(protocol, at(peer.TunnelIP, 4000), at(h.TunnelIP, port)).via(h.underlayMAC())
			p.fromMAC = peer.underlayMAC()
			return p
		}
		tunnel := c.encapsulate(peer, h, innerFrame{vni: c.blue.VNI, frame: own(udp, 1).frame()})
		frames := [][]byte{
			own(tcp, 22).frame(), own(tcp, 4789).frame(), own(udp, 53).frame(), own(icmp4, 0).frame(), own(gre, 0).frame(),
			own(tcp, 22).frame()[:40],
			own(udp, 53).sized(3000).fragments(1400)[1],
			question(peer.underlayMAC(), peer.TunnelIP, h.TunnelIP),
			tunnel.withTarget(at(h.TunnelIP.Next().Next().Next(), tunnel.to.Port())).frame(),
			own(udp, 1).ethernet(tunnel.reply().icmpError(portUnreachable, peer.TunnelIP, 0).ip()),
		}
		for _, frame := range frames {
			frame = tagged(c.underlayVLAN, frame)
			c.enter(h, h.underlay, frame).ends(exit{"h1/stack", frame})
		}
		management := tagged(300, tunnel.frame())
		c.enter(h, h.underlay, management).ends(exit{"h1/stack", management})
		onPublic := tagged(c.publicVLAN, tunnel.frame())
		c.enter(h, h.external, onPublic).ends(exit{"h1/stack", onPublic})
	})
}

func TestReservedMACsAreRefusedAtEveryEntry(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10).unfiltered(), c.port(c.h1, c.blue, 11)
		good := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 53)))
		for mark := byte(0x54); mark <= 0x57; mark++ {
			from, to := good, good.via(model.MAC{0x0e, 0x4e, mark, 0, 0, byte(b.device.ifindex)})
			from.fromMAC = to.toMAC
			for _, frame := range [][]byte{from.frame(), to.frame()} {
				a.sendFrame(frame).dropped("reserved_mac")
				c.enter(c.h1, c.h1.floodLink, tagged(localVLAN(c.blue), frame)).dropped("reserved_mac")
				for _, arriving := range [][]byte{frame, tagged(300, frame), tagged(300, tagged(301, frame))} {
					c.enter(c.h1, c.h1.external, arriving).dropped("reserved_mac")
					c.enter(c.h1, c.h1.underlay, arriving).dropped("reserved_mac")
				}
			}
			c.enter(c.h1, b.leg, from.frame()).dropped("reserved_mac")
		}
	})
}

func TestTunnelSourcePortFollowsTheFlow(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
	used := map[uint16]bool{}
	for port := range uint16(32) {
		p := opening(udp, a.at(v4, 4000+port), b.at(v4, 53))
		first := c.decapsulate(a.send(p).tunnelled[0]).sourcePort
		equal(t, "the next packet's port", c.decapsulate(a.send(p.sized(200)).tunnelled[0]).sourcePort, first)
		used[first] = true
	}
	if len(used) < 28 {
		t.Errorf("32 flows used only the ports %v", used)
	}
}

func TestTenantsWithTheSameAddressesStayApart(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		red := c.network("red", "10.0.0.0/24", "fd00::/64")
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11).in(c.egressOnly)
		redA, redB := c.port(c.h1, red, 10), c.port(c.h2, red, 11)
		p := opening(tcp, a.at(f, 4000), b.at(f, 80))
		redA.connect(p).works()
		equal(c.t, "the server", redA.connect(opening(udp, p.from, p.to)).server.Name, redB.Name)
		a.send(p).dropped("ingress_denied")

		// Another network's MAC is only an unknown one, for OVS to flood on the sender's VLAN.
		stray := a.addressed(p.via(redB.MAC))
		a.send(stray).ends(exit{a.Name + "/leg", stray.frame()})
	})
}
