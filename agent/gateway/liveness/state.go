package liveness

import (
	"time"

	"neutrino/loader"
)

// listeningTime is how long a returning host waits for peers that do not answer. A switch
// may take a moment to forward on a port that has just come up.
const listeningTime = 2 * time.Second

// Timers are the settings of failover.
type Timers struct {
	// HoldDown is how long a host that has come back waits before it takes its addresses back.
	HoldDown time.Duration
	// OutdatedAfter is how long a host may miss a server that another candidate hears. By then the
	// server may have given its addresses to hosts which no longer count it in.
	OutdatedAfter time.Duration
}

// DefaultTimers suit the server's default times for declaring an agent dead.
var DefaultTimers = Timers{HoldDown: 10 * time.Second, OutdatedAfter: 55 * time.Second}

// currentFor is how long after the server's last answer a host counts as hearing it.
// The least is above the two seconds between an idle agent's calls.
func (t Timers) currentFor() time.Duration {
	return min(max(t.OutdatedAfter*2/11, 3*time.Second), 10*time.Second)
}

// ownLink is this host on one physical network or, as link 0, on the underlay alone.
type ownLink struct {
	name    string
	ifindex uint32
	routed  bool
	carrier bool
	state   loader.HAState
	// recovering is when the link's trouble ended, until the host has heard enough to go on. waitUntil ends the hold-down.
	recovering, waitUntil time.Time
	// behindSince is when another candidate began to hear the server while this host does not. outdated follows, and lasts until it does.
	behindSince time.Time
	outdated    bool
	// deafSince is when a peer began to hear a router that this host has lost.
	deafSince time.Time
	// found is the latest evidence.
	found evidence
}

// evidence is what this host can tell about one of its links.
type evidence struct {
	carrier, underlayCarrier bool
	// silent means, by path, that no peer answers on it. confirmed adds that a peer reaches others
	// on that path, which shows that the fault is this host's.
	silent, confirmed [2]bool
	// alone means that several hosts are watched, and that all are silent.
	alone bool
	// peerFit and peerAlone mean that a host which shares a list says so of itself, and peersHeard that each has answered.
	peerFit, peerAlone, peersHeard bool
	stale                          bool
	// current means that this host hears the server, and peerCurrent that one which shares a list does.
	current, peerCurrent bool
	// routerLost means that an upstream router has stopped answering, and routerHeard that a peer hears all that this host
	// watches. The two ask at their own times, so they must disagree for routerPatience.
	routerLost, routerHeard bool
	routerPatience          time.Duration
	// doubt is election.States.Doubt.
	doubt bool
}

// trouble is the HA state that the evidence forces, or else StateFit.
func (e evidence) trouble() loader.HAState {
	switch {
	case !e.carrier || e.confirmed[loader.PathSegment]:
		return loader.StateUnlinked
	case !e.underlayCarrier || e.confirmed[loader.PathUnderlay]:
		return loader.StateImpaired
	default:
		return loader.StateFit
	}
}

// isOutdated tells a host that alone has lost the server, or was revoked, from one whose server is away.
func (o *ownLink) isOutdated(e evidence, now time.Time, after time.Duration) bool {
	switch {
	case e.current:
		o.behindSince, o.outdated = time.Time{}, false
	case !e.peerCurrent:
		o.behindSince = time.Time{}
	case o.behindSince.IsZero():
		o.behindSince = now
	case now.Sub(o.behindSince) >= after:
		o.outdated = true
	}
	return o.outdated
}

// isDeaf finds a fault beyond this host's switch, on which the peers may still answer.
func (o *ownLink) isDeaf(e evidence, now time.Time) bool {
	if !e.routerLost || !e.routerHeard {
		o.deafSince = time.Time{}
		return false
	} else if o.deafSince.IsZero() {
		o.deafSince = now
	}
	return o.state == loader.StateUnlinked || now.Sub(o.deafSince) >= e.routerPatience
}

// advance moves the link's HA state on. It reports whether a recovery has just begun, so
// that what the probes showed before says nothing.
func (o *ownLink) advance(e evidence, now time.Time, timers Timers) (restart bool) {
	trouble, patience := e.trouble(), timers.OutdatedAfter-timers.currentFor()
	// Where no host can tell who has lost the underlay, the server is the witness.
	if o.found = e; e.silent[loader.PathUnderlay] {
		patience = min(patience, 3*time.Second)
	}
	if o.isOutdated(e, now, patience) {
		trouble = min(trouble, loader.StateImpaired)
	}
	if o.isDeaf(e, now) {
		trouble = loader.StateUnlinked
	}
	if trouble != loader.StateFit {
		o.state, o.recovering = trouble, time.Time{}
		return false
	}
	switch o.state {
	case loader.StateFit, loader.StateWaiting:
		if e.alone {
			o.state = loader.StateAlone
		} else if !now.Before(o.waitUntil) {
			o.state = loader.StateFit
		}
		return false
	case loader.StateAlone:
		if e.alone {
			o.recovering = time.Time{}
			return false
		}
	case loader.StateUnlinked:
		// The peer that confirmed the fault may have gone, while the fault stays.
		if e.silent[loader.PathSegment] && e.peerFit {
			return false
		}
		o.state, o.recovering = loader.StateListening, now
		return true
	}
	if o.recovering.IsZero() {
		o.recovering = now
	}
	o.recover(e, now, timers.HoldDown)
	return false
}

// recover ends a recovery, with a hold-down if another host may have stood in.
func (o *ownLink) recover(e evidence, now time.Time, holdDown time.Duration) {
	replaced := e.peerFit || e.peerAlone && o.state != loader.StateAlone
	switch {
	case !replaced && !e.peersHeard && now.Sub(o.recovering) < listeningTime:
	case e.stale || replaced && (e.silent[loader.PathUnderlay] || e.silent[loader.PathSegment]):
		o.state = loader.StateImpaired
	case replaced:
		o.state, o.recovering, o.waitUntil = loader.StateWaiting, time.Time{}, now.Add(holdDown)
	default:
		o.state, o.recovering, o.waitUntil = loader.StateFit, time.Time{}, time.Time{}
	}
}
