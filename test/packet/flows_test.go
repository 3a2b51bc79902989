//go:build root

package packet

import (
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func TestCoreTCPStateDecidesWhatIsKept(t *testing.T) {
	c := newCloud(t, wiring{})
	w := outBySNAT(c, c.h1)
	a, x := w.client, w.outside
	answer := x.send(a.send(w.first(tcp)).at(x).reply()).at(a)
	blind := answer.reply()
	blind.ack += 1 << 30
	a.send(blind).at(x)
	equal(t, "after a guessed acknowledgement", a.kept(), nil)
	a.send(answer.reply()).at(x)
	equal(t, "after the handshake", a.kept(), []loader.FlowState{loader.FlowEstablished})
	seen := a.send(answer.reply().withFlags(fin | ack)).at(x)
	equal(t, "after one FIN", a.kept(), []loader.FlowState{loader.FlowOpenerClosed})
	x.send(seen.reply().withFlags(fin | ack)).at(a)
	equal(t, "after both", a.kept(), nil)
	x.send(seen.reply()).at(a)
	w.elapse(w.timeouts.TcpClosed + 1)
	x.send(seen.reply()).dropped("no_flow")
}

func TestAResetOutsideTheWindowEndsNothing(t *testing.T) {
	onEveryPath(t, func(w path) {
		v := w.connect(tcp)
		for _, l := range v.directions() {
			l.carries(func(p packet) packet { p.seq += 1 << 30; return p.withFlags(rst) })
			w.elapse(w.timeouts.TcpClosing + 1)
			v.works()
		}
	})
}

func TestAnIdleClientOfAVIPIsReset(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		c.timeouts.TcpEstablished = 50
		w := tenantVIP(c, f, c.blue)
		v := w.connect(tcp)
		for range 2 {
			c.elapse(40)
			v.works()
		}
		c.elapse(51)
		w.client.send(v.request).counting("no_flow").reaches(w.client, v.request.reset())
	})
}

func TestKernelTheSweepFreesTheQuota(t *testing.T) {
	const quota = 70 // more than one batch of the sweep
	c := newCloud(t, wiring{})
	c.quota = quota
	a, x := c.port(c.h1, c.blue, 10).lease(20, 21), c.outside
	var open []conversation
	for port := range uint16(quota + 2) {
		open = append(open, a.connect(opening(udp, a.at(v4, 4000+port), x.at(v4, 53))))
	}
	last := open[quota+1]
	last.works()
	equal(t, "flows kept", len(a.kept()), quota)

	for range 2 {
		c.elapse(c.timeouts.DatagramEstablished - 30)
		open[0].works()
		last.works()
	}
	x.send(open[1].response).dropped("no_flow")
	equal(t, "flows kept after a sweep", len(a.kept()), 1)
	c.elapse(1)
	last.works()
	equal(t, "flows kept once there is room", len(a.kept()), 2)

	a.AdminStateUp = false
	c.apply()
	a.kept()
	equal(t, "entries left by a port that is gone", len(slices.DeleteFunc(c.h1.flows(t), func(f loader.StoredFlow) bool { return !f.Status.Kept })), 0)
}

// floodAt sends h1 a packet from more ports of the outside than the table has entries, counted from its own.
func (c *cloud) floodAt(first packet) {
	first = c.outside.addressed(first)
	for port := range uint16(3 * recentFlows) {
		c.h1.external.write(c.t, offload{}, first.withSource(c.outside.at(v4, 10_000+first.from.Port()+port)).frame())
	}
	c.h1.drain(c.t)
	c.follow(c.h1)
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
