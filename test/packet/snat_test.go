//go:build root

package packet

import (
	"net/netip"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

// holding is what the port holds of its router's public ports.
func (n *node) holding() loader.SNATHolding {
	all, err := n.host.Holdings().All()
	must(n.c.t, err)
	return all[loader.SNATLeaseKey{Port: n.Number, Router: n.c.router.Number}]
}

func (n *node) slices() model.SliceSet { return n.holding().Slices.Words }

// call connects from a port to the outside's port 80.
func (n *node) call(protocol uint8, port int) conversation {
	n.c.t.Helper()
	return n.connect(opening(protocol, n.at(v4, uint16(port)), n.c.outside.at(v4, 80)))
}

// freeSlices has the host's agent free those that have rested.
func (h *host) freeSlices(c *cloud) {
	c.elapsed = true
	h.sweep(c)
}

func TestCoreSNATRepliesFindTheirHostAndPort(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		var open []conversation
		for i, h := range slices.Concat(c.hosts, c.hosts) {
			a := c.port(h, c.blue, 10+byte(i)).in(c.egressOnly).share(2)
			for _, protocol := range []uint8{tcp, udp, icmp4} {
				v := a.call(protocol, 4000)
				equal(c.t, "the source", v.seen.from.Addr(), address(c.public, v4, 5))
				open = append(open, v)
			}
		}
		for _, v := range open {
			v.works()
		}
		for _, port := range []uint16{70 * model.SliceSize, 74 * model.SliceSize, 60000} {
			unused := open[1].response.withTarget(at(address(c.public, v4, 5), port))
			c.outside.send(unused).counting("port_closed").at(c.outside)
		}
	})
}

func TestAFloatingIPLeavesConnectionsThroughSNATOpen(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a := c.port(c.h3, c.blue, 10).in(c.egressOnly).share(2)
		stream, datagrams := a.call(tcp, 4000), a.call(udp, 4000)
		floating := a.float(20)
		stream.works()
		equal(c.t, "a new connection's source", a.call(tcp, 4001).seen.from.Addr(), floating)
		equal(c.t, "the next datagram's source", a.send(datagrams.request).at(c.outside).from.Addr(), floating)
		c.router.EnableSNAT = false
		c.apply()
		equal(c.t, "the source once SNAT is off", a.send(stream.request).at(c.outside).from.Addr(), floating)
	})
}

func TestKernelASocketKeepsItsPublicPort(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, x := c.port(c.h3, c.blue, 10).share(8), c.outside
		for _, protocol := range []uint8{tcp, udp} {
			first := a.call(protocol, 4000)
			for _, peer := range []netip.AddrPort{x.at(v4, 3478), at(ip("198.51.100.8"), 80)} {
				equal(c.t, "the source", a.connect(first.request.withFlags(syn).withTarget(peer)).seen.from, first.seen.from)
			}
			if other := a.call(protocol, 4001); other.seen.from == first.seen.from {
				c.t.Errorf("two sockets have %v", other.seen.from)
			}
			x.send(opening(protocol, x.at(v4, 9), first.seen.from)).dropped("no_flow")
		}
	})
}

func TestAPortRestsBeforeAnotherSocketGetsIt(t *testing.T) {
	const ports = 16 * model.SliceSize
	c := newCloud(t, wiring{})
	a := c.port(c.h1, c.blue, 10).share(ports / model.SliceSize * 2)
	sockets := map[netip.AddrPort]int{}
	short := func(from, count int) (taken int) {
		for port := from; port < from+count; port++ {
			v := a.call(tcp, port)
			v.close()
			if last, used := sockets[v.seen.from]; used && last != port {
				taken++
			}
			sockets[v.seen.from] = port
		}
		return taken
	}
	equal(t, "ports that changed sockets at once", short(4000, ports), 0)
	equal(t, "ports that changed sockets when the same came round", short(4000, ports), 0)
	equal(t, "ports used", len(sockets), ports)
	c.elapse(61)
	equal(t, "ports that changed sockets after a minute", short(5000, model.SliceSize), 0)
	held := a.slices()
	c.elapse(75)
	equal(t, "ports that changed sockets after their rest", short(6000, ports), ports)
	equal(t, "slices and early reuses", []any{a.slices(), a.holding().EarlyReuses}, []any{held, uint64(0)})
}

