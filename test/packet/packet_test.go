//go:build root

package packet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

const (
	tcp, udp, sctp, icmp4, icmp6, gre = 6, 17, 132, 1, 58, 47

	fin, syn, rst, ack = 1, 2, 4, 16

	ethernetSize = 14
)

var (
	be        = binary.BigEndian
	broadcast = model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	ip, cidr  = netip.MustParseAddr, netip.MustParsePrefix
	at        = netip.AddrPortFrom
)

// packet describes an IP packet. A ping's identifier is the asker's port.
type packet struct {
	// A sender fills in the MACs that are zero.
	fromMAC, toMAC model.MAC
	from, to       netip.AddrPort
	protocol, ttl  uint8
	// class is DSCP and ECN.
	class       uint8
	id          uint16
	mayFragment bool
	// options adds IPv4 options, or two IPv6 extension headers.
	options    bool
	noChecksum bool
	flags      uint8
	seq, ack   uint32
	// message is ICMP's type * 256 + code, and detail the word after its checksum.
	message uint16
	detail  uint32
	payload []byte
}

// message is an ICMP type * 256 + code, in IPv4 and in IPv6.
type message [2]uint16

var (
	echo, echoReply = message{8 << 8, 128 << 8}, message{0, 129 << 8}
	netUnreachable  = message{3 << 8, 1 << 8}
	hostUnreachable = message{3<<8 | 1, 1<<8 | 3}
	portUnreachable = message{3<<8 | 3, 1<<8 | 4}
	tooBig          = message{3<<8 | 4, 2 << 8}
	timeExceeded    = message{11 << 8, 3 << 8}
)

// family indexes what differs between IPv4 and IPv6.
type family int

const v4, v6 family = 0, 1

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return v4
	}
	return v6
}

func (f family) icmp() uint8 { return [...]uint8{icmp4, icmp6}[f] }

func (p packet) family() family { return familyOf(p.from.Addr()) }

func (p packet) is(m message) bool {
	return p.protocol == p.family().icmp() && p.message == m[p.family()]
}

// opening returns the first packet of a conversation. For ICMP that is a ping.
func opening(protocol uint8, from, to netip.AddrPort) packet {
	p := packet{from: from, to: to, protocol: protocol, ttl: 64, payload: []byte("odd payload")}
	switch protocol {
	case tcp:
		p.flags, p.seq, p.payload = syn, 1000, nil
	case icmp4, icmp6:
		p.protocol, p.message, p.to = p.family().icmp(), echo[p.family()], at(to.Addr(), 0)
	}
	return p
}

// reply is the recipient's next packet.
func (p packet) reply() packet {
	r := p
	r.fromMAC, r.toMAC, r.from, r.to, r.ttl = model.MAC{}, model.MAC{}, p.to, p.from, 64
	if p.is(echo) {
		r.message = echoReply[p.family()]
	} else if p.is(echoReply) {
		r.message = echo[p.family()]
	}
	if p.protocol == tcp {
		r.flags, r.seq, r.ack = ack, p.ack, p.seq+uint32(len(p.payload))
		if p.flags&(syn|fin) != 0 {
			r.ack++
		}
		if p.flags == syn {
			r.flags, r.seq = syn|ack, 0x70000000
		}
	}
	return r
}

// reset is what a closed TCP port answers.
func (p packet) reset() packet {
	r := packet{from: p.to, to: p.from, protocol: tcp, ttl: 64, flags: rst, seq: p.ack}
	if p.flags&ack == 0 {
		r.flags, r.ack = rst|ack, p.reply().ack
	}
	return r
}

// icmpError returns the error that speaker sends about p. It quotes as much as the programs do.
func (p packet) icmpError(m message, speaker netip.Addr, mtu uint32) packet {
	quote := p.ip()
	return packet{
		from: at(speaker, 0), to: at(p.from.Addr(), 0), protocol: p.family().icmp(), ttl: 64,
		message: m[p.family()], detail: mtu, payload: quote[:min(len(quote), 128)],
	}
}

func (p packet) hops(routers uint8) packet             { p.ttl -= routers; return p }
func (p packet) withTTL(ttl uint8) packet              { p.ttl = ttl; return p }
func (p packet) withFlags(flags uint8) packet          { p.flags = flags; return p }
func (p packet) withSource(from netip.AddrPort) packet { p.from = from; return p }
func (p packet) withTarget(to netip.AddrPort) packet   { p.to = to; return p }
func (p packet) via(mac model.MAC) packet              { p.toMAC = mac; return p }

