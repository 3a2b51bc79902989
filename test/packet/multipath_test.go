//go:build root

package packet

import (
	"testing"

	"neutrino/control/model"
)

func TestCoreSeveralRoutesShareTheFlows(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		const flows = 150
		a, far := c.port(c.h1, c.blue, 10), c.network("far", "10.0.2.0/24", "fd00:2::/64")
		var hops []*node
		for i, h := range c.hosts {
			hops = append(hops, c.port(h, c.green, 10+byte(i)).unfiltered())
			c.router.Routes = append(c.router.Routes, model.Route{Destination: far.Subnets[f].CIDR, NextHop: hops[i].addresses[f]})
		}
		c.apply()
		choices := func() (chosen []*node, counts map[*node]int) {
			counts = map[*node]int{}
			for port := range uint16(flows) {
				p := opening(udp, a.at(f, 4000+port), at(address(far, f, 9), 53))
				hop, seen := a.send(p).arrival()
				hop.send(seen.reply()).at(a)
				a.send(p).at(hop)
				chosen, counts[hop] = append(chosen, hop), counts[hop]+1
			}
			return chosen, counts
		}
		before, counts := choices()
		for _, hop := range hops {
			if counts[hop] < flows/6 {
				c.t.Errorf("%s has %d of %d flows", hop.Name, counts[hop], flows)
			}
		}
		hops[1].Status = model.StatusDown
		c.apply()
		after, _ := choices()
		for i, hop := range after {
			if hop == hops[1] || hop != before[i] && before[i] != hops[1] {
				c.t.Fatalf("flow %d went from %s to %s", i, before[i].Name, hop.Name)
			}
		}
	})
}
