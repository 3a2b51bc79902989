package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

const vxlanPort = 4789

var steeredMACPrefix = []byte{0x0e, 0x4e, 0x54}

// outcome says how a rig's packets must look at its sink.
type outcome struct {
	// tunnel is nil for packets that arrive bare.
	tunnel *tunnel
	// receivers are the MACs that share the flows evenly, each with the address that its
	// packets are translated to. The zero address means untranslated.
	receivers map[model.MAC]netip.Addr
	// steered packets bear the reserved source MAC.
	steered bool
}

type tunnel struct {
	from, to netip.Addr
	nextHop  model.MAC
	vni      uint32
}

// tunnelBetween describes VXLAN from one host to another on the same underlay subnet.
func tunnelBetween(t lab.T, from, to *lab.Node, vni uint32) *tunnel {
	return &tunnel{from: from.TunnelAddr(), to: to.TunnelAddr(), nextHop: linkMAC(t, to, to.UnderlayLink()), vni: vni}
}

// verify checks every field and checksum of one packet from each flow.
func (r *rig) verify(t lab.T, want outcome) {
	shares := map[model.MAC]int{}
	for flow, frame := range r.record(t) {
		receiver, err := want.check(frame, flow, r.destination(flow).AddrPort)
		if err != nil {
			t.Fatalf("flow %d arrived wrong: %v\n%s", flow, err, gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Dump())
		}
		shares[receiver]++
	}
	even := float64(flowCount) / float64(len(want.receivers))
	chance := 5 * math.Sqrt(even) // standard deviations of a fair hash
	for receiver := range want.receivers {
		if share := shares[receiver]; math.Abs(float64(share)-even) > chance {
			t.Fatalf("%s got %d flows, and an even share is %.0f", receiver, share, even)
		}
	}
}

// datagram is a frame's outermost Ethernet, IPv4 and UDP headers.
type datagram struct {
	eth      layers.Ethernet
	from, to netip.AddrPort
	payload  []byte
}

func parseDatagram(frame []byte) (d datagram, err error) {
	var ip layers.IPv4
	var udp layers.UDP
	var decoded []gopacket.LayerType
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &d.eth, &ip, &udp)
	parser.IgnoreUnsupported = true
	if err := parser.DecodeLayers(frame, &decoded); err != nil || parser.Truncated || len(decoded) != 3 {
		return d, errors.Join(errors.New("it is not a whole UDP datagram"), err)
	}
	if err := udp.SetNetworkLayerForChecksum(&ip); err != nil {
		return d, err
	}
	for name, layer := range map[string]gopacket.LayerWithChecksum{"IP": &ip, "UDP": &udp} {
		if err, result := layer.VerifyChecksum(); err != nil || !result.Valid {
			return d, errors.Join(fmt.Errorf("its %s checksum is %#x, not %#x", name, result.Actual, result.Correct), err)
		}
	}
	from, _ := netip.AddrFromSlice(ip.SrcIP)
	to, _ := netip.AddrFromSlice(ip.DstIP)
	d.from, d.to = netip.AddrPortFrom(from, uint16(udp.SrcPort)), netip.AddrPortFrom(to, uint16(udp.DstPort))
	d.payload = udp.Payload
	return d, nil
}

// unwrap checks the outer headers, and returns the inner frame.
func (want tunnel) unwrap(frame []byte) ([]byte, error) {
	outer, err := parseDatagram(frame)
	if err != nil {
		return nil, fmt.Errorf("outer packet: %w", err)
	}
	var vxlan layers.VXLAN
	if err := vxlan.DecodeFromBytes(outer.payload, gopacket.NilDecodeFeedback); err != nil {
		return nil, err
	}
	got := tunnel{from: outer.from.Addr(), to: outer.to.Addr(), nextHop: model.MAC(outer.eth.DstMAC), vni: vxlan.VNI}
	if got != want || outer.to.Port() != vxlanPort || !vxlan.ValidIDFlag {
		return nil, fmt.Errorf("it should be VXLAN from %s to %s via %s, with VNI %d", want.from, want.to, want.nextHop, want.vni)
	}
	return vxlan.Payload, nil
}

func (want outcome) check(frame []byte, flow int, sentTo netip.AddrPort) (receiver model.MAC, err error) {
	if want.tunnel != nil {
		if frame, err = want.tunnel.unwrap(frame); err != nil {
			return receiver, err
		}
	}
	got, err := parseDatagram(frame)
	if err != nil {
		return receiver, err
	}
	receiver = model.MAC(got.eth.DstMAC)
	translated, known := want.receivers[receiver]
	to := sentTo
	if translated.IsValid() {
		to = netip.AddrPortFrom(translated, sentTo.Port())
	}
	payload := make([]byte, payloadSize)
	copy(payload, "neut")
	binary.BigEndian.PutUint32(payload[4:], uint32(flow))

	switch {
	case !known:
		err = fmt.Errorf("%s is no receiver's MAC", receiver)
	case want.steered != bytes.HasPrefix(got.eth.SrcMAC, steeredMACPrefix):
		err = fmt.Errorf("its source MAC is %s", got.eth.SrcMAC)
	case got.to != to:
		err = fmt.Errorf("it is for %s, not %s", got.to, to)
	case !clients.Contains(got.from.Addr()) || int(got.from.Port()) != firstClientPort+flow:
		err = fmt.Errorf("its source became %s", got.from)
	case !bytes.Equal(got.payload, payload):
		err = errors.New("its payload changed")
	}
	return receiver, err
}
