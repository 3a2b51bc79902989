package election

import (
	"slices"
	"time"

	"neutrino/loader"
)

// winner is the host of the best HA state, and of those the first. It is zero if none is able.
func (e *Election) winner(r *Result) (winner uint16) {
	if r.Home != 0 && e.states.candidate(r, r.Home).State != loader.StateUnlinked {
		return r.Home
	}
	best := loader.StateListening
	for _, host := range r.Hosts {
		if peer := e.states.candidate(r, host); peer.State > best && e.canAct(r, host, peer) {
			winner, best = host, peer.State
		}
	}
	return winner
}

// canAct reports whether the host would announce if it won. Without its agent, it keeps what it has and gains nothing.
func (e *Election) canAct(r *Result, host uint16, peer PeerState) bool {
	switch {
	case peer.Stopped.IsZero():
		return true
	case r.NeedsAgent:
		return false
	case r.Active == 0:
		return e.inherited != nil
	default:
		return r.Active == host && r.since.Add(programmingTime).Before(peer.Stopped)
	}
}

// decide reports whether the role has changed.
func (e *Election) decide(r *Result, now time.Time) bool {
	before, winner, watched := r.GatewayRole, e.winner(r), e.changed != nil
	switch {
	case winner == 0 && !slices.Contains(r.Hosts, r.Active):
		r.Active, r.since = append(slices.Clone(r.Hosts), r.Home)[0], now
	case winner != 0 && r.Active == 0:
		r.Active = winner
	case winner != 0 && winner != r.Active:
		r.Previous, r.Active, r.since = r.Active, winner, now
		// These are the states in which its underlay works.
		state := e.states.candidate(r, r.Previous).State
		if watched && !r.Routed && winner == r.Self && r.Kind == loader.AddressVIP && (state >= loader.StateWaiting || state == loader.StateUnlinked) {
			e.handOver(r.Key, r.Previous)
		}
		e.revision++
	}
	// A disabled host goes last on its lists. If it wins from there, no other is able, and the others expect it to carry on.
	abstains := r.Abstain && len(r.Hosts) > 0 && r.Hosts[0] == r.Self
	waits := false
	if r.Routed {
		waits = e.decideRouted(r, now)
	} else {
		r.Announce = winner == r.Self && !abstains && len(r.Addresses) > 0
	}
	if watched && before.Announce && !r.Announce {
		r.forwardUntil = now.Add(linger)
	}
	lingering := now.Before(r.forwardUntil)
	r.Forward = r.Announce || lingering
	if e.timed[r.Key] = r; !lingering && !waits {
		delete(e.timed, r.Key)
	}
	return r.GatewayRole != before
}

// givesWay reports whether the host is sure to hear of a new winner, and to stop announcing.
func (e *Election) givesWay(r *Result, host uint16) bool {
	peer := e.states.candidate(r, host)
	return peer.State >= loader.StateWaiting && peer.Stopped.IsZero()
}

// Review decides again under new states, or with none what time has changed. It
// returns the results whose roles have changed, or all of them.
func (e *Election) Review(next *States, now time.Time, all bool) (changed []Result) {
	defer e.lock()()
	due := e.timed
	if next != nil {
		for who, peer := range next.Peers {
			before, known := e.states.Peers[who]
			if known && who.Link != 0 && before.State != peer.State && peer.State != loader.StateSilent &&
				before.State != loader.StateFit && before.State != loader.StateWaiting {
				e.repeats++
			}
		}
		e.states, due = *next, e.results
		e.revision++
	}
	for _, r := range due {
		if e.decide(r, now) || all {
			changed = append(changed, *r)
		}
	}
	return changed
}
