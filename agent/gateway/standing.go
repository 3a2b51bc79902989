package gateway

import (
	"slices"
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
var DefaultTimers = Timers{HoldDown: 10 * time.Second, OutdatedAfter: 45 * time.Second}

// currentFor is how long after the server's last answer a host counts as hearing it.
// The least is above the two seconds between an idle agent's calls.
func (t Timers) currentFor() time.Duration {
	return min(max(t.OutdatedAfter*2/9, 3*time.Second), 10*time.Second)
}

// ownLink is this host on one physical network.
type ownLink struct {
	name     string
	ifindex  uint32
	carrier  bool
	standing loader.Standing
	// recovering is when the link's trouble ended, until the host has heard enough to go on. waitUntil ends the hold-down.
	recovering, waitUntil time.Time
	// behindSince is when a rival began to hear the server while this host does not. outdated follows, and lasts until it does.
	behindSince time.Time
	outdated    bool
}

// evidence is what this host can tell about one of its links.
type evidence struct {
	carrier, underlayCarrier bool
	// deaf means, by path, that no peer answers on it. refuted adds that a peer can reach others on it.
	deaf, refuted [2]bool
	// alone means that several hosts are watched, and that all are silent.
	alone bool
	// rivalFit and rivalAlone mean that a host which shares a list says so of itself, and rivalsHeard that each has answered.
	rivalFit, rivalAlone, rivalsHeard bool
	stale                             bool
	// current means that this host hears the server, and rivalCurrent that one which shares a list does.
	current, rivalCurrent bool
}

// trouble is the standing that the evidence forces, or else StandingFit.
func (e evidence) trouble() loader.Standing {
	switch {
	case !e.carrier || e.refuted[loader.PathSegment]:
		return loader.StandingUnlinked
	case !e.underlayCarrier || e.refuted[loader.PathUnderlay]:
		return loader.StandingImpaired
	default:
		return loader.StandingFit
	}
}

// isOutdated tells a host that alone has lost the server, or was revoked, from one whose server is away.
func (o *ownLink) isOutdated(e evidence, now time.Time, after time.Duration) bool {
	switch {
	case e.current:
		o.behindSince, o.outdated = time.Time{}, false
	case !e.rivalCurrent:
		o.behindSince = time.Time{}
	case o.behindSince.IsZero():
		o.behindSince = now
	case now.Sub(o.behindSince) >= after:
		o.outdated = true
	}
	return o.outdated
}

// judge moves the link's standing on. It reports whether a recovery has just begun, so
// that what the probes showed before says nothing.
func (o *ownLink) judge(e evidence, now time.Time, timers Timers) (restart bool) {
	trouble := e.trouble()
	if o.isOutdated(e, now, timers.OutdatedAfter) {
		trouble = min(trouble, loader.StandingImpaired)
	}
	if trouble != loader.StandingFit {
		o.standing, o.recovering = trouble, time.Time{}
		return false
	}
	switch o.standing {
	case loader.StandingFit, loader.StandingWaiting:
		if e.alone {
			o.standing = loader.StandingAlone
		} else if !now.Before(o.waitUntil) {
			o.standing = loader.StandingFit
		}
		return false
	case loader.StandingAlone:
		if e.alone {
			o.recovering = time.Time{}
			return false
		}
	case loader.StandingUnlinked:
		// A vote's witness may have gone, which mends nothing.
		if e.deaf[loader.PathSegment] && e.rivalFit {
			return false
		}
		o.standing, o.recovering = loader.StandingListening, now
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
	replaced := e.rivalFit || e.rivalAlone && o.standing != loader.StandingAlone
	switch {
	case !replaced && !e.rivalsHeard && now.Sub(o.recovering) < listeningTime:
	case e.stale || replaced && (e.deaf[loader.PathUnderlay] || e.deaf[loader.PathSegment]):
		o.standing = loader.StandingImpaired
	case replaced:
		o.standing, o.recovering, o.waitUntil = loader.StandingWaiting, time.Time{}, now.Add(holdDown)
	default:
		o.standing, o.recovering, o.waitUntil = loader.StandingFit, time.Time{}, time.Time{}
	}
}

// hearing sums up some lines on one path.
type hearing struct {
	// hosts are up to two that answer.
	hosts [2]uint16
	// silent and open count the lines that are, and that answer or still may.
	silent, open [2]int
}

func (h *hearing) add(l *line) {
	pace := 0
	if l.urgent {
		pace = 1
	}
	if l.silent() {
		h.silent[pace]++
	} else if !l.blocked {
		h.open[pace]++
	}
	// A witness must stop vouching for a path well before anyone concludes that it is dead.
	if l.answering() && l.misses < missesAllowed/4 && !slices.Contains(h.hosts[:], l.key.Host) {
		h.hosts = [2]uint16{l.key.Host, h.hosts[0]}
	}
}

// deaf goes by the urgent lines if there are any, since the others take longer to fall silent.
func (h *hearing) deaf() bool {
	if h.silent[1]+h.open[1] > 0 {
		return h.open[1] == 0
	}
	return h.silent[0] > 0 && h.open[0] == 0
}

// gather returns the evidence on a link, and whom this host hears there.
func (w *Watcher) gather(link Link) (found evidence, hears [2][2]uint16) {
	found = evidence{carrier: w.links[link].carrier, underlayCarrier: w.underlayCarrier, rivalsHeard: true, stale: w.fabric.Stale}
	var paths [2]hearing
	var vouched [2]bool
	silentHosts := map[uint16]bool{}
	for who, lines := range w.lines {
		for _, l := range lines {
			if l.key.Path == loader.PathUnderlay || who.link == link {
				paths[l.key.Path].add(l)
			}
			if l.silent() {
				silentHosts[who.host] = true
			}
		}
		if who.link != link {
			continue
		}
		said, heard := latest(lines)
		if lines[0].rival {
			found.rivalsHeard = found.rivalsHeard && heard
			found.rivalFit = found.rivalFit || heard && said.Standing == loader.StandingFit && !said.Replaced
			found.rivalCurrent = found.rivalCurrent || heard && said.Current && said.Quiet < loader.AgentPatienceMillis
			found.rivalAlone = found.rivalAlone || heard && said.Standing == loader.StandingAlone
		}
		for path, hosts := range said.Hears {
			other := slices.ContainsFunc(hosts[:], func(host uint16) bool { return host != 0 && host != w.fabric.Self.Number })
			current := slices.ContainsFunc(lines, func(l *line) bool { return int(l.key.Path) != path && l.answering() && l.misses == 0 })
			vouched[path] = vouched[path] || other && current && said.Quiet < loader.AgentPatienceMillis
		}
	}
	for path := range paths {
		found.deaf[path], hears[path] = paths[path].deaf(), paths[path].hosts
		found.refuted[path] = found.deaf[path] && vouched[path]
	}
	found.alone = len(silentHosts) > 1 && found.deaf[loader.PathUnderlay] && found.deaf[loader.PathSegment]
	return found, hears
}

// latest returns the newest testimony among the lines that answer.
func latest(lines []*line) (said loader.Testimony, heard bool) {
	for _, l := range lines {
		newer := l.testimony.Beat > said.Beat || l.testimony.Beat == said.Beat && l.testimony.Quiet > said.Quiet
		if l.answering() && (!heard || newer) {
			said, heard = l.testimony, true
		}
	}
	return said, heard
}

// believe returns what to make of a peer. One whose agent runs is taken at its word, and
// any other cannot notice its own trouble.
func believe(lines []*line, before belief, own loader.Standing, now time.Time) belief {
	said, heard := latest(lines)
	someSilent := slices.ContainsFunc(lines, (*line).silent)
	if !heard {
		if someSilent && !slices.ContainsFunc(lines, func(l *line) bool { return !l.silent() && !l.blocked }) {
			before.standing = loader.StandingSilent
		}
		return before
	}
	believed := belief{standing: said.Standing}
	if said.Quiet < loader.AgentPatienceMillis {
		return believed
	}
	if believed.stopped = before.stopped; believed.stopped.IsZero() {
		believed.stopped = now.Add(-time.Duration(said.Quiet) * time.Millisecond)
	}
	if said.Replaced || someSilent && own >= loader.StandingWaiting {
		believed.standing = min(believed.standing, loader.StandingImpaired)
	}
	return believed
}
