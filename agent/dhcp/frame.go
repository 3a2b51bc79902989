package dhcp

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
)

// onLinkHopLimit shows that a neighbour discovery packet has crossed no router.
const onLinkHopLimit = 255

// station is one end of an answer.
type station struct {
	mac     model.MAC
	address netip.Addr
	port    layers.UDPPort
}

type ipLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func headers(from, to station, protocol layers.IPProtocol) (*layers.Ethernet, ipLayer) {
	ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: layers.EthernetTypeIPv4}
	source, destination := from.address.AsSlice(), to.address.AsSlice()
	if to.address.Is4() {
		return ethernet, &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: source, DstIP: destination}
	}
	ethernet.EthernetType = layers.EthernetTypeIPv6
	return ethernet, &layers.IPv6{Version: 6, HopLimit: onLinkHopLimit, NextHeader: protocol, SrcIP: source, DstIP: destination}
}

func udpFrame(from, to station, payload []byte) [][]byte {
	ethernet, ip := headers(from, to, layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: from.port, DstPort: to.port}
	if udp.SetNetworkLayerForChecksum(ip) != nil {
		return nil
	}
	return serialise(ethernet, ip, udp, gopacket.Payload(payload))
}

// icmpFrame takes a message that has its checksum already.
func icmpFrame(from, to station, message []byte) [][]byte {
	ethernet, ip := headers(from, to, layers.IPProtocolICMPv6)
	return serialise(ethernet, ip, gopacket.Payload(message))
}

// serialise returns one frame, or none if the addresses are of mixed families.
func serialise(stack ...gopacket.SerializableLayer) [][]byte {
	buffer := gopacket.NewSerializeBuffer()
	if gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...) != nil {
		return nil
	}
	return [][]byte{buffer.Bytes()}
}
