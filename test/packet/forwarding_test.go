//go:build root

package packet

import (
	"testing"

	"neutrino/control/model"
)

func TestCorePortsOfOneAddressLeadToManyWorkloads(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		single, shifted, merged, x := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11), c.port(c.h3, c.green, 10), c.outside
		public := single.forward(*only(1000), *only(22))
		shifted.forward(model.PortRange{Min: 1001, Max: 2500}, model.PortRange{Min: 7001, Max: 8500})
		merged.forward(model.PortRange{Min: 65000, Max: 65535}, *only(80))
		for _, protocol := range []uint8{tcp, udp} {
			var open []conversation
			for _, want := range []struct {
				outside, inside uint16
				server          *node
			}{{1000, 22, single}, {1001, 7001, shifted}, {2048, 8048, shifted}, {2500, 8500, shifted}, {65000, 80, merged}, {65535, 80, merged}} {
				v := x.connect(opening(protocol, x.at(v4, 4000), at(public, want.outside)))
				equal(c.t, "the server's end and the client", [2]any{v.seen.to, v.seen.from.Addr()}, [2]any{want.server.at(v4, want.inside), x.addresses[v4]})
				open = append(open, v)
			}
			for _, v := range open {
				v.works()
			}
		}
		for _, port := range []uint16{999, 2501, 64999} {
			closed := opening(udp, x.at(v4, 4000), at(public, port))
			x.send(closed).counting("port_closed").reaches(x, closed.icmpError(portUnreachable, public, 0))
		}
		ping := opening(icmp4, x.at(v4, 7), at(public, 0))
		x.send(ping).reaches(x, ping.reply())
	})
}

func TestAForwardedPortIsReachedFromInside(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		server := c.port(c.h3, c.blue, 10).share(2)
		target := at(server.forward(*only(2222), *only(22)), 2222)
		for _, client := range []*node{server, c.port(c.h3, c.blue, 11), c.port(c.h2, c.green, 10).share(2)} {
			for _, protocol := range []uint8{tcp, udp} {
				client.connect(opening(protocol, client.at(v4, 4000), target)).works()
			}
		}
	})
}

func TestAForwardingObeysGroupsAndEndsAtOnce(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b, x := c.port(c.h2, c.blue, 10).in(c.group(ingress(v4, udp, 53))).share(2), c.port(c.h1, c.blue, 11), c.outside
		public := a.forward(model.PortRange{Min: 5053, Max: 5054}, model.PortRange{Min: 53, Max: 54})
		v := x.connect(opening(udp, x.at(v4, 4000), at(public, 5053)))
		x.send(v.request.withTarget(at(public, 5054))).dropped("ingress_denied")
		a.Forwardings = nil
		b.forward(*only(5053), *only(53))
		x.send(v.request).at(b)
		a.send(v.response).dropped("egress_denied")
	})
}
