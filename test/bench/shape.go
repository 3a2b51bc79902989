package main

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// These agree with bpf/rig.c.
const (
	// flowCount is the flows of one client: a source port each.
	flowCount  = 10_000
	labelMagic = 0x7075746e
	labelSize  = 8
)

const (
	firstClientPort = 20_000
	// servicePort is where the rig's packets go, before and after translation.
	servicePort = 7000
)

// shape is the kind of packet that a rig sends, as small as it can be with a label.
type shape struct {
	id       rigShape
	protocol string
	size     int
	// clients is the range that is set aside for benchmarks. Nothing in a lab answers from it.
	clients netip.Prefix
}

var (
	udp4 = shape{rigShapeUDP4, "UDP", 60, netip.MustParsePrefix("198.18.0.0/15")}
	// tcp4 is a segment from the middle of a connection.
	tcp4 = shape{rigShapeTCP4, "TCP", 62, udp4.clients}
	// reply4 goes from the service to the client.
	reply4 = shape{rigShapeREPLY4, "UDP", 60, udp4.clients}
	udp6   = shape{rigShapeUDP6, "UDP", 70, netip.MustParsePrefix("2001:2::/48")}
)

// client is the address and port that a flow comes from.
func (s shape) client(client, flow int) netip.AddrPort {
	first := s.clients.Addr().Next()
	bytes := first.AsSlice()
	binary.BigEndian.PutUint32(bytes[len(bytes)-4:], lastWord(first)+uint32(client))
	address, _ := netip.AddrFromSlice(bytes)
	return netip.AddrPortFrom(address, uint16(firstClientPort+flow))
}

func lastWord(address netip.Addr) uint32 {
	bytes := address.As16()
	return binary.BigEndian.Uint32(bytes[12:])
}

// payload is the end of a probe: zeros, then its label.
func payload(size, lane, client, flow int) []byte {
	bytes := binary.LittleEndian.AppendUint32(make([]byte, size-labelSize, size), uint32(labelMagic+lane))
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(bytes, uint16(client)), uint16(flow))
}

// template is a probe less what the wire fills in: ports, checksums and the ends of the addresses.
func (s shape) template(t lab.T, from model.MAC, to netip.Addr) []byte {
	source, destination := s.clients.Addr().AsSlice(), to.AsSlice()
	eth := &layers.Ethernet{SrcMAC: from[:], DstMAC: from[:], EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP, SrcIP: source, DstIP: destination}
	stack := []gopacket.SerializableLayer{eth, ip, &layers.UDP{}, make(gopacket.Payload, labelSize)}
	switch s {
	case udp4, reply4:
		// It would pass for a VXLAN header, as junk must.
		stack[3] = append(gopacket.Payload{0x08}, make([]byte, s.size-datagramHeaders-1)...)
	case tcp4:
		ip.Protocol, stack[2] = layers.IPProtocolTCP, &layers.TCP{ACK: true, PSH: true, Seq: 1, Ack: 1, Window: 512}
	case udp6:
		eth.EthernetType = layers.EthernetTypeIPv6
		stack[1] = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: source, DstIP: destination}
	}
	// Lengths only: the wire sums each probe from zeroed checksums.
	buffer := gopacket.NewSerializeBuffer()
	lab.Must(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, stack...))
	return buffer.Bytes()
}
