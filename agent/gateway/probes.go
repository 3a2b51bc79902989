package gateway

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/dchest/siphash"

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

// Wire is the way to a neighbour.
type Wire struct {
	Ifindex             uint32
	VLAN                uint16
	Source, Destination model.MAC
}

// Fabric is what a Watcher must know of the deployment.
type Fabric struct {
	Self  model.Host
	Hosts map[uint16]model.Host
	// NextHops lead to the other hosts through the underlay.
	NextHops map[uint16]Wire
	// Underlay has this host's devices on the underlay, and Uplinks those on physical networks, by name.
	Underlay []uint32
	Uplinks  map[string]uint32
	// Stale means that the lists come from a snapshot, and that the server may have changed them since.
	Stale bool
}

// line is one way of probing one peer.
type line struct {
	key    loader.PeerKey
	secret loader.ProbeSecret
	interest
	// sent and answered are sequence numbers, and fresh is the last that was sent before this host's latest trouble.
	sent, answered, fresh uint64
	// misses counts the probes since the last answer, but for the one that is under way.
	misses int
	// blocked means that the last probe could not be sent.
	blocked   bool
	due       time.Time
	testimony loader.Testimony
}

func (l *line) silent() bool { return !l.blocked && l.misses >= missesAllowed }

// answering is true until the line is silent, but only once it has been answered.
func (l *line) answering() bool {
	return !l.blocked && l.misses < missesAllowed && l.answered > l.fresh
}

// forget discards what the line has shown so far.
func (l *line) forget() { l.fresh, l.answered, l.misses, l.due = l.sent, l.sent, 0, time.Time{} }

// read takes the line's entry in probe_answers. A late answer is as good as any.
func (l *line) read(answer loader.ProbeAnswer) {
	if answer.Sequence > l.answered {
		l.answered, l.testimony, l.misses = answer.Sequence, answer.Testimony, 0
	}
}

// probe counts the last probe if it went unanswered, and sends the next.
func (l *line) probe(now time.Time, send func(loader.Probe) bool) {
	awaited := l.sent > l.answered
	if l.blocked = !send(loader.Probe{Kind: loader.ProbeAsk, Sequence: l.sent + 1}); !l.blocked {
		l.sent++
		if awaited {
			l.misses = min(l.misses+1, missesAllowed)
		}
	}
	switch {
	case !l.blocked && l.misses > 0 && l.misses < missesAllowed:
		l.due = now.Add(retryInterval)
	case l.urgent:
		l.due = nextMultiple(now, urgentInterval)
	default:
		l.due = nextMultiple(now, casualInterval)
	}
}

// nextMultiple puts all lines in step, so that they share one wake-up. It is at least half an interval away.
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
func (w *Watcher) send(l *line, probe loader.Probe) bool {
	self, to := w.fabric.Self, w.fabric.Hosts[l.key.Host]
	probe.Asked, probe.Asker = l.key, uint32(self.Number)
	message := Sign(probe, l.secret)
	if l.key.Path == loader.PathSegment {
		own := w.links[l.key.Link]
		return own != nil && own.carrier &&
			w.Sender.Send(int(own.ifindex), hostnet.EthernetFrame(self.MAC, to.MAC, l.vlan, loader.ProbeEtherType, message), 0) == nil
	}
	hop, known := w.fabric.NextHops[l.key.Host]
	if !known || !w.underlayCarrier || self.TunnelIP.Is4() != to.TunnelIP.Is4() {
		return false
	}
	etherType, packet := hostnet.Datagram(netip.AddrPortFrom(self.TunnelIP, loader.ProbePort), netip.AddrPortFrom(to.TunnelIP, loader.ProbePort), message)
	return w.Sender.Send(int(hop.Ifindex), hostnet.EthernetFrame(hop.Source, hop.Destination, hop.VLAN, etherType, packet), 0) == nil
}