func TestWithNoFreePortOneIsReusedEarlyAndCounted(t *testing.T) {
	c := newCloud(t, wiring{})
	a := c.port(c.h1, c.blue, 10).share(1)
	for port := range 5 * model.SliceSize {
		if v := a.call(tcp, 4000+port); port%2 == 0 {
			v.close()
		} else {
			a.send(v.request.withFlags(rst)).at(c.outside)
		}
	}
	equal(t, "early reuses", a.holding().EarlyReuses, 4*model.SliceSize)
}

func TestAGreedyPortLeavesSlicesForOthers(t *testing.T) {
	c := newCloud(t, wiring{})
	greedy := c.port(c.h1, c.blue, 10).share(18)
	for port := range 20 * model.SliceSize {
		greedy.send(opening(udp, greedy.at(v4, 4000+uint16(port)), c.outside.at(v4, 4000+uint16(port)))).at(c.outside)
	}
	equal(t, "its slices", greedy.slices().Len(), 16)
	for i := range byte(2) {
		c.port(c.h1, c.blue, 11+i).call(tcp, 4000).works()
	}
}

func TestSlicesComeBackOnceTheirFlowsHaveEnded(t *testing.T) {
	c := newCloud(t, wiring{})
	a := c.port(c.h1, c.blue, 10).share(20)
	idle := a.call(tcp, 3000)
	for port := range 5 * model.SliceSize {
		a.call(tcp, 4000+port).close()
	}
	for _, step := range []struct{ seconds, slices int }{{60, 6}, {20, 1}, {3600, 1}} {
		c.elapse(uint32(step.seconds))
		c.h1.freeSlices(c)
		equal(t, "slices", a.slices().Len(), step.slices)
	}
	for port := range 2 * model.SliceSize {
		if v := a.connect(opening(tcp, a.at(v4, 5000+uint16(port)), c.outside.at(v4, 81))); v.seen.from == idle.seen.from {
			t.Errorf("an idle connection's port went to another socket")
		} else {
			v.close()
		}
	}
	idle.works()
	idle.close()
	c.elapse(80)
	c.h1.freeSlices(c)
	equal(t, "slices and mappings at the end", a.slices().Len()+len(c.h1.entries(t, "snat_mappings")), 0)
}

// What a live migration does: the flows are copied, and then the slices change hosts.
func TestKernelLivePublicPortsFollowTheirWorkload(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a := c.port(c.h2, c.blue, 10).in(c.egressOnly).share(4)
		stays := c.port(c.h2, c.blue, 11)
		open := []conversation{a.call(tcp, 4000), a.call(udp, 4000), stays.call(tcp, 4000)}
		moving := a.slices()
		var flows []loader.Flow
		for _, flow := range c.h2.flows(c.t) {
			if flow.Owner == a.Number {
				flows = append(flows, flow.Flow)
			}
		}
		spare := c.port(c.h3, c.blue, 12)
		c.nodes = c.nodes[:len(c.nodes)-1]
		a.host, a.Host, a.device, a.leg = c.h3, c.h3.Name, spare.device, spare.leg
		shares := c.router.SNAT.Shares
		shares[1].Slices, shares[2].Slices = shares[1].Slices.Minus(moving), moving
		c.apply()
		must(c.t, c.h3.AdoptFlows(flows))
		for _, v := range open {
			v.works()
		}
		equal(c.t, "the socket's port towards a new peer", a.connect(open[1].request.withTarget(c.outside.at(v4, 81))).seen.from, open[1].seen.from)
	})
}

func TestFlowsEndWithTheirSlice(t *testing.T) {
	c := newCloud(t, wiring{})
	a := c.port(c.h1, c.blue, 10).share(1)
	v := a.call(tcp, 4000)
	c.router.SNAT.Shares[0].Slices = model.SliceSet{}
	c.apply()
	must(t, c.h1.TendSlices([]loader.SliceOrder{{Verb: loader.SliceDrop, Lease: loader.SNATLeaseKey{Router: c.router.Number}, Slice: loader.FirstSlice}}))
	c.h1.freeSlices(c)
	c.h1.freeSlices(c)
	a.send(v.request).counting("no_flow").reaches(a, v.request.reset())
}
