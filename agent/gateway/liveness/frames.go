package liveness

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/dchest/siphash"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/loader"
)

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

// Sizes of a probe's IP packet on the underlay, besides real ones.
const (
	// bareSize is for one outside the tunnel.
	bareSize = iota
	leastSize
)

// sendOnUnderlay reports whether the probe left this host.
func (f *Fabric) sendOnUnderlay(sender Sender, probe loader.Probe, size int) bool {
	to := f.Hosts[probe.Asked.Host]
	hop, known := f.NextHops[to.Number]
	if !known || f.Self.TunnelIP.Is4() != to.TunnelIP.Is4() {
		return false
	}
	// In turn, so that a link which has just failed silences no peer.
	if turn := probe.Sequence % uint64(len(hop.Others)+1); turn > 0 {
		hop = hop.Others[turn-1]
	}
	probe.Asker = uint32(f.Self.Number)
	message := Sign(probe, secretOf(to))
	etherType, packet := hostnet.Datagram(netip.AddrPortFrom(f.Self.TunnelIP, loader.ProbePort), netip.AddrPortFrom(to.TunnelIP, loader.ProbePort), message)
	if size != bareSize {
		padding := make([]byte, max(0, size-f.TunnelType.Overhead(to.TunnelIP.Is6())-len(message)))
		etherType, packet = f.inTunnel(to, probe.Sequence, hostnet.EthernetFrame(f.Self.MAC, to.MAC, 0, loader.ProbeEtherType, append(message, padding...)))
	}
	return sender.Send(int(hop.Ifindex), hostnet.EthernetFrame(hop.Source, hop.Destination, hop.VLAN, etherType, packet), 0) == nil
}

// inTunnel wraps a frame as write_tunnel of bpf/tunnel.h does, for VNI 0. The source port varies, so that one bad path of several silences no peer.
func (f *Fabric) inTunnel(to model.Host, sequence uint64, frame []byte) (etherType uint16, packet []byte) {
	const firstSourcePort, sourcePorts = 49152, 16381
	header, port := []byte{0x08, 0, 0, 0, 0, 0, 0, 0}, uint16(4789)
	switch f.TunnelType {
	case model.TunnelGRE:
		outer := hostnet.IPHeader{Source: f.Self.TunnelIP, Destination: to.TunnelIP, Protocol: layers.IPProtocolGRE}
		return outer.Control(gopacket.Payload(slices.Concat([]byte{0x20, 0, 0x65, 0x58, 0, 0, 0, 0}, frame)))
	case model.TunnelGeneve:
		header, port = []byte{0, 0, 0x65, 0x58, 0, 0, 0, 0}, 6081
	default:
	}
	from := netip.AddrPortFrom(f.Self.TunnelIP, uint16(firstSourcePort+sequence%sourcePorts))
	return hostnet.Datagram(from, netip.AddrPortFrom(to.TunnelIP, port), append(header, frame...))
}

// send reports whether the probe left this host.
func (m *Monitor) send(s *session, probe loader.Probe) bool {
	self, to := m.fabric.Self, m.fabric.Hosts[s.key.Host]
	probe.Asked, probe.Asker = s.key, uint32(self.Number)
	if s.key.Path == loader.PathSegment {
		own := m.links[s.key.Link]
		return own != nil && own.carrier &&
			m.Sender.Send(int(own.ifindex), hostnet.EthernetFrame(self.MAC, to.MAC, s.VLAN, loader.ProbeEtherType, Sign(probe, s.secret)), 0) == nil
	}
	if !m.underlayCarrier {
		return false
	}
	sent := (!s.tunnels || s.misses >= missesAllowed/4) && m.fabric.sendOnUnderlay(m.Sender, probe, bareSize)
	if probe.Asked = s.tunnelKey(); s.tunnels {
		return m.fabric.sendOnUnderlay(m.Sender, probe, leastSize)
	}
	return sent
}
