package hostnet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Datagram returns a UDP packet of the class that switches keep for network control. Like
// a tunnel's, it has no UDP checksum.
func Datagram(from, to netip.AddrPort, payload []byte) (etherType uint16, packet []byte) {
	const udpSize, ipv4Size, networkControl, hopLimit, dontFragment = 8, 20, 0xc0, 64, 0x40
	length := uint16(udpSize + len(payload))
	udp, _ := binary.Append(nil, binary.BigEndian, []uint16{from.Port(), to.Port(), length, 0}) // cannot fail for numbers
	addresses := append(from.Addr().AsSlice(), to.Addr().AsSlice()...)
	if from.Addr().Is6() {
		header := []byte{0x60 | networkControl>>4, 0, 0, 0, byte(length >> 8), byte(length), unix.IPPROTO_UDP, hopLimit}
		return unix.ETH_P_IPV6, slices.Concat(header, addresses, udp, payload)
	}
	length += ipv4Size
	header := append([]byte{0x45, networkControl, byte(length >> 8), byte(length), 0, 0, dontFragment, 0, hopLimit, unix.IPPROTO_UDP, 0, 0}, addresses...)
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return unix.ETH_P_IP, slices.Concat(header, udp, payload)
}
