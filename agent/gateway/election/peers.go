package election

import (
	"slices"
	"time"

	"neutrino/loader"
)

// Interest is why a peer is watched.
type Interest struct {
	// VLAN is the lowest of the groups that the two hosts share.
	VLAN uint16
	// Urgent means that this host's traffic would stop with the peer, and Candidate that the two are on one list.
	Urgent, Candidate bool
}

// Watched returns the peers whose states the groups depend on, unless nothing has changed since a revision.
func (e *Election) Watched(linked func(Link) bool, since uint64) (found map[Peer]Interest, revision uint64) {
	defer e.lock()()
	if since == e.revision {
		return nil, since
	}
	found = map[Peer]Interest{}
	for _, r := range e.results {
		listed := slices.Contains(r.Hosts, r.Self)
		note := func(host uint16, urgent, candidate bool) {
			if host == 0 || host == r.Self {
				return
			}
			known, ok := found[Peer{host, r.Link}]
			if !ok || r.VLAN < known.VLAN {
				known.VLAN = r.VLAN
			}
			found[Peer{host, r.Link}] = Interest{known.VLAN, known.Urgent || urgent, known.Candidate || candidate}
		}
		for _, host := range r.Hosts {
			note(host, listed || !linked(r.Link) || e.states.OwnOn(r.Link) == loader.StateUnlinked, listed)
		}
		note(r.Home, false, false)
		// A host that the server has taken off the list while its agent was away still announces.
		if r.Active == r.Self && !e.canShare(r, r.Previous) {
			note(r.Previous, false, false)
		}
	}
	return found, e.revision
}

// Replacements returns the addresses that this host announces, and that a peer without its agent may announce too.
func (e *Election) Replacements() map[Peer][]loader.AddressKey {
	defer e.lock()()
	found := map[Peer][]loader.AddressKey{}
	for _, r := range e.results {
		if !r.Announce {
			continue
		}
		for i, host := range append([]uint16{r.Previous}, r.Hosts...) {
			// The preferred host displaces only the one that stood in for it.
			if i > 0 && (r.Home == r.Self || r.Hosts[0] == r.Self || host == r.Previous) {
				continue
			}
			if peer := e.states.candidate(r, host); !peer.Stopped.IsZero() && peer.State != loader.StateSilent {
				found[Peer{host, r.Link}] = append(found[Peer{host, r.Link}], r.Addresses...)
			}
		}
	}
	return found
}

// Subscription is what to copy from one host.
type Subscription struct {
	// Standby are the frontends that it announces, and Taken those that it has just handed to this host.
	Standby, Taken []loader.IP
}

// Subscriptions returns, by host, the load balancers' addresses whose connection entries this host needs.
func (e *Election) Subscriptions(now time.Time) map[uint16]Subscription {
	defer e.lock()()
	found := map[uint16]Subscription{}
	for _, r := range e.results {
		if r.Kind != loader.AddressVIP || !slices.Contains(r.Hosts, r.Self) {
			continue
		}
		// While this host lingers, the new active host is still copying from it.
		if r.Active != r.Self && !r.Forward && e.canShare(r, r.Active) {
			wanted := found[r.Active]
			wanted.Standby = append(wanted.Standby, r.Key.Ip)
			found[r.Active] = wanted
		} else if r.Active == r.Self && r.Previous != 0 && now.Sub(r.since) < 2*handoverTimeout && e.canShare(r, r.Previous) {
			wanted := found[r.Previous]
			wanted.Taken = append(wanted.Taken, r.Key.Ip)
			found[r.Previous] = wanted
		}
	}
	return found
}
