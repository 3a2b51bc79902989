//go:build root

package packet

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

// mutator changes frames. Random bytes seldom name anything, so most changes put in a value
// that means something in the cloud, or give the packet another valid shape.
type mutator struct {
	dice
	macs      []model.MAC
	addresses [2][]netip.Addr
	ports     []uint16
}

// mutate returns a copy with one to three changes, and mostly with good checksums.
func (m *mutator) mutate(original []byte) []byte {
	// A tap refuses a shorter frame, and the kernel drops one with half a VLAN tag.
	const shortest = ethernetSize + 6
	frame := slices.Clone(original)
	for range pick(m.dice, 1, 1, 1, 2, 2, 3) {
		if d := dissect(frame); d != nil && m.IntN(3) > 0 {
			frame = m.changePacket(frame, d)
		} else {
			frame = m.changeFrame(frame)
		}
		frame = append(frame, make([]byte, max(0, shortest-len(frame)))...)
	}
	if d := dissect(frame); d != nil && m.IntN(8) > 0 {
		d.fixChecksums()
	}
	return frame
}

func (m *mutator) byte() byte {
	return pick(m.dice, 0, 1, 0x7f, 0x80, 0xff, byte(m.Uint32()), byte(m.Uint32()))
}

func (m *mutator) bytes(count int) []byte {
	data := make([]byte, count)
	for i := range data {
		data[i] = m.byte()
	}
	return data
}

func (m *mutator) changeFrame(frame []byte) []byte {
	// The headers are at the front.
	place := m.IntN(min(len(frame), 130))
	switch m.IntN(12) {
	case 0, 1, 2:
		frame[place] ^= 1 << m.IntN(8)
	case 3, 4:
		frame[place] = m.byte()
	case 5, 6, 7:
		mac := pick(m.dice, m.macs...)
		copy(frame[pick(m.dice, 0, 0, 6):], mac[:])
	case 8:
		return frame[:place]
	case 9:
		return append(frame, m.bytes(pick(m.dice, 1, 7, 18, 1400))...)
	case 10:
		return slices.Insert(frame, 12, words(pick[uint16](m.dice, unix.ETH_P_8021Q, unix.ETH_P_8021AD), uint16(m.IntN(12)))...)
	default:
		be.PutUint16(frame[12:], pick[uint16](m.dice, unix.ETH_P_IP, unix.ETH_P_IPV6, unix.ETH_P_ARP, unix.ETH_P_MPLS_UC, 46))
	}
	return frame
}

func (m *mutator) changePacket(frame []byte, d *dissection) []byte {
	switch quote := d.quote(); {
	case quote != nil && m.IntN(2) == 0:
		m.changeField(quote)
	case m.IntN(3) == 0:
		return m.reshape(frame, d)
	default:
		m.changeField(d)
	}
	return frame
}

func (m *mutator) changeField(d *dissection) {
	switch choice := m.IntN(10); {
	case choice < 3 || !d.hasTransport():
		address := pick(m.dice, m.addresses[d.f]...).AsSlice()
		copy(d.addresses()[len(address)*pick(m.dice, 0, 1, 1):], address)
	case choice == 3:
		d.header[[...]int{9, 6}[d.f]] = pick[uint8](m.dice, tcp, udp, sctp, icmp4, icmp6, gre, unix.IPPROTO_AH, unix.IPPROTO_IPIP, unix.IPPROTO_UDPLITE, 0)
	case choice == 4:
		d.header[[...]int{8, 7}[d.f]] = pick[uint8](m.dice, 0, 1, 2, 255)
	case choice < 7 && d.isICMP():
		d.data[0] = pick(m.dice, [...][]byte{{0, 3, 4, 5, 8, 11, 12, 13}, {1, 2, 3, 4, 128, 129, 130, 133, 134, 135, 136, 137, 143}}[d.f]...)
	case choice < 7 && d.protocol == tcp && len(d.data) >= 20:
		d.data[13] = pick(m.dice, syn, syn|ack, ack, fin|ack, rst, rst|ack, syn|fin, m.byte())
	case d.isICMP():
		be.PutUint16(d.data[4:], pick(m.dice, m.ports...))
	default:
		be.PutUint16(d.data[pick(m.dice, 0, 2, 2):], pick(m.dice, m.ports...))
	}
}

// reshape gives a packet another size, options, or a place in a larger one. Its lengths stay true.
func (m *mutator) reshape(frame []byte, d *dissection) []byte {
	header, data := slices.Clone(d.header), slices.Clone(d.data)
	offset, more := pick[uint16](m.dice, 0, 0, 0, 1, 2, 8, 8191), pick[uint16](m.dice, 0, 1, 1)
	switch choice := m.IntN(4); {
	case choice == 0:
		data = data[:m.IntN(len(data)+1)]
	case choice == 1:
		data = append(data, m.bytes(pick(m.dice, 1, 100, max(0, 1380+m.IntN(121)-len(header)-len(data))))...)
	case choice == 2 && d.f == v4:
		be.PutUint16(header[6:], offset|more<<13)
	case choice == 2:
		header = extend(header, unix.IPPROTO_FRAGMENT, slices.Concat([]byte{0, 0}, words(offset<<3|more), long(uint32(m.IntN(3)))))
	case d.f == v4:
		header = append(header, m.bytes(4*m.IntN(16-len(header)/4))...)
		header[0] = 0x40 | byte(len(header)/4)
	default:
		for range pick(m.dice, 1, 1, 2, 6, 7) {
			size := m.IntN(3)
			kind := pick[uint8](m.dice, unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING, unix.IPPROTO_DSTOPTS)
			header = extend(header, kind, append([]byte{0, byte(size)}, make([]byte, 6+8*size)...))
		}
	}
	if d.f == v4 {
		be.PutUint16(header[2:], uint16(len(header)+len(data)))
	} else {
		be.PutUint16(header[4:], uint16(len(header)+len(data)-40))
	}
	return slices.Concat(frame[:ethernetSize], header, data)
}

// extend puts an extension first in an IPv6 header's chain.
func extend(header []byte, kind uint8, extension []byte) []byte {
	extension[0], header[6] = header[6], kind
	return slices.Insert(header, 40, extension...)
}
