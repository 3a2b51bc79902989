//go:build root

package packet

import (
	"net/netip"
	"slices"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestCoreAPortSendsOnlyAsItself(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		other, otherMAC := address(c.blue, f, 65), c.mac()
		open := a.connect(opening(udp, a.at(f, 4000), b.at(f, 53)))
		open.works()
		forgedIP, forgedMAC := open.request.withSource(at(other, 4000)), open.request
		forgedMAC.fromMAC = otherMAC
		paired := forgedIP
		paired.fromMAC = otherMAC
		for _, p := range []packet{forgedIP, forgedMAC, paired, open.request.reply().icmpError(portUnreachable, other, 0)} {
			a.send(p).dropped("spoofed_source")
		}
		for _, frame := range [][]byte{
			question(a.MAC, other, b.addresses[f]), question(otherMAC, a.addresses[f], b.addresses[f]),
			claim(a.MAC, other, b.MAC, b.addresses[f], false),
			slices.Concat(b.MAC[:], a.MAC[:], claim(otherMAC, a.addresses[f], b.MAC, b.addresses[f], false)[12:]),
		} {
			a.sendFrame(frame).dropped("spoofed_source")
		}

		a.AddressPairs = []model.AddressPair{{Prefix: netip.PrefixFrom(other, other.BitLen()-2).Masked(), MAC: otherMAC}}
		c.apply()
		a.send(paired).reaches(b, paired)
		a.send(forgedIP).dropped("spoofed_source")
		a.send(forgedMAC).dropped("spoofed_source")

		// A flow that remembers its source as checked forgets that when the pair goes.
		a.AddressPairs[0].MAC = a.MAC
		c.apply()
		a.send(forgedIP).reaches(b, forgedIP)
		a.send(forgedIP).reaches(b, forgedIP)
		a.AddressPairs = nil
		c.apply()
		a.send(forgedIP).dropped("spoofed_source")

		a.unfiltered().send(paired).reaches(b, paired)
	})
}

func TestOnlyUntaggedIPAndARPCrossAFilteredPort(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		other := slices.Concat(b.MAC[:], a.MAC[:], words(0x88b5), make([]byte, 46))
		a.sendFrame(other).dropped("not_ip")
		a.unfiltered().sendFrame(other).dropped("not_ip")
		b.unfiltered()
		a.sendFrame(other).ends(exit{b.Name, other})

		good := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 53))).frame()
		a.sendFrame(tagged(7, good)).dropped("vlan_tagged")
		a.sendFrame(slices.Concat(good[:12], words(0x88a8, 7), good[12:])).dropped("vlan_tagged")
		c.enter(c.h2, b.leg, tagged(7, good)).dropped("vlan_tagged")
	})
}

func TestADeviceWithNoPortPassesNothing(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11)
	p := a.addressed(opening(udp, a.at(v4, 4000), b.at(v4, 53)))
	a.AdminStateUp = false
	c.apply()
	a.send(p).dropped("unknown_port")
	c.enter(c.h1, a.leg, p.reply().frame()).dropped("unknown_port")
}

func TestFixedRulesLetAWorkloadConfigureItselfAndNoOneElse(t *testing.T) {
	c := newCloud(t, wiring{})
	a, server := c.port(c.h1, c.blue, 10).in(), c.port(c.h1, c.blue, 2).unfiltered()
	local, group := hostnet.LinkLocal(a.MAC), model.MAC{0x33, 0x33, 0, 0, 0, 1}
	control := func(kind uint16) packet {
		return packet{toMAC: group, from: at(local, 0), to: at(ip("ff02::1"), 0), protocol: icmp6, ttl: 255, message: kind << 8, payload: make([]byte, 8)}
	}
	discover := opening(udp, at(netip.IPv4Unspecified(), 68), at(ip("255.255.255.255"), 67)).via(broadcast)
	solicit := opening(udp, at(local, 546), at(ip("ff02::1:2"), 547)).via(group)
	report := control(143).withSource(at(netip.IPv6Unspecified(), 0))
	report.options = true
	for _, p := range []packet{discover, solicit, control(133), report} {
		a.send(p).ends(exit{a.Name + "/leg", a.addressed(p).frame()})
	}
	a.send(discover.withSource(at(ip("10.0.0.99"), 68))).dropped("spoofed_source")

	offer := opening(udp, a.at(v4, 67), at(ip("255.255.255.255"), 68)).via(broadcast)
	advertise := opening(udp, at(local, 547), at(ip("ff02::1"), 546)).via(group)
	hidden := control(134)
	hidden.options = true
	for _, p := range []packet{offer, advertise, control(134), hidden} {
		a.send(p).dropped("forged_server")
		frame := server.addressed(p).frame()
		server.sendFrame(frame).ends(exit{server.Name + "/leg", frame})
		c.enter(c.h1, a.leg, frame).ends(exit{a.Name, frame})
	}
	a.send(control(137)).dropped("forged_server")
	a.sendFrame(a.addressed(control(134).sized(200)).fragments(64)[0]).dropped("malformed")

	// They open the link, and no way through a router.
	far := c.port(c.h1, c.green, 10).unfiltered()
	a.send(opening(udp, a.at(v4, 68), far.at(v4, 67))).dropped("egress_denied")
	far.send(opening(udp, far.at(v4, 67), a.at(v4, 68))).dropped("ingress_denied")
	for _, kind := range []uint16{130, 134} {
		far.send(control(kind).withSource(far.at(v6, 0)).withTarget(a.at(v6, 0)).via(c.router.Interfaces[1].MAC)).dropped("ingress_denied")
	}

	c.blue.Subnets[v4].EnableDHCP = true
	c.apply()
	punt := a.send(discover).ends().punted(loader.PuntConfiguration)
	equal(t, "the request", punt.Frame, a.addressed(discover).frame())
	equal(t, "the asker", punt.Ifindex, int(a.device.ifindex))
	reply := server.addressed(opening(udp, server.at(v4, 1), a.at(v4, 1))).frame()
	must(t, c.h1.sender.Send(int(a.device.ifindex), reply, loader.MarkAllowed))
	c.follow(c.h1).ends(exit{a.Name, reply})
}

func TestPacketsThatLieAboutTheirShapeAreMalformed(t *testing.T) {
	c := newCloud(t, wiring{})
	a, b := c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11)
	for _, f := range []family{v4, v6} {
		p := a.addressed(opening(tcp, a.at(f, 4000), b.at(f, 80)))
		p.options = true
		for frame, size := p.frame(), ethernetSize; size < len(frame); size++ {
			a.sendFrame(frame[:size]).dropped("malformed")
		}
		a.sendFrame(p.fragments(8)[0]).dropped("malformed")
	}
	a.sendFrame(a.addressed(opening(tcp, a.at(v4, 4000), b.at(v4, 80))).fragments(8)[1]).dropped("malformed")
	a.send(opening(udp, at(ip("::ffff:10.0.0.10"), 4000), b.at(v6, 53))).dropped("malformed")
}
