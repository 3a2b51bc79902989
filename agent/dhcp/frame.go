package dhcp

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// station is one end of an answer.
type station struct {
	mac     model.MAC
	address netip.Addr
	port    layers.UDPPort
}

func udpFrame(from, to station, payload []byte) [][]byte {
	return ipFrame(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: from.port, DstPort: to.port}, gopacket.Payload(payload))
}

// icmpFrame takes a message that has its checksum already.
func icmpFrame(from, to station, message []byte) [][]byte {
	return ipFrame(from, to, layers.IPProtocolICMPv6, gopacket.Payload(message))
}

// ipFrame returns one frame, or none if the addresses are of different families.
func ipFrame(from, to station, protocol layers.IPProtocol, stack ...gopacket.SerializableLayer) [][]byte {
	ip := hostnet.IPHeader{Source: from.address, Destination: to.address, Protocol: protocol, HopLimit: 64}
	if to.address.Is6() {
		ip.HopLimit = hostnet.OnLinkHopLimit
	}
	if frame := ip.Frame(from.mac, to.mac, stack...); frame != nil {
		return [][]byte{frame}
	}
	return nil
}
