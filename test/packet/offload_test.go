//go:build root

package packet

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// sendUnfinished leaves the checksum to the device and, unless size is 0, the cutting into segments.
func (n *node) sendUnfinished(p packet, size int) *delivery {
	n.c.t.Helper()
	frame, length := n.addressed(p).frame(), len(p.transport())
	start, offset := len(frame)-length, checksumOffsets[p.protocol]
	be.PutUint16(frame[start+offset:], sum(p.pseudoHeader(length)))
	header := offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: uint16(start), ChecksumOffset: uint16(offset)}
	if size > 0 {
		header.Segmentation = [...]uint8{unix.VIRTIO_NET_HDR_GSO_TCPV4, unix.VIRTIO_NET_HDR_GSO_TCPV6}[p.family()]
		header.SegmentSize, header.HeaderSize = uint16(size), uint16(len(frame)-len(p.payload))
	}
	n.device.write(n.c.t, header, frame)
	return n.c.follow(n.host)
}

func (l direction) carriesMerged() {
	const size, segments = 1000, 4
	t := l.from.c.t
	t.Helper()
	merged := l.sent.sized(len(l.sent.ip()) + size*segments)
	result := l.from.sendUnfinished(merged, size)
	if len(result.drops) > 0 || len(result.framesAt(l.to.Name)) != segments {
		t.Fatalf("want %d segments, got %v", segments, result)
	}
	for i, frame := range result.framesAt(l.to.Name) {
		got, err := parse(frame)
		must(t, err)
		want := l.seen
		want.id, want.seq, want.payload = got.id, want.seq+uint32(i*size), merged.payload[i*size:][:size]
		equal(t, "a segment", got.ip(), want.ip())
	}
}

func TestKernelOffloadedPacketsAreTranslated(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, protocol := range []uint8{tcp, udp} {
			for _, l := range w.connect(protocol).directions() {
				if l.from == w.outside {
					continue
				}
				l.from.sendUnfinished(l.sent, 0).reaches(l.to, l.seen)
				if protocol == tcp {
					l.carriesMerged()
				}
			}
		}
	})
}

func TestKernelMergedPacketsAreSegmentedInEveryTunnel(t *testing.T) {
	onEveryWiring(t, func(c *cloud) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.green, 10)
		for _, f := range []family{v4, v6} {
			a.connect(opening(tcp, a.at(f, 4000), b.at(f, 80))).directions()[0].carriesMerged()
		}
	})
}

func TestAnAnswerToAnOffloadedPacketIsFinished(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		a, b := c.port(c.h1, c.blue, 10), c.port(c.h2, c.green, 10)
		p := a.connect(opening(tcp, a.at(f, 4000), b.at(f, 80))).request
		expired := a.sendUnfinished(p.withTTL(1), 0).counting("ttl_exceeded").at(a)
		oversize := a.sendUnfinished(p.sized(6000), 1440).counting("too_big").at(a)
		if !expired.is(timeExceeded) || !oversize.is(tooBig) || int(oversize.detail) != c.green.MTU {
			c.t.Errorf("got %v and %v", expired, oversize)
		}
	})
}

// ownTunnel wraps a TCP packet in VXLAN, as a workload's own tunnel would. It
// leaves the inner checksum to the device, and returns where that starts.
func ownTunnel(outer, inner packet) (frame []byte, start int) {
	outer.payload = slices.Concat(words(0x0800, 0), long(7<<8), inner.frame())
	frame, length := outer.frame(), len(inner.transport())
	start = len(frame) - length
	be.PutUint16(frame[start+checksumOffsets[tcp]:], sum(inner.pseudoHeader(length)))
	return frame, start
}

func innerPacket(payload int) packet {
	return opening(tcp, at(ip("172.21.0.1"), 4000), at(ip("172.21.0.2"), 80)).withFlags(ack).sized(40 + payload)
}

