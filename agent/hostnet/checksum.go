package hostnet

import (
	"encoding/binary"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// FinishChecksum does what the sender left to its NIC: a TCP or UDP checksum that holds
// only the pseudo-header's sum is extended over the segment. Any other frame is untouched.
func FinishChecksum(frame []byte) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.DecodeOptions{Lazy: true, NoCopy: true})
	var protocol layers.IPProtocol
	var offset int
	transport := packet.TransportLayer()
	switch transport.(type) {
	case *layers.TCP:
		protocol, offset = layers.IPProtocolTCP, 16
	case *layers.UDP:
		protocol, offset = layers.IPProtocolUDP, 6
	}
	if offset == 0 || packet.Metadata().Truncated || len(transport.LayerContents()) < offset+2 {
		return
	}
	field, segment := transport.LayerContents()[offset:], slices.Concat(transport.LayerContents(), transport.LayerPayload())
	source, destination := packet.NetworkLayer().NetworkFlow().Endpoints()
	pseudoHeader := gopacket.ComputeChecksum(slices.Concat(source.Raw(), destination.Raw()), uint32(protocol)+uint32(len(segment)))
	if binary.BigEndian.Uint16(field) != ^gopacket.FoldChecksum(pseudoHeader) {
		return
	}
	finished := gopacket.FoldChecksum(gopacket.ComputeChecksum(segment, 0))
	if finished == 0 && protocol == layers.IPProtocolUDP {
		finished = 0xffff // zero would mean that there is none
	}
	binary.BigEndian.PutUint16(field, finished)
}
