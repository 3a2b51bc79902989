package gateway

import (
	"slices"
	"time"

	"neutrino/loader"
)

// interest is why a peer is watched.
type interest struct {
	// vlan is the lowest of the seats that the two hosts share.
	vlan uint16
	// urgent means that this host's traffic would stop with the peer, and rival that the two are on one list.
	urgent, rival bool
}

// interests returns the peers whose standings the seats depend on, unless nothing has changed since a revision.
func (e *Election) interests(linked func(Link) bool, since uint64) (found map[peer]interest, revision uint64) {
	defer e.lock()()
	if since == e.revision {
		return nil, since
	}
	found = map[peer]interest{}
	for _, t := range e.terms {
		listed := slices.Contains(t.Hosts, t.Self)
		note := func(host uint16, urgent, rival bool) {
			if host == 0 || host == t.Self {
				return
			}
			known, ok := found[peer{host, t.Link}]
			if !ok || t.VLAN < known.vlan {
				known.vlan = t.VLAN
			}
			found[peer{host, t.Link}] = interest{known.vlan, known.urgent || urgent, known.rival || rival}
		}
		for _, host := range t.Hosts {
			note(host, listed || !linked(t.Link) || e.standing(t.Link) == loader.StandingUnlinked, listed)
		}
		note(t.Home, false, false)
		// A host that the server has taken off the list while its agent was away still announces.
		if t.Holder == t.Self && !e.canShare(t, t.previous) {
			note(t.previous, false, false)
		}
	}
	return found, e.revision
}

// replacements returns the addresses that this host announces, and that a peer without its agent may announce too.
func (e *Election) replacements() map[peer][]loader.AddressKey {
	defer e.lock()()
	found := map[peer][]loader.AddressKey{}
	for _, t := range e.terms {
		if !t.Announce {
			continue
		}
		for i, host := range append([]uint16{t.previous}, t.Hosts...) {
			// The first choice displaces only the host that stood in for it.
			if i > 0 && (t.Home == t.Self || t.Hosts[0] == t.Self || host == t.previous) {
				continue
			}
			if believed := e.of(&t.Seat, host); !believed.stopped.IsZero() && believed.standing != loader.StandingSilent {
				found[peer{host, t.Link}] = append(found[peer{host, t.Link}], t.Addresses...)
			}
		}
	}
	return found
}

// subscription is what to copy from one host.
type subscription struct {
	// standby are the fronts that it announces, and taken those that it has just handed to this host.
	standby, taken []loader.IP
}

// subscriptions returns, by host, the load balancers' addresses whose member choices this host needs.
func (e *Election) subscriptions(now time.Time) map[uint16]subscription {
	defer e.lock()()
	found := map[uint16]subscription{}
	for _, t := range e.terms {
		if t.Kind != loader.AddressVIP || !slices.Contains(t.Hosts, t.Self) {
			continue
		}
		// While this host lingers, the new holder is still copying from it.
		if t.Holder != t.Self && !t.Forward && e.canShare(t, t.Holder) {
			wanted := found[t.Holder]
			wanted.standby = append(wanted.standby, t.Key.Ip)
			found[t.Holder] = wanted
		} else if t.Holder == t.Self && t.previous != 0 && now.Sub(t.since) < 2*handoverPatience && e.canShare(t, t.previous) {
			wanted := found[t.previous]
			wanted.taken = append(wanted.taken, t.Key.Ip)
			found[t.previous] = wanted
		}
	}
	return found
}
