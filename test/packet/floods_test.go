//go:build root

package packet

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"neutrino/agent/conntrack"
	"neutrino/control/model"
)

// floodAt sends h1 a packet from more ports of the outside than the table has entries, counted from its own.
func (c *cloud) floodAt(first packet) {
	first = c.outside.addressed(first)
	for port := range uint16(3 * recentFlows) {
		c.h1.external.write(c.t, offload{}, first.withSource(c.outside.at(v4, 10_000+first.from.Port()+port)).frame())
	}
	c.h1.drain(c.t)
	c.follow(c.h1)
	// Only a table this small is turned over within one tick of its clock, when a new flow is as old as all the others.
	time.Sleep(2 * time.Second / 60)
}

func TestAFloodEvictsNoEstablishedFlow(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, x := c.port(c.h1, c.blue, 10).in(c.egressOnly, c.group(ingress(v4, tcp, 8080))).lease(20), c.outside
		vip, target := c.balance(c.public, v4, 30, model.RoundRobin, a, c.port(c.h1, c.blue, 11)), c.port(c.h1, c.blue, 12).float(20)
		var open []conversation
		for port := range uint16(50) {
			open = append(open, a.connect(opening(tcp, a.at(v4, 4000+port), x.at(v4, 80))), x.connect(opening(tcp, x.at(v4, 4000+port), vip.front)))
		}
		c.report()
		halfOpen := a.send(opening(tcp, a.at(v4, 5000), x.at(v4, 80))).at(x)

		c.floodAt(opening(tcp, x.at(v4, 0), at(target, 80)))
		x.send(halfOpen.reply()).dropped("no_flow")
		for _, v := range open {
			v.works()
		}
	})
}

// No member's host has reported these connections, so only their ways in the index remember the choices.
func TestAFloodEvictsNoYoungChoiceOfAnotherVIP(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		x, a, b := c.outside, c.port(c.h2, c.blue, 10), c.port(c.h2, c.blue, 11)
		quiet, flooded := c.balance(c.public, v4, 30, model.RoundRobin, a, b), c.balance(c.public, v4, 31, model.RoundRobin, c.port(c.h1, c.blue, 12))
		target := c.port(c.h1, c.blue, 13).float(20)
		var open []conversation
		for port := range uint16(20) {
			open = append(open, x.connect(opening(tcp, x.at(v4, 4000+port), quiet.front)))
		}
		for _, flood := range []packet{
			opening(tcp, x.at(v4, 0), flooded.front), opening(udp, x.at(v4, 0), flooded.front),
			opening(tcp, x.at(v4, 0), at(target, 80)), opening(udp, x.at(v4, 0), at(target, 80)),
		} {
			c.floodAt(flood)
			c.elapse(0)
			// Backwards, or a round robin that had forgotten them would pick the same members again.
			for _, v := range slices.Backward(open) {
				v.works()
			}
		}
	})
}

// A flood at a VIP must not cost it the connections that are too young to be reported: neither those
// from before the flood, nor those that open during it.
func TestATCPFloodMovesNoYoungConnectionOfItsOwnVIP(t *testing.T) {
	for _, algorithm := range []model.Algorithm{model.RoundRobin, model.LeastConnections} {
		t.Run(string(algorithm), func(t *testing.T) {
			onBothHooks(t, func(c *cloud) {
				x := c.outside
				vip := c.balance(c.public, v4, 30, algorithm, c.port(c.h2, c.blue, 10), c.port(c.h2, c.blue, 11), c.port(c.h2, c.blue, 12))
				var open []conversation
				for round := range uint16(4) {
					for port := range uint16(20) {
						open = append(open, x.connect(opening(tcp, x.at(v4, 4000+100*round+port), vip.front)))
					}
					flood := opening(tcp, x.at(v4, round*3*recentFlows), vip.front)
					c.floodAt(flood)
					c.floodAt(flood.withFlags(ack))
					c.elapse(0)
					for _, v := range slices.Backward(open) {
						v.works()
					}
				}
			})
		})
	}
}

// Scaling out is what an operator does in a flood. The members are on the host that picks, so their flows crowd its index too.
func TestAPoolCanGrowDuringASYNFlood(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		x := c.outside
		vip := c.balance(c.public, v4, 30, model.RoundRobin, c.port(c.h1, c.blue, 10), c.port(c.h1, c.blue, 11), c.port(c.h1, c.blue, 12))
		spare := vip.pool.Members[2].Weight
		vip.pool.Members[2].Weight = 0
		c.apply()
		var open []conversation
		for round := range uint16(4) {
			for port := range uint16(10) {
				v := x.connect(opening(tcp, x.at(v4, 4000+100*round+port), vip.front))
				v.works()
				open = append(open, v)
			}
			c.floodAt(opening(tcp, x.at(v4, round*3*recentFlows), vip.front))
		}
		vip.pool.Members[2].Weight = spare
		c.apply()
		for _, v := range slices.Backward(open) {
			v.works()
		}
	})
}

func TestAFloodTakesNoClientsPersistence(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		x := c.outside
		quiet := c.balance(c.public, v4, 30, model.RoundRobin, c.port(c.h2, c.blue, 10), c.port(c.h2, c.blue, 11))
		flooded := c.balance(c.public, v4, 31, model.RoundRobin, c.port(c.h1, c.blue, 12))
		for _, b := range []balancer{quiet, flooded} {
			b.pool.Persistence = &model.Persistence{TimeoutSeconds: 100, PrefixBits: 128}
		}
		c.apply()
		first := x.connect(opening(tcp, x.at(v4, 4000), quiet.front)).server
		c.report()
		forged := netip.MustParseAddr("198.18.0.0")
		for range 20 {
			for range recentFlows / 2 {
				forged = forged.Next()
				syn := x.addressed(opening(tcp, at(forged, 4000), flooded.front))
				c.h1.external.write(c.t, offload{}, syn.frame())
				c.h1.external.write(c.t, offload{}, syn.withFlags(rst).frame())
			}
			c.h1.drain(c.t)
			c.follow(c.h1)
			c.report()
		}
		equal(t, "clients in affinities", len(c.h1.entries(t, "affinities")), 1)
		c.elapse(10)
		equal(t, "the member", x.connect(opening(tcp, x.at(v4, 4001), quiet.front)).server.Name, first.Name)
	})
}

// Datagrams can pass for established from any source, so only TCP clients may fill affinities.
func TestAPoolsUDPClientsCannotFillAffinities(t *testing.T) {
	const room, clients = 8192, 4000
	c := newCloud(t, wiring{})
	vip := c.balance(c.public, v4, 30, model.RoundRobin, c.port(c.h1, c.blue, 10))
	vip.pool.Persistence = &model.Persistence{TimeoutSeconds: 100, PrefixBits: 128}
	c.apply()
	client := netip.MustParseAddr("198.18.0.0")
	learn := func(protocol uint8) (added int) {
		before, reports := len(c.h1.entries(t, "affinities")), make([]conntrack.Report, clients)
		for i := range reports {
			client = client.Next()
			reports[i] = conntrack.Report{
				Member: vip.pool.Members[0].Number, VNI: c.public.VNI, Protocol: protocol, Frontend: vip.front, Client: at(client, 4000), Ended: true,
			}
		}
		must(t, c.h1.sweeper.Learn(reports))
		return len(c.h1.entries(t, "affinities")) - before
	}
	if added := learn(udp); added < room/4 || added > room/3 {
		t.Errorf("%d of %d UDP clients were noted, and about %d should be", added, clients, room/4)
	}
	equal(t, "TCP clients noted", learn(tcp), clients)
}
