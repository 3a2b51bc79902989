package conntrack

import (
	"fmt"
	"net"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"neutrino/loader"
)

// reset ends a member's flow whose listener's timeout has passed.
func (p *sweep) reset(flow *loader.Flow) error {
	// Before the handshake, an end accepts a reset only with its own SYN acknowledged.
	return p.tellBoth(flow, layers.TCP{RST: true, Seq: flow.OpenerAck, Ack: flow.AnswererAck, ACK: true}, layers.TCP{RST: true, Seq: flow.AnswererAck})
}

// retime tells a flow that its listener's timeouts have changed. It notes exact sequence numbers, which a
// reset needs, only while there is one. So with the first, both ends are made to acknowledge, as by a keepalive.
func (p *sweep) retime(flow loader.Flow, timeoutBits uint8) error {
	first := flow.TimeoutBits == 0
	if flow.TimeoutBits = timeoutBits; first {
		flow.LastSeen = p.now
	}
	if err := p.dataplane.AdoptFlows([]loader.Flow{flow}); err != nil || !first || flow.Protocol != unix.IPPROTO_TCP {
		return err
	}
	return p.tellBoth(&flow, layers.TCP{Seq: flow.OpenerAck - 1, Ack: flow.AnswererAck, ACK: true}, layers.TCP{Seq: flow.AnswererAck - 1, Ack: flow.OpenerAck, ACK: true})
}

// tellBoth sends each end a segment in the other's name, through the port's own programs, which translate it and note it in the flow.
func (p *sweep) tellBoth(flow *loader.Flow, toClient, toMember layers.TCP) error {
	port := p.owners.ports[flow.Owner]
	self, marked := net.HardwareAddr(port.mac.Bytes[:]), loader.SteeredMAC(flow.Vni)
	unmarked := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	var err error
	if flow.Translation == loader.TranslationRelay {
		err = p.send(p.owners.floodLink, segmentFrame(unmarked, self, reverse(flow.Tuple), toClient), loader.TrustedMark(port.ifindex))
	} else {
		err = p.send(port.ifindex, segmentFrame(self, unmarked, flow.Tuple, toClient), loader.MarkReturned)
	}
	if err == nil {
		err = p.send(p.owners.floodLink, segmentFrame(marked, self, reverse(flow.Wire), toMember), loader.TrustedMark(port.ifindex))
	}
	if err != nil {
		return fmt.Errorf("enforce a listener's timeout: %w", err)
	}
	return nil
}

func reverse(tuple loader.Tuple) loader.Tuple {
	local, remote := tuple.Ends()
	return loader.TupleOf(remote, local)
}

// segmentFrame goes from the tuple's local end to its remote one.
func segmentFrame(from, to net.HardwareAddr, tuple loader.Tuple, tcp layers.TCP) []byte {
	source, destination := tuple.Ends()
	tcp.SrcPort, tcp.DstPort = layers.TCPPort(source.Port()), layers.TCPPort(destination.Port())
	ethernet := &layers.Ethernet{SrcMAC: from, DstMAC: to, EthernetType: layers.EthernetTypeIPv4}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: source.Addr().AsSlice(), DstIP: destination.Addr().AsSlice()}
	if source.Addr().Is6() {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolTCP, SrcIP: source.Addr().AsSlice(), DstIP: destination.Addr().AsSlice()}
	}
	buffer := gopacket.NewSerializeBuffer()
	// Neither fails for these layers.
	_ = tcp.SetNetworkLayerForChecksum(ip)
	_ = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ethernet, ip, &tcp)
	return buffer.Bytes()
}
