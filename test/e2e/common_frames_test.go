//go:build root

package e2e

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

var (
	broadcastMAC = model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	broadcastIP  = netip.MustParseAddr("255.255.255.255")
)

// endpoint is one end of a hand-made frame.
type endpoint struct {
	mac  model.MAC
	ip   netip.Addr
	port uint16
}

func endpointOf(port *lab.Port) endpoint { return endpoint{port.MAC, port.V4(), discardPort} }

var wholeLink = endpoint{broadcastMAC, broadcastIP, discardPort}

// ipFrame builds a frame around an IP payload. A vlan of 0 means untagged.
func ipFrame(t *testing.T, vlan uint16, from, to endpoint, protocol layers.IPProtocol, payload ...gopacket.SerializableLayer) []byte {
	t.Helper()
	const onLink = 255
	kind := layers.EthernetTypeIPv6
	var ip gopacket.SerializableLayer = &layers.IPv6{
		Version: 6, HopLimit: onLink, NextHeader: protocol, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice(),
	}
	if from.ip.Is4() {
		kind = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Version: 4, TTL: onLink, Protocol: protocol, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice()}
	}
	return etherFrame(t, vlan, from, to, kind, append([]gopacket.SerializableLayer{ip}, payload...)...)
}

func etherFrame(t *testing.T, vlan uint16, from, to endpoint, kind layers.EthernetType, payload ...gopacket.SerializableLayer) []byte {
	t.Helper()
	ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: kind}
	stack := []gopacket.SerializableLayer{ethernet}
	if vlan != 0 {
		ethernet.EthernetType = layers.EthernetTypeDot1Q
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: vlan, Type: kind})
	}
	return lab.Serialize(t, append(stack, payload...)...)
}

func textFrame(t *testing.T, vlan uint16, from, to endpoint, text string) []byte {
	t.Helper()
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.port), DstPort: layers.UDPPort(to.port)}
	return ipFrame(t, vlan, from, to, layers.IPProtocolUDP, udp, gopacket.Payload(text))
}

// arpFrame asks everyone for an address, with text as its padding.
func arpFrame(t *testing.T, vlan uint16, from endpoint, wanted netip.Addr, text string) []byte {
	t.Helper()
	return etherFrame(t, vlan, from, wholeLink, layers.EthernetTypeARP, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: from.mac[:], SourceProtAddress: from.ip.AsSlice(),
		DstHwAddress: make(net.HardwareAddr, len(from.mac)), DstProtAddress: wanted.AsSlice(),
	}, gopacket.Payload(text))
}

func containing(text string) func(lab.Frame) bool {
	return func(frame lab.Frame) bool { return bytes.Contains(frame.Data(), []byte(text)) }
}

// arriving matches the frames with text that a device received.
func arriving(text string) func(lab.Frame) bool {
	return func(frame lab.Frame) bool { return !frame.Outgoing && containing(text)(frame) }
}

// heardNone proves something only after a later frame has been seen to take the same path.
func heardNone(t *testing.T, who string, capture *lab.Capture, match func(lab.Frame) bool) {
	t.Helper()
	if frames := capture.Frames(match); len(frames) > 0 {
		t.Errorf("%s heard %d frames that were not for it, such as %v", who, len(frames), frames[0])
	}
}

// speakingFor matches the ARP, of any kind, that a device received with the address as its sender.
func speakingFor(address netip.Addr) func(lab.Frame) bool {
	return func(frame lab.Frame) bool {
		arp := lab.Layer[*layers.ARP](frame)
		return !frame.Outgoing && arp != nil && bytes.Equal(arp.SourceProtAddress, address.AsSlice())
	}
}

func isTunnelled(frame lab.Frame, tunnelType string) bool {
	return lab.Layer[*layers.VXLAN](frame) != nil && tunnelType == "vxlan" ||
		lab.Layer[*layers.Geneve](frame) != nil && tunnelType == "geneve" || lab.Layer[*layers.GRE](frame) != nil && tunnelType == "gre"
}
