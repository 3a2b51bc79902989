package election

import (
	"slices"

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
		if r.Active == r.Self && !e.givesWay(r, r.Previous) {
			note(r.Previous, false, false)
		}
	}
	return found, e.revision
}

// Upstream is a router beyond one of this host's links.
type Upstream struct {
	Link    Link
	VLAN    uint16
	Address loader.AddressKey
}

// Upstreams returns those of the addresses that this host may come to announce.
func (e *Election) Upstreams() map[Upstream]bool {
	defer e.lock()()
	found := map[Upstream]bool{}
	for _, r := range e.results {
		if r.Upstream != (loader.AddressKey{}) && (r.Home == r.Self || slices.Contains(r.Hosts, r.Self)) {
			found[Upstream{r.Link, r.VLAN, r.Upstream}] = true
		}
	}
	return found
}

// Replacements returns the addresses that this host announces, and that a peer without its agent may announce too.
func (e *Election) Replacements() map[Peer][]loader.AddressKey {
	defer e.lock()()
	found := map[Peer][]loader.AddressKey{}
	for _, r := range e.results {
		// No program can withdraw a route.
		if !r.Announce || r.Routed {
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

// Frontends returns, in order, the load balancers' addresses whose lists this host is on. Callers share the slice.
func (e *Election) Frontends() []loader.AddressKey {
	defer e.lock()()
	if e.frontendsRevision != e.revision {
		e.frontends, e.frontendsRevision = nil, e.revision
		for _, r := range e.results {
			if r.Kind == loader.AddressVIP && slices.Contains(r.Hosts, r.Self) {
				e.frontends = append(e.frontends, r.Key)
			}
		}
		slices.SortFunc(e.frontends, loader.AddressKey.Compare)
	}
	return e.frontends
}
