package inspect

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
)

// Frame is what a frame's headers say. Of a tunnel packet from another host, it is the frame inside.
type Frame struct {
	SourceMAC      model.MAC `json:"source_mac"`
	DestinationMAC model.MAC `json:"destination_mac"`
	// Protocol is an IP protocol, "arp", or an EtherType in hexadecimal.
	Protocol string `json:"protocol"`
	Ends
	// Detail is the TCP flags, or the kind of ICMP message.
	Detail string `json:"detail,omitempty"`
	// MTU is what an ICMP "too big" asks for.
	MTU int `json:"mtu,omitempty"`
	// TunnelFrom is the peer that sent the frame, if it was still in its tunnel.
	TunnelFrom string `json:"tunnel_from,omitempty"`
}

func (f Frame) String() string {
	ends := f.SourceMAC.String() + " > " + f.DestinationMAC.String()
	if f.Source.IsValid() {
		ends = f.Ends.String()
	}
	text := strings.TrimSpace(f.Protocol + " " + ends + " " + f.Detail)
	if f.TunnelFrom != "" {
		text += ", in a tunnel from " + f.TunnelFrom
	}
	return text
}

// ReadFrame describes as much of a frame as is there.
func (d *Directory) ReadFrame(data []byte) Frame {
	frame := Frame{Protocol: "unknown"}
	for _, layer := range gopacket.NewPacket(data, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		if ethernet, ok := layer.(*layers.Ethernet); ok {
			peer := frame.TunnelFrom
			if frame.Source.IsValid() {
				// A workload's own tunnel is its payload.
				if peer != "" || d.hostAt(frame.Destination) == nil {
					break
				}
				if peer = frame.Source.String(); d.hostAt(frame.Source) != nil {
					peer = d.hostAt(frame.Source).Name
				}
			}
			frame = Frame{Protocol: fmt.Sprintf("%#04x", uint16(ethernet.EthernetType)), TunnelFrom: peer}
			copy(frame.SourceMAC[:], ethernet.SrcMAC)
			copy(frame.DestinationMAC[:], ethernet.DstMAC)
		}
		frame.read(layer)
	}
	return frame
}

func (d *Directory) hostAt(tunnelIP netip.Addr) *model.Host {
	return d.HostWhere(func(host *model.Host) bool { return host.TunnelIP == tunnelIP })
}

func (f *Frame) read(layer gopacket.Layer) {
	addresses := func(protocol string, source, destination []byte) {
		if !f.Source.IsValid() {
			f.Protocol = protocol
			f.Source, _ = netip.AddrFromSlice(source)
			f.Destination, _ = netip.AddrFromSlice(destination)
		}
	}
	switch layer := layer.(type) {
	case *layers.ARP:
		addresses("arp", layer.SourceProtAddress, layer.DstProtAddress)
	case *layers.IPv4:
		addresses(ProtocolName(uint8(layer.Protocol)), layer.SrcIP, layer.DstIP)
	case *layers.IPv6:
		addresses(ProtocolName(uint8(layer.NextHeader)), layer.SrcIP, layer.DstIP)
	case *layers.IPv6Fragment:
		f.Protocol = ProtocolName(uint8(layer.NextHeader))
	case *layers.TCP:
		f.Protocol, f.SourcePort, f.DestinationPort = "tcp", uint16(layer.SrcPort), uint16(layer.DstPort)
		var flags []string
		for i, set := range []bool{layer.SYN, layer.FIN, layer.RST, layer.ACK} {
			if set {
				flags = append(flags, []string{"SYN", "FIN", "RST", "ACK"}[i])
			}
		}
		f.Detail = strings.Join(flags, ",")
	case *layers.UDP:
		f.Protocol, f.SourcePort, f.DestinationPort = "udp", uint16(layer.SrcPort), uint16(layer.DstPort)
	case *layers.SCTP:
		f.Protocol, f.SourcePort, f.DestinationPort = "sctp", uint16(layer.SrcPort), uint16(layer.DstPort)
	case *layers.ICMPv4:
		if f.Detail = layer.TypeCode.String(); layer.TypeCode == layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeFragmentationNeeded) {
			f.MTU = int(layer.Seq)
		}
	case *layers.ICMPv6:
		if f.Protocol, f.Detail = "icmp", layer.TypeCode.String(); layer.TypeCode.Type() == layers.ICMPv6TypePacketTooBig && len(layer.Payload) >= 4 {
			f.MTU = int(layer.Payload[2])<<8 | int(layer.Payload[3])
		}
	}
}
