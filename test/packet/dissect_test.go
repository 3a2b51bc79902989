//go:build root

package packet

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// dissection is what a receiver would make of any bytes. Unlike parse, it takes packets that
// these tests cannot build. Its slices share the frame's memory.
type dissection struct {
	f        family
	from, to netip.Addr
	protocol uint8
	// header includes options and extension headers. data is as much of the rest as is there.
	header, data []byte
	whole        bool
	// A piece is a fragment, and a later one has no transport header.
	piece, later bool
	id           uint32
}

func dissect(frame []byte) *dissection {
	if len(frame) < ethernetSize {
		return nil
	}
	switch be.Uint16(frame[12:]) {
	case unix.ETH_P_IP:
		return dissectIP(v4, frame[ethernetSize:], false)
	case unix.ETH_P_IPV6:
		return dissectIP(v6, frame[ethernetSize:], false)
	}
	return nil
}

func dissectIP(f family, data []byte, quoted bool) *dissection {
	size := [...]int{20, 40}[f]
	if len(data) < size || int(data[0]>>4) != f.version() {
		return nil
	}
	d, length := &dissection{f: f}, int(be.Uint16(data[2:]))
	if f == v4 {
		position := be.Uint16(data[6:])
		size, d.protocol, d.id = int(data[0]&15)*4, data[9], uint32(be.Uint16(data[4:]))
		d.piece, d.later = position&0x3fff != 0, position&0x1fff != 0
	} else {
		length, d.protocol = size+int(be.Uint16(data[4:])), data[6]
		size = d.skipExtensions(data)
	}
	// Receivers read a quote's ports whatever length it claims.
	if quoted && length < size+8 {
		length = len(data) + 1
	}
	if size < 20 || size > min(length, len(data)) {
		return nil
	}
	d.header, d.data, d.whole = data[:size], data[size:min(length, len(data))], length <= len(data)
	addresses := d.addresses()
	d.from, _ = netip.AddrFromSlice(addresses[:len(addresses)/2])
	d.to, _ = netip.AddrFromSlice(addresses[len(addresses)/2:])
	return d
}

var extensionHeaders = []uint8{unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_FRAGMENT, unix.IPPROTO_DSTOPTS}

// skipExtensions returns where they end, or 0 if the data ends first.
func (d *dissection) skipExtensions(data []byte) int {
	size := 40
	for !d.later && slices.Contains(extensionHeaders, d.protocol) {
		if len(data) < size+8 {
			return 0
		}
		extension := data[size:]
		if d.protocol == unix.IPPROTO_FRAGMENT {
			position := be.Uint16(extension[2:])
			d.piece, d.later, d.id = d.piece || position&0xfff9 != 0, position&0xfff8 != 0, be.Uint32(extension[4:])
		} else {
			size += int(extension[1]) * 8
		}
		d.protocol, size = extension[0], size+8
	}
	return size
}

func (d *dissection) addresses() []byte {
	if d.f == v4 {
		return d.header[12:20]
	}
	return d.header[8:40]
}

func (d *dissection) hasTransport() bool { return !d.later && len(d.data) >= 8 }

func (d *dissection) isICMP() bool { return d.protocol == d.f.icmp() && d.hasTransport() }

func (d *dissection) isError() bool {
	return d.isICMP() && slices.Contains([...][]byte{{3, 11, 12}, {1, 2, 3, 4}}[d.f], d.data[0])
}

// quote returns the packet that an ICMP error is about, or nil.
func (d *dissection) quote() *dissection {
	if !d.isError() {
		return nil
	}
	return dissectIP(d.f, d.data[8:], true)
}

// packet has the fields that rules and flows go by.
func (d *dissection) packet() packet {
	p := packet{from: at(d.from, 0), to: at(d.to, 0), protocol: d.protocol}
	switch {
	case d.isICMP():
		header := slices.Clone(d.data[:8])
		if kind := uint16(header[0]) << 8; kind == echo[d.f] || kind == echoReply[d.f] {
			header[1] = 0 // A ping is one whatever its code.
		}
		p.readTransport(header)
	case d.hasTransport() && slices.Contains([]uint8{tcp, udp, sctp, unix.IPPROTO_UDPLITE, unix.IPPROTO_DCCP}, d.protocol):
		p.from, p.to = at(d.from, be.Uint16(d.data)), at(d.to, be.Uint16(d.data[2:]))
	}
	return p
}

// checksumField returns the transport's Internet checksum, or nil if it has none.
func (d *dissection) checksumField() []byte {
	offset, known := checksumOffsets[d.protocol]
	if !known || d.later || len(d.data) < offset+2 || d.protocol == (1-d.f).icmp() {
		return nil
	}
	if field := d.data[offset:][:2]; d.protocol != udp || be.Uint16(field) != 0 {
		return field
	}
	return nil
}

// residue is all ones for a whole and good packet. Translating a first fragment must not change it.
func (d *dissection) residue() uint16 {
	if d.protocol == icmp4 {
		return sum(d.data)
	}
	return sum(d.addresses(), words(uint16(d.protocol), uint16(len(d.data))), d.data)
}

func (d *dissection) hasCRC() bool { return d.protocol == sctp && len(d.data) >= 12 }

func (d *dissection) crc() uint32 {
	return crc32.Checksum(slices.Concat(d.data[:8], long(0), d.data[12:]), crc32.MakeTable(crc32.Castagnoli))
}

// badChecksum names the first checksum that can be verified and is wrong, or returns "".
func (d *dissection) badChecksum() string {
	switch {
	case d.f == v4 && sum(d.header) != 0xffff:
		return "IP"
	case !d.whole || d.piece:
		return ""
	case d.checksumField() != nil && d.residue() != 0xffff:
		return "transport"
	case d.hasCRC() && binary.LittleEndian.Uint32(d.data[8:]) != d.crc():
		return "SCTP"
	}
	// The programs leave a quoted CRC as it is. No receiver looks at it.
	if quote := d.quote(); quote != nil && !slices.Contains([]string{"", "SCTP"}, quote.badChecksum()) {
		return "quoted " + quote.badChecksum()
	}
	return ""
}

// fixChecksums makes the checksums right.
func (d *dissection) fixChecksums() {
	if quote := d.quote(); quote != nil {
		quote.fixChecksums()
	}
	if d.f == v4 {
		clear(d.header[10:12])
		be.PutUint16(d.header[10:], ^sum(d.header))
	}
	if !d.whole || d.piece {
		return
	}
	if field := d.checksumField(); field != nil {
		clear(field)
		checksum := ^d.residue()
		if checksum == 0 && d.protocol == udp {
			checksum = 0xffff
		}
		be.PutUint16(field, checksum)
	} else if d.hasCRC() {
		binary.LittleEndian.PutUint32(d.data[8:], d.crc())
	}
}
