//go:build root

package packet

import "testing"

const (
	notCapable, capable1, capable0, congested = 0, 1, 2, 3

	expedited = 46 << 2
)

func (p packet) withClass(class uint8) packet { p.class = class; return p }

func (d *delivery) outerClass() uint8 {
	d.c.t.Helper()
	return d.c.decapsulate(d.tunnelled[0]).class
}

// carried is the inner packet in a tunnel packet of this class.
func (c *cloud) carried(from, to *host, network uint32, inner packet, class uint8) packet {
	return c.encapsulate(from, to, innerFrame{vni: network, sourcePort: 50000, frame: inner.frame(), class: class})
}

func TestKernelTunnelsEndECNAsRFC6040Says(t *testing.T) {
	const lost = 0xff
	// Figure 4, by the inner field and then the outer.
	table := map[uint8]map[uint8]uint8{
		notCapable: {notCapable: notCapable, capable0: notCapable, capable1: notCapable, congested: lost},
		capable0:   {notCapable: capable0, capable0: capable0, capable1: capable1, congested: congested},
		capable1:   {notCapable: capable1, capable0: capable1, capable1: capable1, congested: congested},
		congested:  {notCapable: congested, capable0: congested, capable1: congested, congested: congested},
	}
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.blue, 11)
		for _, f := range []family{v4, v6} {
			sent := a.addressed(opening(udp, a.at(f, 4000), b.at(f, 53)))
			for inner, row := range table {
				for outer, want := range row {
					// The underlay's own DSCP never reaches the workload.
					result := c.fromUnderlay(c.h2, c.carried(c.h1, c.h2, c.blue.VNI, sent.withClass(expedited|inner), 8<<2|outer))
					if want == lost {
						result.dropped("congestion")
					} else {
						result.reaches(b, sent.withClass(expedited|want))
					}
				}
			}
		}
	})
}

func TestTunnelsRepeatECNAndOnlyTheDSCPThatTheOperatorAllows(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h3, c.blue, 11)
		public := b.float(20)
		check := func(class, want uint8) {
			c.t.Helper()
			for _, f := range []family{v4, v6} {
				sent := opening(udp, a.at(f, 4000), b.at(f, 53)).withClass(class)
				equal(c.t, "the outer class from a port", a.send(sent).reaches(b, sent).outerClass(), want)
			}
			in := opening(udp, c.outside.at(v4, 4000), at(public, 53)).withClass(class)
			equal(c.t, "the outer class at the edge", c.outside.send(in).reaches(b, in.withTarget(b.at(v4, 53)).hops(1)).outerClass(), want)
		}
		for ecn := range uint8(4) {
			check(expedited|ecn, ecn)
		}
		c.inheritDSCP = true
		c.apply()
		check(expedited|capable0, expedited|capable0)

		// A host of the first release would ignore a mark, so routers on the way to it must drop instead.
		c.h3.ECN = false
		c.apply()
		check(expedited|capable0, expedited)
	})
}

func TestAMarkSurvivesTheHostThatSendsForAnother(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		b := c.port(c.h3, c.blue, 11)
		out := opening(udp, b.at(v6, 4000), c.outside.at(v6, 53)).withClass(capable0)
		opened := c.decapsulate(b.send(out).reaches(c.outside, out.hops(1)).tunnelled[0])
		opened.class = congested
		c.fromUnderlay(c.h1, c.encapsulate(c.h3, c.h1, opened)).reaches(c.outside, out.hops(1).withClass(congested))
	})
}
