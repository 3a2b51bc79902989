package liveness

import (
	"errors"
	"maps"
	"slices"
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/loader"
)

// witnesses is how many more hosts are watched, to tell whether a peer or this host has lost the underlay.
const witnesses = 2

// addWitnesses adds the hosts whose numbers follow this one's, unless enough are watched closely anyway.
func (m *Monitor) addWitnesses(wanted map[election.Peer]election.Interest) {
	closely := map[uint16]bool{}
	for who, why := range wanted {
		if why.Urgent {
			closely[who.Host] = true
		}
	}
	numbers := slices.Sorted(maps.Keys(m.fabric.Hosts))
	own, _ := slices.BinarySearch(numbers, m.fabric.Self.Number)
	for _, host := range slices.Concat(numbers[own:], numbers[:own]) {
		if len(closely) > 0 && len(closely) <= witnesses && !closely[host] && host != m.fabric.Self.Number {
			closely[host], wanted[election.Peer{Host: host}] = true, election.Interest{Urgent: true}
		}
	}
}

func (m *Monitor) setSessions(wanted map[election.Peer]election.Interest) error {
	entries, err := m.Tables.Answers.All()
	if err != nil {
		return err
	}
	before := m.sessions
	m.sessions = map[election.Peer][]*session{}
	for who, why := range wanted {
		host, known := m.fabric.Hosts[who.Host]
		for _, path := range []loader.ProbePath{loader.PathUnderlay, loader.PathSegment} {
			if !known || path == loader.PathSegment && !m.sharesSegment(who) {
				continue
			}
			// The clock keeps the sequence above any whose answer may have been recorded for a replay.
			s := &session{key: loader.PeerKey{Link: who.Link, Host: who.Host, Path: path}, secret: secretOf(host), sent: uint64(time.Now().UnixNano())}
			if i := slices.IndexFunc(before[who], func(old *session) bool { return old.key == s.key && old.secret == s.secret }); i >= 0 {
				s = before[who][i]
			} else if failure := m.begin(s); failure != nil {
				err = failure
				continue
			}
			s.Interest, m.sessions[who] = why, append(m.sessions[who], s)
			s.routed = m.links[who.Link] != nil && m.links[who.Link].routed
			delete(entries, s.key)
			delete(entries, s.tunnelKey())
		}
	}
	for key := range entries {
		if key.Link < checkLink {
			err = errors.Join(err, m.Tables.Answers.Delete(key))
		}
	}
	return err
}

func (m *Monitor) begin(s *session) error {
	s.bare = s.sent
	s.forget()
	entry := loader.ProbeAnswer{Secret: s.secret, Sequence: s.sent}
	if s.key.Path == loader.PathSegment {
		return m.Tables.Answers.Put(s.key, entry)
	}
	return errors.Join(m.Tables.Answers.Put(s.key, entry), m.Tables.Answers.Put(s.tunnelKey(), entry))
}

func (m *Monitor) probe(now time.Time) (next time.Time, err error) {
	next = now.Add(idleInterval)
	if len(m.sessions) == 0 {
		return next, nil
	}
	answers, err := m.Tables.Answers.All()
	if err != nil {
		return next, err
	}
	for _, sessions := range m.sessions {
		for _, s := range sessions {
			if s.key.Path == loader.PathSegment {
				s.read(answers[s.key])
			} else {
				s.readUnderlay(answers[s.key], answers[s.tunnelKey()])
			}
			if !now.Before(s.due) {
				// A round can be held up, and the probe must still get its time.
				s.probe(time.Now(), func(probe loader.Probe) bool { return m.send(s, probe) })
			}
			if s.due.Before(next) {
				next = s.due
			}
		}
	}
	return next, nil
}

// Replace stops the announcements of this host's addresses on the peers that have no agent to do it.
func (m *Monitor) Replace() {
	if !slices.ContainsFunc(slices.Collect(maps.Values(m.States.Peers)), func(b election.PeerState) bool { return !b.Stopped.IsZero() }) {
		return
	}
	for who, addresses := range m.Election.Replacements() {
		for _, s := range m.sessions[who] {
			for _, address := range addresses {
				if s.answering() {
					m.send(s, loader.Probe{Kind: loader.ProbeReplace, Sequence: s.hello.Beat, Address: address})
				}
			}
		}
	}
}