// unwrapped checks both checksums of what has reached a node, and returns the inner payloads.
func (l direction) unwrapped(result *delivery) (payload []byte) {
	t := l.from.c.t
	t.Helper()
	equal(t, "drops", result.drops, nil)
	for _, frame := range result.framesAt(l.to.Name) {
		outer, err := parse(frame)
		must(t, err)
		equal(t, "the outer ends", [2]any{outer.from, outer.to}, [2]any{l.seen.from, l.seen.to})
		inner, err := parse(outer.payload[8:])
		must(t, err)
		payload = append(payload, inner.payload...)
	}
	return payload
}

func fromWorkloads(t *testing.T, test func(direction)) {
	onEveryPath(t, func(w path) {
		for _, l := range w.connect(udp).directions() {
			if l.from != w.outside {
				test(l)
			}
		}
	})
}

func TestCoreAWorkloadsOwnTunnelKeepsBothChecksums(t *testing.T) {
	fromWorkloads(t, func(l direction) {
		c, inner := l.from.c, innerPacket(500)
		frame, start := ownTunnel(l.from.addressed(l.sent), inner)
		l.from.device.write(c.t, offload{Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, ChecksumStart: uint16(start), ChecksumOffset: 16}, frame)
		equal(c.t, "the payload", l.unwrapped(c.follow(l.from.host)), inner.payload)
	})
}

// Taps have this offload since Linux 6.17.
func TestAGuestsMergedTunnelPacketsAreSegmented(t *testing.T) {
	const tunnelOffloads, tunnelChecksum, inIPv4Tunnel = 0x180, 8, 0x20
	fromWorkloads(t, func(l direction) {
		c, inner, fd := l.from.c, innerPacket(4000), l.from.device.fd
		outer := l.from.addressed(l.sent)
		frame, start := ownTunnel(outer, inner)
		innerIP := start - 20
		outerUDP := innerIP - ethernetSize - 16
		be.PutUint16(frame[outerUDP+checksumOffsets[udp]:], sum(outer.pseudoHeader(len(frame)-outerUDP)))
		rest := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(make([]byte, 10), uint16(outerUDP)), uint16(innerIP))
		must(c.t, unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, binary.Size(offload{})+len(rest)))
		must(c.t, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6|tunnelOffloads))
		l.from.device.write(c.t, offload{
			Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM | tunnelChecksum, Segmentation: unix.VIRTIO_NET_HDR_GSO_TCPV4 | inIPv4Tunnel<<outer.family(),
			HeaderSize: uint16(start + 20), SegmentSize: 1000, ChecksumStart: uint16(start), ChecksumOffset: 16,
		}, append(rest, frame...))
		must(c.t, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 0))
		must(c.t, unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, binary.Size(offload{})))
		equal(c.t, "the payload", l.unwrapped(c.follow(l.from.host)), inner.payload)
	})
}

func TestCoreAGuestMayLeaveFragmentingToItsDevice(t *testing.T) {
	fromWorkloads(t, func(l direction) {
		c, sent := l.from.c, l.from.addressed(large(l.sent, 1))
		frame, length := sent.frame(), len(sent.transport())
		start, room := len(frame)-length, l.from.network.MTU-[...]int{20, 48}[sent.family()]
		be.PutUint16(frame[start+checksumOffsets[udp]:], sum(sent.pseudoHeader(length)))
		l.from.device.write(c.t, offload{
			Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, Segmentation: unix.VIRTIO_NET_HDR_GSO_UDP,
			HeaderSize: uint16(start + 8), SegmentSize: uint16(room &^ 7), ChecksumStart: uint16(start), ChecksumOffset: 6,
		}, frame)
		result := c.follow(l.from.host)
		var arrived []byte
		for _, piece := range withoutEthernet(result.framesAt(l.to.Name)) {
			arrived = append(arrived, piece[l.from.network.MTU-room:]...)
		}
		equal(c.t, "drops", result.drops, nil)
		equal(c.t, "the datagram", arrived, large(l.seen, 1).transport())
	})
}
