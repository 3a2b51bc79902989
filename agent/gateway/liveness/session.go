package liveness

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/dchest/siphash"

	"neutrino/agent/gateway/election"
	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/loader"
)

// A peer is silent after missesAllowed probes in a row were sent and not answered. Time
// alone proves nothing, since this host may be the one that is slow.
const (
	urgentInterval = 80 * time.Millisecond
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
}

func (s *session) silent() bool { return !s.blocked && s.misses >= missesAllowed }

// answering is true until the session is silent, but only once it has been answered.
func (s *session) answering() bool {
	return !s.blocked && s.misses < missesAllowed && s.answered > s.fresh
}

// forget discards what the session has shown so far.
func (s *session) forget() { s.fresh, s.answered, s.misses, s.due = s.sent, s.sent, 0, time.Time{} }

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

func secretOf(host model.Host) (secret loader.ProbeSecret) {
	_, _ = binary.Decode(host.Secret, binary.NativeEndian, &secret.Words) // a host without one has all zeros
	return secret
}

// Sign returns a probe as it is sent.
func Sign(probe loader.Probe, secret loader.ProbeSecret) []byte {
	const signatureSize = 8
	probe.Magic = loader.ProbeMagic
	message, _ := binary.Append(nil, binary.NativeEndian, &probe) // fails only for types of no fixed size
	message = message[:len(message)-signatureSize]
	return binary.NativeEndian.AppendUint64(message, siphash.Hash(secret.Words[0], secret.Words[1], message))
}

// send reports whether the probe left this host.
func (m *Monitor) send(s *session, probe loader.Probe) bool {
	self, to := m.fabric.Self, m.fabric.Hosts[s.key.Host]
	probe.Asked, probe.Asker = s.key, uint32(self.Number)
	message := Sign(probe, s.secret)
	if s.key.Path == loader.PathSegment {
		own := m.links[s.key.Link]
		return own != nil && own.carrier &&
			m.Sender.Send(int(own.ifindex), hostnet.EthernetFrame(self.MAC, to.MAC, s.VLAN, loader.ProbeEtherType, message), 0) == nil
	}
	hop, known := m.fabric.NextHops[s.key.Host]
	if !known || !m.underlayCarrier || self.TunnelIP.Is4() != to.TunnelIP.Is4() {
		return false
	}
	etherType, packet := hostnet.Datagram(netip.AddrPortFrom(self.TunnelIP, loader.ProbePort), netip.AddrPortFrom(to.TunnelIP, loader.ProbePort), message)
	return m.Sender.Send(int(hop.Ifindex), hostnet.EthernetFrame(hop.Source, hop.Destination, hop.VLAN, etherType, packet), 0) == nil
}
