package hostnet

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// checksum is the Internet checksum.
func checksum(data []byte) uint16 { return ^sum(0, data) }

// FinishChecksum does what the sender left to its NIC: a TCP or UDP checksum that holds
// only the pseudo-header's sum is extended over the segment. Any other frame is untouched.
func FinishChecksum(frame []byte) {
	protocol, addresses, segment := transportOf(frame)
	at, known := map[byte]int{unix.IPPROTO_TCP: 16, unix.IPPROTO_UDP: 6}[protocol]
	if !known || len(segment) < at+2 {
		return
	}
	pseudoHeader := sum(uint32(protocol)+uint32(len(segment)), addresses)
	if binary.BigEndian.Uint16(segment[at:]) != pseudoHeader {
		return
	}
	finished := checksum(segment)
	if finished == 0 && protocol == unix.IPPROTO_UDP {
		finished = 0xffff // zero would mean that there is none
	}
	binary.BigEndian.PutUint16(segment[at:], finished)
}

// transportOf returns no segment for a fragment, or for a packet that is cut short.
func transportOf(frame []byte) (protocol byte, addresses, segment []byte) {
	const ipv4HeaderSize, ipv6HeaderSize, fragmentBits = 20, 40, 0x3fff
	etherType, packet := binary.BigEndian.Uint16(frame[ethernetHeaderSize-2:]), frame[ethernetHeaderSize:]
	var start, end int
	switch {
	case etherType == unix.ETH_P_IP && len(packet) >= ipv4HeaderSize && binary.BigEndian.Uint16(packet[6:])&fragmentBits == 0:
		protocol, addresses = packet[9], packet[12:20]
		start, end = int(packet[0]&0x0f)*4, int(binary.BigEndian.Uint16(packet[2:]))
	case etherType == unix.ETH_P_IPV6 && len(packet) >= ipv6HeaderSize:
		protocol, addresses = packet[6], packet[8:40]
		start, end = ipv6HeaderSize, ipv6HeaderSize+int(binary.BigEndian.Uint16(packet[4:]))
		for (protocol == unix.IPPROTO_HOPOPTS || protocol == unix.IPPROTO_DSTOPTS) && start+2 <= len(packet) {
			protocol, start = packet[start], start+8+8*int(packet[start+1])
		}
	}
	if start > end || end > len(packet) {
		return 0, nil, nil
	}
	return protocol, addresses, packet[start:end]
}

// sum adds data's 16-bit words to total in ones' complement.
func sum(total uint32, data []byte) uint16 {
	for i, b := range data {
		total += uint32(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}
