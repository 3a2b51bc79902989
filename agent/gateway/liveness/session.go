package liveness

import (
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/loader"
)

// A peer is silent after missesAllowed probes in a row were sent and not answered. Time
// alone proves nothing, since this host may be the one that is slow.
const (
	urgentInterval = 60 * time.Millisecond
	casualInterval = 4 * urgentInterval
	retryInterval  = 20 * time.Millisecond
	missesAllowed  = 8
)

// session probes one peer by one path, much as a BFD session does.
type session struct {
	key    loader.PeerKey
	secret loader.ProbeSecret
	election.Interest
	// sent and answered are sequence numbers, and fresh is the last that was sent before this host's latest trouble.
	sent, answered, fresh uint64
	// misses counts the probes since the last answer, but for the one that is under way.
	misses int
	// blocked means that the last probe could not be sent.
	blocked bool
	due     time.Time
	hello   loader.Hello
	// tunnels means that the peer has said that it answers in the tunnel. Its bare answers, of which this is the last, then no longer count.
	tunnels bool
	bare    uint64
	// routed means that there is no segment on which to hear a peer whose tunnel is broken. bareHello then takes its place.
	routed    bool
	bareHello loader.Hello
}

// tunnelKey is that of the answers which come through the tunnel.
func (s *session) tunnelKey() loader.PeerKey {
	key := s.key
	key.Tunnelled = true
	return key
}

// onlyBare means that the peer is there, but that its tunnel is not.
func (s *session) onlyBare() bool { return s.silent() && s.tunnels && s.sent-s.bare < missesAllowed }

func (s *session) testifiesBare() bool { return s.routed && s.onlyBare() }

func (s *session) silent() bool { return !s.blocked && s.misses >= missesAllowed }

// answering is true until the session is silent, but only once it has been answered.
func (s *session) answering() bool {
	return !s.blocked && s.misses < missesAllowed && s.answered > s.fresh
}

// vouches ends well before anyone concludes that the path is dead.
func (s *session) vouches() bool { return s.answering() && s.misses < missesAllowed/4 }

// forget discards what the session has shown so far.
func (s *session) forget() { s.fresh, s.answered, s.misses, s.due = s.sent, s.sent, 0, time.Time{} }

// readUnderlay takes a session's two entries in probe_answers.
func (s *session) readUnderlay(bare, tunnelled loader.ProbeAnswer) {
	if s.read(tunnelled); bare.Sequence > s.bare {
		if !s.tunnels || !bare.Testimony.Tunnels {
			s.read(bare)
		}
		s.bare, s.bareHello, s.tunnels = bare.Sequence, bare.Testimony, bare.Testimony.Tunnels
	}
}

// read takes the session's entry in probe_answers. A late answer is as good as any.
func (s *session) read(answer loader.ProbeAnswer) {
	if answer.Sequence > s.answered {
		s.answered, s.hello, s.misses = answer.Sequence, answer.Testimony, 0
	}
}

// probe counts the last probe if it went unanswered, and sends the next.
func (s *session) probe(now time.Time, send func(loader.Probe) bool) {
	awaited := s.sent > s.answered
	if s.blocked = !send(loader.Probe{Kind: loader.ProbeAsk, Sequence: s.sent + 1}); !s.blocked {
		s.sent++
		if awaited {
			s.misses = min(s.misses+1, missesAllowed)
		}
	}
	switch {
	case !s.blocked && s.misses > 0 && s.misses < missesAllowed:
		s.due = now.Add(retryInterval)
	case s.Urgent:
		s.due = nextMultiple(now, urgentInterval)
	default:
		s.due = nextMultiple(now, casualInterval)
	}
}

// nextMultiple puts all sessions in step, so that they share one wake-up. It is at least half an interval away.
func nextMultiple(now time.Time, interval time.Duration) time.Time {
	earliest := now.Add(interval / 2)
	return earliest.Add(interval - time.Duration(earliest.UnixNano())%interval)
}
