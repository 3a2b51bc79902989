//go:build root

package packet

import (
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
