package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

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
	// port is what the destination port is translated to, if it is.
	port uint16
	// steered packets bear the reserved source MAC.
	steered bool
}

type tunnel struct {
	from, to netip.Addr
	// nextHops share the flows.
	nextHops []model.MAC
	vni      uint32
}

// tunnelBetween describes VXLAN from one host to another on the same underlay subnet.
func tunnelBetween(t lab.T, from, to *lab.Node, vni uint32) *tunnel {
	return &tunnel{from: from.TunnelAddr(), to: to.TunnelAddr(), nextHops: []model.MAC{linkMAC(t, to, to.UnderlayLink())}, vni: vni}
}

// verify checks every field and checksum of one packet from each of a client's flows, and
// returns where each went.
func (r *rig) verify(t lab.T, client int) []model.MAC {
	receivers, shares := make([]model.MAC, flowCount), map[model.MAC]int{}
	for flow, frame := range r.record(t, client) {
		receiver, err := r.check(frame, client, flow)
		if err != nil {
			t.Fatalf("flow %d of client %d arrived wrong: %v\n%s", flow, client, err, gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Dump())
		}
		receivers[flow] = receiver
		shares[receiver]++
	}
	even := float64(flowCount) / float64(len(r.want.receivers))
	chance := 5 * math.Sqrt(even) // standard deviations of a fair hash
	for receiver := range r.want.receivers {
		if share := shares[receiver]; math.Abs(float64(share)-even) > chance {
			t.Fatalf("%s got %d flows, and an even share is %.0f", receiver, share, even)
		}
	}
	return receivers
}

// datagram is a frame's outermost Ethernet, IP and UDP or TCP headers.
type datagram struct {
	eth      layers.Ethernet
	from, to netip.AddrPort
	payload  []byte
}

func parseDatagram(frame []byte) (d datagram, err error) {
	var (
		ip4     layers.IPv4
		ip6     layers.IPv6
		udp     layers.UDP
		tcp     layers.TCP
		decoded []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &d.eth, &ip4, &ip6, &udp, &tcp)
	parser.IgnoreUnsupported = true
	if err := parser.DecodeLayers(frame, &decoded); err != nil || parser.Truncated || len(decoded) != 3 {
		return d, errors.Join(errors.New("it is not a whole UDP or TCP packet"), err)
	}
	var network gopacket.NetworkLayer = &ip6
	var transport interface {
		gopacket.TransportLayer
		gopacket.LayerWithChecksum
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &udp
	if decoded[1] == layers.LayerTypeIPv4 {
		network, err = &ip4, checkSum("IP", &ip4)
	}
	if decoded[2] == layers.LayerTypeTCP {
		transport = &tcp
	}
	if err := errors.Join(err, transport.SetNetworkLayerForChecksum(network), checkSum("transport", transport)); err != nil {
		return d, err
	}
	end := func(address, port gopacket.Endpoint) netip.AddrPort {
		parsed, _ := netip.AddrFromSlice(address.Raw())
		return netip.AddrPortFrom(parsed, binary.BigEndian.Uint16(port.Raw()))
	}
	addresses, ports := network.NetworkFlow(), transport.TransportFlow()
	d.from, d.to, d.payload = end(addresses.Src(), ports.Src()), end(addresses.Dst(), ports.Dst()), transport.LayerPayload()
	return d, nil
}

func checkSum(name string, layer gopacket.LayerWithChecksum) error {
	err, result := layer.VerifyChecksum()
	// Both are zero in one's complement.
	if err != nil || !result.Valid && (result.Actual != 0xffff || result.Correct != 0) {
		return errors.Join(fmt.Errorf("its %s checksum is %#x, not %#x", name, result.Actual, result.Correct), err)
	}
	return nil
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
	if outer.from.Addr() != want.from || outer.to.Addr() != want.to || !slices.Contains(want.nextHops, model.MAC(outer.eth.DstMAC)) ||
		vxlan.VNI != want.vni || outer.to.Port() != vxlanPort || !vxlan.ValidIDFlag {
		return nil, fmt.Errorf("it should be VXLAN from %s to %s via %s, with VNI %d", want.from, want.to, want.nextHops, want.vni)
	}
	return vxlan.Payload, nil
}

func (r *rig) check(frame []byte, client, flow int) (receiver model.MAC, err error) {
	want, sentTo := r.want, r.destination(flow).AddrPort
	if want.tunnel != nil {
		if frame, err = want.tunnel.unwrap(frame); err != nil {
			return receiver, err
		}
	}
	got, err := parseDatagram(frame)
	if err != nil {
		return receiver, err
	}
	if r.shape == reply4 {
		got.from, got.to = got.to, got.from
	}
	receiver = model.MAC(got.eth.DstMAC)
	translated, known := want.receivers[receiver]
	to := sentTo
	if translated.IsValid() {
		to = netip.AddrPortFrom(translated, cmp.Or(want.port, sentTo.Port()))
	}
	sent := slices.Concat(r.settings.Probe[:r.shape.size-labelSize], payload(labelSize, 0, client, flow))

	switch {
	case !known:
		err = fmt.Errorf("%s is no receiver's MAC", receiver)
	case want.steered != bytes.HasPrefix(got.eth.SrcMAC, steeredMACPrefix):
		err = fmt.Errorf("its source MAC is %s", got.eth.SrcMAC)
	case got.to != to:
		err = fmt.Errorf("it is for %s, not %s", got.to, to)
	case got.from != r.shape.client(client, flow):
		err = fmt.Errorf("its source became %s", got.from)
	case len(frame) != len(sent) || !bytes.HasSuffix(sent, got.payload):
		err = errors.New("its payload changed")
	}
	return receiver, err
}