// sized gives the IP packet this length.
func (p packet) sized(length int) packet {
	p.payload = nil
	p.payload = make([]byte, length-len(p.ip()))
	for i := range p.payload {
		p.payload[i] = byte(i % 251)
	}
	return p
}

func sum(parts ...[]byte) uint16 {
	var total uint64
	for i, b := range slices.Concat(parts...) {
		total += uint64(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}

func words(values ...uint16) (data []byte) {
	for _, value := range values {
		data = be.AppendUint16(data, value)
	}
	return data
}

func long(value uint32) []byte { return be.AppendUint32(nil, value) }

func (p packet) pseudoHeader(length int) []byte {
	return slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice(), words(uint16(p.protocol), uint16(length)))
}

var checksumOffsets = map[uint8]int{tcp: 16, udp: 6, icmp4: 2, icmp6: 2}

func (p packet) transport() (data []byte) {
	ports := words(p.from.Port(), p.to.Port())
	switch p.protocol {
	case tcp:
		data = slices.Concat(ports, long(p.seq), long(p.ack), words(5<<12|uint16(p.flags), 0, 0, 0), p.payload)
	case udp:
		data = slices.Concat(ports, words(uint16(8+len(p.payload)), 0), p.payload)
	case icmp4, icmp6:
		data = slices.Concat(words(p.message, 0), long(p.detail|uint32(p.from.Port()|p.to.Port())<<16), p.payload)
	case sctp:
		data = slices.Concat(ports, long(p.seq), long(0), p.payload)
		binary.LittleEndian.PutUint32(data[8:], crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
		return data
	default:
		return p.payload
	}
	checksum := ^sum(p.pseudoHeader(len(data)), data)
	switch {
	case p.noChecksum:
		checksum = 0
	case p.protocol == icmp4:
		checksum = ^sum(data)
	case p.protocol == udp && checksum == 0:
		checksum = 0xffff
	}
	be.PutUint16(data[checksumOffsets[p.protocol]:], checksum)
	return data
}

// piece puts IP headers on data, which is at offset in the transport's bytes.
func (p packet) piece(data []byte, offset int, more bool) []byte {
	addresses, position := slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice()), uint16(offset)
	if p.family() == v6 {
		next := p.protocol
		if more {
			position |= 1
		}
		if position != 0 {
			data, next = slices.Concat([]byte{next, 0}, words(position, 0, p.id), data), unix.IPPROTO_FRAGMENT
		}
		if p.options {
			data = slices.Concat([]byte{unix.IPPROTO_DSTOPTS, 0, 1, 4, 0, 0, 0, 0, next, 1, 1, 12}, make([]byte, 12), data)
			next = unix.IPPROTO_HOPOPTS
		}
		return slices.Concat(words(0x6000|uint16(p.class)<<4, 0, uint16(len(data))), []byte{next, p.ttl}, addresses, data)
	}
	if position /= 8; more {
		position |= 0x2000
	}
	if !p.mayFragment {
		position |= 0x4000
	}
	if p.options {
		addresses = append(addresses, 0x94, 4, 0, 0, 1, 1, 1, 0)
	}
	size := uint16(12 + len(addresses))
	header := slices.Concat(words(0x4000|size/4<<8|uint16(p.class), size+uint16(len(data)), p.id, position), []byte{p.ttl, p.protocol, 0, 0}, addresses)
	be.PutUint16(header[10:], ^sum(header))
	return append(header, data...)
}

func (p packet) ip() []byte { return p.piece(p.transport(), 0, false) }

func (p packet) ethernet(data []byte) []byte {
	return slices.Concat(p.toMAC[:], p.fromMAC[:], words([...]uint16{unix.ETH_P_IP, unix.ETH_P_IPV6}[p.family()]), data)
}

func (p packet) frame() []byte { return p.ethernet(p.ip()) }

// fragments returns frames that each hold size bytes of the transport's.
func (p packet) fragments(size int) (frames [][]byte) {
	data := p.transport()
	for offset := 0; offset < len(data); offset += size {
		frames = append(frames, p.ethernet(p.piece(data[offset:min(offset+size, len(data))], offset, offset+size < len(data))))
	}
	return frames
}

func tagged(vlan uint16, frame []byte) []byte {
	if vlan == 0 {
		return frame
	}
	return slices.Concat(frame[:12], words(unix.ETH_P_8021Q, vlan), frame[12:])
}

func untagged(frame []byte) (vlan uint16, rest []byte) {
	if be.Uint16(frame[12:]) != unix.ETH_P_8021Q {
		return 0, frame
	}
	return be.Uint16(frame[14:]), slices.Concat(frame[:12], frame[16:])
}

// parse reads a whole packet, and fails unless building it again gives the same bytes.
func parse(frame []byte) (p packet, err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("not a whole IP packet: %x", frame)
		}
	}()
	p.toMAC, p.fromMAC = model.MAC(frame), model.MAC(frame[6:])
	var from, to netip.Addr
	data := frame[ethernetSize:]
	if data[0]>>4 == 4 {
		from, to = netip.AddrFrom4([4]byte(data[12:])), netip.AddrFrom4([4]byte(data[16:]))
		p.id, p.mayFragment, p.ttl, p.protocol, p.options = be.Uint16(data[4:]), data[6]&0x40 == 0, data[8], data[9], data[0] != 0x45
		p.class, data = data[1], data[data[0]&15*4:]
	} else {
		from, to = netip.AddrFrom16([16]byte(data[8:])), netip.AddrFrom16([16]byte(data[24:]))
		p.class, p.protocol, p.ttl, data = uint8(be.Uint16(data)>>4), data[6], data[7], data[40:]
		if p.options = p.protocol == unix.IPPROTO_HOPOPTS; p.options {
			p.protocol, data = data[8], data[24:]
		}
	}
	p.from, p.to = at(from, 0), at(to, 0)
	p.readTransport(data)
	if rebuilt := p.frame(); !bytes.Equal(rebuilt, frame) {
		return p, fmt.Errorf("%v has a wrong length or checksum:\n got %x\nwant %x", p, frame, rebuilt)
	}
	return p, nil
}

