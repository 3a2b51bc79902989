package liveness

import (
	"fmt"
	"slices"
	"time"

	"neutrino/loader"
)

// Findings says what is wrong with this host's links, by physical network.
func (m *Monitor) Findings(now time.Time) map[string]string {
	// A router that is busy for a moment is no problem.
	const lasting = 2 * time.Second
	findings := map[string]string{}
	for link, own := range m.links {
		e := own.found
		i := slices.IndexFunc(m.upstreams, func(u *upstream) bool { return u.Link == link && u.silent() && now.Sub(u.silentSince) >= lasting })
		switch {
		case link == 0 || !own.carrier:
		case own.routed:
			if e.routerHeard && e.routerLost {
				findings[own.name] = "this host has no default route for IPv4 or for IPv6, while others have one: check its routing daemon and that daemon's sessions"
			}
		case own.state == loader.StateUnlinked:
			findings[own.name] = "its link has a carrier, but gets no answers that other hosts get: check its switch port, and the way from there to the upstream router"
		case i >= 0 && !e.routerHeard:
			findings[own.name] = fmt.Sprintf("the upstream router %s does not answer, and no host is known to hear it, so nothing moves: check that router",
				m.upstreams[i].Address.Ip.Addr())
		case i >= 0:
			findings[own.name] = fmt.Sprintf("the upstream router %s answers other hosts, but not this one: check its switch port", m.upstreams[i].Address.Ip.Addr())
		}
	}
	return findings
}
