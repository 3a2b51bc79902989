//go:build root

package packet

import (
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

const passedOnTTL = 32

// placed returns the port as a host may believe it to be.
func (n *node) placed(on, origin, destination string) *model.Port {
	port := n.Port
	port.Host, port.Origin, port.Destination = on, origin, destination
	return &port
}

func TestCoreAFormerHostPassesAFrameOnOnce(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h3, c.blue, 11)
		b.seenBy = map[*host]*model.Port{c.h1: b.placed("h2", "", ""), c.h2: b.placed("h3", "h2", "")}
		c.apply()
		for _, f := range []family{v4, v6} {
			p := a.addressed(opening(udp, a.at(f, 4000), b.at(f, 53)))
			a.send(p).ends(exit{b.Name, p.frame()}).crosses("h1>h2", "h2>h3")
		}

		// On the way back, each believes for a moment that the other has it.
		b.seenBy[c.h3] = b.placed("h2", "h3", "")
		c.apply()
		a.send(opening(udp, a.at(v4, 4001), b.at(v4, 53))).dropped("not_on_this_host").crosses("h1>h2", "h2>h3")
	})
}

func TestADestinationSendsNothingAsThePort(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h3, c.blue, 11)
		p := b.addressed(opening(udp, b.at(v4, 4000), a.at(v4, 53)))
		b.seenBy = map[*host]*model.Port{c.h3: b.placed("h2", "", "h3")}
		c.apply()
		equal(c.t, "the held frame", string(b.send(p).punted(loader.PuntArrival).Frame), string(p.frame()))
	})
}
