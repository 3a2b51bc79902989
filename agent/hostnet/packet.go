package hostnet

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
)

const ethernetHeaderSize = 14

// IPHeader describes an IPv4 or IPv6 header, whichever suits its addresses.
type IPHeader struct {
	Source, Destination    netip.Addr
	Protocol               layers.IPProtocol
	HopLimit, TrafficClass uint8
	// Flags are for IPv4 only.
	Flags layers.IPv4Flag
}

// Frame returns a frame that carries the layers behind this header, with lengths and
// checksums filled in. It returns nil if the addresses are of different families.
func (h IPHeader) Frame(source, destination model.MAC, stack ...gopacket.SerializableLayer) []byte {
	etherType, packet := h.packet(stack...)
	if packet == nil {
		return nil
	}
	return EthernetFrame(source, destination, 0, etherType, packet)
}

func (h IPHeader) packet(stack ...gopacket.SerializableLayer) (etherType uint16, packet []byte) {
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	from, to := h.Source.AsSlice(), h.Destination.AsSlice()
	if h.Destination.Is4() {
		etherType = uint16(layers.EthernetTypeIPv4)
		ip = &layers.IPv4{Version: 4, TOS: h.TrafficClass, Flags: h.Flags, TTL: h.HopLimit, Protocol: h.Protocol, SrcIP: from, DstIP: to}
	} else {
		etherType = uint16(layers.EthernetTypeIPv6)
		ip = &layers.IPv6{Version: 6, TrafficClass: h.TrafficClass, HopLimit: h.HopLimit, NextHeader: h.Protocol, SrcIP: from, DstIP: to}
	}
	if transport, ok := stack[0].(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		_ = transport.SetNetworkLayerForChecksum(ip) // it refuses only what is not IP
	}
	return etherType, serialize(append([]gopacket.SerializableLayer{ip}, stack...)...)
}

// Control returns a packet of the class that switches keep for network control.
func (h IPHeader) Control(payload gopacket.Payload) (etherType uint16, packet []byte) {
	const networkControl = 0xc0
	h.HopLimit, h.TrafficClass, h.Flags = 64, networkControl, layers.IPv4DontFragment
	return h.packet(payload)
}

// Datagram returns a UDP packet of that class. Like a tunnel's, it has no UDP checksum.
func Datagram(from, to netip.AddrPort, payload []byte) (etherType uint16, packet []byte) {
	udp := gopacket.NewSerializeBuffer()
	_ = gopacket.SerializeLayers(udp, gopacket.SerializeOptions{FixLengths: true}, // only a checksum could fail
		&layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}, gopacket.Payload(payload))
	return IPHeader{Source: from.Addr(), Destination: to.Addr(), Protocol: layers.IPProtocolUDP}.Control(udp.Bytes())
}

// EthernetFrame wraps a payload, with a tag unless vlan is 0, and pads it to Ethernet's minimum.
func EthernetFrame(source, destination model.MAC, vlan, etherType uint16, payload []byte) []byte {
	ethernet := &layers.Ethernet{SrcMAC: source[:], DstMAC: destination[:], EthernetType: layers.EthernetType(etherType)}
	if vlan == 0 {
		return serialize(ethernet, gopacket.Payload(payload))
	}
	ethernet.EthernetType = layers.EthernetTypeDot1Q
	return serialize(ethernet, &layers.Dot1Q{VLANIdentifier: vlan, Type: layers.EthernetType(etherType)}, gopacket.Payload(payload))
}

// serialize returns nil for a header that cannot be encoded. Sender refuses that with an error.
func serialize(stack ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...) != nil {
		return nil
	}
	return buffer.Bytes()
}
