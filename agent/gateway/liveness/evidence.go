package liveness

import (
	"slices"
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/loader"
)

// routedPatience lets hosts that lose their default routes together find that out, so that none leans on another.
const routedPatience = 4 * urgentInterval

// pathCount sums up some sessions on one path.
type pathCount struct {
	// hosts are up to two that answer.
	hosts [2]uint16
	// silent and open count the sessions that are down, and those that answer or still may.
	silent, open [2]int
}

func (h *pathCount) add(s *session) {
	pace := 0
	if s.Urgent {
		pace = 1
	}
	if s.silent() {
		h.silent[pace]++
	} else if !s.blocked {
		h.open[pace]++
	}
	if s.vouches() && !slices.Contains(h.hosts[:], s.key.Host) {
		h.hosts = [2]uint16{s.key.Host, h.hosts[0]}
	}
}

// allSilent goes by the urgent sessions if there are any, since the others take longer to fall silent.
func (h *pathCount) allSilent() bool {
	if h.silent[1]+h.open[1] > 0 {
		return h.open[1] == 0
	}
	return h.silent[0] > 0 && h.open[0] == 0
}

// gather returns the evidence on a link, and whom this host hears there.
func (m *Monitor) gather(link election.Link) (found evidence, hears [2][2]uint16) {
	found = evidence{carrier: m.links[link].carrier, underlayCarrier: m.underlayCarrier, peersHeard: true, stale: m.fabric.Stale}
	var paths [2]pathCount
	var vouched [2]bool
	routers, silentHosts, tunnelLost := m.countRouters(link), map[uint16]bool{}, false
	for who, sessions := range m.sessions {
		for _, s := range sessions {
			if s.key.Path == loader.PathUnderlay || who.Link == link {
				paths[s.key.Path].add(s)
			}
			if s.silent() {
				silentHosts[who.Host] = true
			}
		}
		hello, heard := latest(sessions)
		tunnelLost = tunnelLost || sessions[0].onlyBare() || sessions[0].silent() && heard
		for path, hosts := range hello.Hears {
			other := slices.ContainsFunc(hosts[:], func(host uint16) bool { return host != 0 && host != m.fabric.Self.Number })
			current := slices.ContainsFunc(sessions, func(s *session) bool { return int(s.key.Path) != path && s.answering() && s.misses == 0 })
			current = current || sessions[0].testifiesBare()
			if hello.Quiet < loader.AgentTimeoutMillis && (path == int(loader.PathUnderlay) || who.Link == link) {
				vouched[path] = vouched[path] || other && current
				found.routerHeard = found.routerHeard || routers.watched != 0 && slices.Contains(hosts[:], routers.watched)
			}
		}
		if who.Link == link && sessions[0].Candidate {
			found.peersHeard = found.peersHeard && heard
			found.peerFit = found.peerFit || heard && hello.Standing == loader.StateFit && !hello.Replaced
			found.peerCurrent = found.peerCurrent || heard && hello.Current && hello.Quiet < loader.AgentTimeoutMillis
			found.peerAlone = found.peerAlone || heard && hello.Standing == loader.StateAlone
		}
	}
	for path := range paths {
		found.silent[path], hears[path] = paths[path].allSilent() && (path == int(loader.PathUnderlay) || !routers.open), paths[path].hosts
		found.confirmed[path] = found.silent[path] && vouched[path]
	}
	if routers.answering != 0 {
		hears[loader.PathSegment][1] = routers.answering
	}
	found.routerLost, found.routerPatience = routers.lost, 2*m.upstreamInterval()
	if m.links[link].routed {
		found.routerPatience = routedPatience
	}
	several := len(silentHosts) > 1 || len(silentHosts) == 1 && slices.ContainsFunc(m.upstreams, func(u *upstream) bool { return u.heard && u.silent() })
	found.alone = several && found.silent[loader.PathUnderlay] && (link == 0 || m.links[link].routed || found.silent[loader.PathSegment])
	found.doubt = !found.underlayCarrier || found.silent[loader.PathUnderlay] && (several || tunnelLost)
	return found, hears
}

// latest returns the newest hello among the sessions that answer.
func latest(sessions []*session) (hello loader.Hello, heard bool) {
	for _, s := range sessions {
		newer := s.hello.Beat > hello.Beat || s.hello.Beat == hello.Beat && s.hello.Quiet > hello.Quiet
		if s.answering() && (!heard || newer) {
			hello, heard = s.hello, true
		} else if s.testifiesBare() {
			hello, heard = s.bareHello, true
		}
	}
	return hello, heard
}

// peerState returns a peer's HA state. Its hello is trusted while its agent runs; otherwise it cannot notice its own faults.
func peerState(sessions []*session, before election.PeerState, own loader.HAState, now time.Time) election.PeerState {
	hello, heard := latest(sessions)
	someSilent := slices.ContainsFunc(sessions, (*session).silent)
	if !heard {
		if someSilent && !slices.ContainsFunc(sessions, func(s *session) bool { return !s.silent() && !s.blocked }) {
			before.State = loader.StateSilent
		}
		return before
	}
	peer := election.PeerState{State: hello.Standing}
	if hello.Quiet < loader.AgentTimeoutMillis {
		return peer
	}
	if peer.Stopped = before.Stopped; peer.Stopped.IsZero() {
		peer.Stopped = now.Add(-time.Duration(hello.Quiet) * time.Millisecond)
	}
	if hello.Replaced || someSilent && own >= loader.StateWaiting {
		peer.State = min(peer.State, loader.StateImpaired)
	}
	return peer
}