func (p *packet) readTransport(data []byte) {
	switch p.protocol {
	case tcp:
		p.seq, p.ack, p.flags, p.payload = be.Uint32(data[4:]), be.Uint32(data[8:]), data[13], data[20:]
	case udp:
		p.noChecksum, p.payload = be.Uint16(data[6:]) == 0, data[8:]
	case sctp:
		p.seq, p.payload = be.Uint32(data[4:]), data[12:]
	case icmp4, icmp6:
		p.message, p.detail, p.payload = be.Uint16(data), be.Uint32(data[4:]), data[8:]
		if p.is(echo) {
			p.from, p.detail = at(p.from.Addr(), uint16(p.detail>>16)), p.detail&0xffff
		} else if p.is(echoReply) {
			p.to, p.detail = at(p.to.Addr(), uint16(p.detail>>16)), p.detail&0xffff
		}
		return
	default:
		p.payload = data
		return
	}
	p.from, p.to = at(p.from.Addr(), be.Uint16(data)), at(p.to.Addr(), be.Uint16(data[2:]))
}

func (p packet) String() string {
	return fmt.Sprintf("[%v > %v protocol %d ttl %d flags %#x message %#x/%d payload %d]",
		p.from, p.to, p.protocol, p.ttl, p.flags, p.message, p.detail, len(p.payload))
}

const arpRequest, arpReply = 1, 2

func arp(operation uint16, fromMAC, toMAC model.MAC, sender, target netip.Addr) []byte {
	var targetMAC model.MAC
	if operation == arpReply {
		targetMAC = toMAC
	}
	return slices.Concat(toMAC[:], fromMAC[:], words(unix.ETH_P_ARP, 1, unix.ETH_P_IP, 6<<8|4, operation),
		fromMAC[:], sender.AsSlice(), targetMAC[:], target.AsSlice())
}

// question asks, by ARP or neighbour solicitation, who has target.
func question(mac model.MAC, sender, target netip.Addr) []byte {
	if target.Is4() {
		return arp(arpRequest, mac, broadcast, sender, target)
	}
	group, wanted := ip("ff02::1:ff00:0").As16(), target.As16()
	copy(group[13:], wanted[13:])
	return packet{
		fromMAC: mac, toMAC: model.MAC{0x33, 0x33, 0xff, wanted[13], wanted[14], wanted[15]},
		from: at(sender, 0), to: at(netip.AddrFrom16(group), 0), protocol: icmp6, ttl: 255, message: 135 << 8,
		payload: slices.Concat(wanted[:], []byte{1, 1}, mac[:]),
	}.frame()
}

// claim tells asker that address is at mac.
func claim(mac model.MAC, address netip.Addr, askerMAC model.MAC, asker netip.Addr, router bool) []byte {
	if address.Is4() {
		return arp(arpReply, mac, askerMAC, address, asker)
	}
	p := packet{
		fromMAC: mac, toMAC: askerMAC, from: at(address, 0), to: at(asker, 0), protocol: icmp6, ttl: 255,
		message: 136 << 8, detail: 0x60 << 24, payload: slices.Concat(address.AsSlice(), []byte{2, 1}, mac[:]),
	}
	if router {
		p.detail |= 0x80 << 24
	}
	return p.frame()
}
