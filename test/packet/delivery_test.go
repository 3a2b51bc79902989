//go:build root

package packet

import (
	"bytes"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

// anyTTL, in a wanted packet, accepts the TTL that arrived.
const anyTTL = 0

// exit is a frame that came to rest: at a node, under its name, or at "HOST/flood",
// "HOST/stack", "HOST/uplink-leg" or "NODE/leg".
type exit struct {
	place string
	frame []byte
}

// delivery is all that one frame caused.
type delivery struct {
	c     *cloud
	exits []exit
	drops []string
	punts []loader.Punt
	// puntedBy is the host of the last one.
	puntedBy *host
	// tunnels are as "h1>h2", and tunnelled their frames, without any tag.
	tunnels   []string
	tunnelled [][]byte
}

// enter gives a host a frame on one of its devices.
func (c *cloud) enter(h *host, device *tap, frame []byte) *delivery {
	c.t.Helper()
	device.write(c.t, offload{}, frame)
	return c.follow(h)
}

// follow takes up what a host has just been given.
func (c *cloud) follow(h *host) *delivery {
	c.t.Helper()
	d := &delivery{c: c}
	d.collect(h)
	return d
}

func (h *host) newDrops(t testing.TB) (reasons []string) {
	drops, err := h.Drops()
	must(t, err)
	for reason, count := range drops {
		if h.drops != nil {
			reasons = append(reasons, slices.Repeat([]string{reason}, int(count-h.drops[reason]))...)
		}
	}
	h.drops = drops
	return reasons
}

func (d *delivery) collect(h *host) {
	c := d.c
	c.t.Helper()
	d.drops = append(d.drops, h.newDrops(c.t)...)
	if punts := h.takePunts(c.t); len(punts) > 0 {
		d.punts, d.puntedBy = append(d.punts, punts...), h
	}
	for device, frames := range h.drain(c.t) {
		for _, frame := range frames {
			switch vlan, bare := untagged(frame); {
			case device == h.underlay && vlan == c.underlayVLAN:
				d.switchUnderlay(h, bare)
			case device == h.external && vlan == c.publicVLAN:
				d.switchPublic(h, bare)
			default:
				d.exits = append(d.exits, exit{c.placeOf(h, device), frame})
			}
		}
	}
}

func (c *cloud) placeOf(h *host, device *tap) string {
	for _, n := range c.nodes {
		switch device {
		case n.device:
			return n.Name
		case n.leg:
			return n.Name + "/leg"
		}
	}
	return h.Name + "/" + device.name
}

// switchUnderlay checks the outer headers of every tunnel packet.
func (d *delivery) switchUnderlay(from *host, frame []byte) {
	c := d.c
	c.t.Helper()
	i := slices.IndexFunc(c.hosts, func(h *host) bool { return h.underlayMAC() == model.MAC(frame) })
	if i < 0 || len(frame) > ethernetSize+underlayMTU || len(d.tunnels) > 200 {
		c.t.Fatalf("%s sent the underlay a frame that is stray, too large or looping: %x", from.Name, frame)
	}
	to, opened := c.hosts[i], c.decapsulate(frame)
	outer := c.encapsulate(from, to, opened)
	if len(d.tunnels) > 0 && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.seenBy[from] != nil && n.seenBy[from].Origin == from.Name }) {
		outer.ttl = passedOnTTL
	}
	want := outer.frame()
	if c.underlay == v6 {
		copy(want[ethernetSize+1:][:3], frame[ethernetSize+1:]) // The flow label is the sender's choice.
	}
	if !bytes.Equal(frame, want) {
		c.t.Fatalf("%s sent a wrong tunnel header:\n got %x\nwant %x", from.Name, frame, want)
	}
	d.tunnels, d.tunnelled = append(d.tunnels, from.Name+">"+to.Name), append(d.tunnelled, frame)
	to.underlay.write(c.t, offload{}, tagged(c.underlayVLAN, frame))
	d.collect(to)
}

// switchPublic is a learning switch. from is nil for the outside.
func (d *delivery) switchPublic(from *host, frame []byte) {
	c := d.c
	c.t.Helper()
	destination := model.MAC(frame)
	c.switchTable[model.MAC(frame[6:])] = from
	known := c.switchTable[destination]
	if from != nil && known == nil {
		d.exits = append(d.exits, exit{c.outside.Name, frame})
	}
	for _, h := range c.hosts {
		if h.external != nil && h != from && destination != c.outside.MAC && (known == nil || known == h) {
			h.external.write(c.t, offload{}, tagged(c.publicVLAN, frame))
			d.collect(h)
		}
	}
}

// innerFrame is what a tunnel packet carries.
type innerFrame struct {
	vni            uint32
	sourcePort, id uint16
	// class is that of the outer header.
	class uint8
	frame []byte
}

func (c *cloud) decapsulate(frame []byte) (opened innerFrame) {
	size := c.tunnel.Overhead(c.underlay == v6)
	opened.vni, opened.frame = be.Uint32(frame[size-4:]), frame[size:]
	if c.tunnel != model.TunnelGRE {
		opened.vni, opened.sourcePort = opened.vni>>8, be.Uint16(frame[size-16:])
	}
	if opened.class = uint8(be.Uint16(frame[ethernetSize:]) >> 4); c.underlay == v4 {
		opened.id, opened.class = be.Uint16(frame[ethernetSize+4:]), frame[ethernetSize+1]
	}
	return opened
}

func (c *cloud) encapsulate(from, to *host, load innerFrame) packet {
	const bridging = 0x6558
	p := packet{fromMAC: from.underlayMAC(), toMAC: to.underlayMAC(), protocol: udp, ttl: 64, id: load.id, class: load.class, noChecksum: true}
	header, port := slices.Concat(words(0x0800, 0), long(load.vni<<8)), uint16(4789)
	switch c.tunnel {
	case model.TunnelGeneve:
		header, port = slices.Concat(words(0, bridging), long(load.vni<<8)), 6081
	case model.TunnelGRE:
		header, p.protocol = slices.Concat(words(0x2000, bridging), long(load.vni)), gre
	}
	p.from, p.to, p.payload = at(from.TunnelIP, load.sourcePort), at(to.TunnelIP, port), slices.Concat(header, load.frame)
	return p
}

func describe(frame []byte) string {
	if p, err := parse(frame); err == nil {
		return fmt.Sprint(p.fromMAC, ">", p.toMAC, p)
	}
	return fmt.Sprintf("%d bytes %x", len(frame), frame[:min(len(frame), 200)])
}

func (d *delivery) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "drops %v, tunnels %v, %d punts", d.drops, d.tunnels, len(d.punts))
	for _, e := range d.exits {
		fmt.Fprintf(&text, "\n  at %s: %s", e.place, describe(e.frame))
	}
	return text.String()
}

func (d *delivery) framesAt(place string) (frames [][]byte) {
	for _, e := range d.exits {
		if e.place == place {
			frames = append(frames, e.frame)
		}
	}
	return frames
}

// ends checks that nothing was dropped, and that exactly these frames came out.
func (d *delivery) ends(want ...exit) *delivery {
	d.c.t.Helper()
	slices.SortStableFunc(d.exits, func(a, b exit) int { return strings.Compare(a.place, b.place) })
	slices.SortStableFunc(want, func(a, b exit) int { return strings.Compare(a.place, b.place) })
	if len(d.drops) > 0 || !reflect.DeepEqual(d.exits, want) {
		d.c.t.Fatalf("got %v\nwant %v", d, &delivery{exits: want})
	}
	return d
}

// arrival checks that one valid packet reached a node, and that nothing else happened.
func (d *delivery) arrival() (*node, packet) {
	c := d.c
	c.t.Helper()
	for _, n := range append([]*node{c.outside}, c.nodes...) {
		if len(d.drops) == 0 && len(d.exits) == 1 && d.exits[0].place == n.Name {
			p, err := parse(d.exits[0].frame)
			must(c.t, err)
			if p.toMAC != n.MAC || p.fromMAC.IsReserved() {
				c.t.Fatalf("wrong MACs: %v", d)
			}
			return n, p
		}
	}
	c.t.Fatalf("want one packet delivered, got %v", d)
	return nil, packet{}
}

func (d *delivery) at(want *node) packet {
	d.c.t.Helper()
	n, p := d.arrival()
	if n != want {
		d.c.t.Fatalf("want a packet at %s, got %v", want.Name, d)
	}
	return p
}

// reaches checks the whole IP packet that arrives.
func (d *delivery) reaches(n *node, want packet) *delivery {
	d.c.t.Helper()
	got := d.at(n)
	if want.ttl == anyTTL {
		want.ttl = got.ttl
	}
	if !bytes.Equal(got.ip(), want.ip()) {
		d.c.t.Fatalf("at %s:\n got %v %x\nwant %v %x", n.Name, got, got.ip(), want, want.ip())
	}
	return d
}

// counting checks that there was one drop, for this reason, and sets it aside.
func (d *delivery) counting(reason string) *delivery {
	d.c.t.Helper()
	if !slices.Equal(d.drops, []string{reason}) {
		d.c.t.Fatalf("want a drop for %s, got %v", reason, d)
	}
	d.drops = nil
	return d
}

// dropped checks that the drop was silent.
func (d *delivery) dropped(reason string) *delivery {
	d.c.t.Helper()
	return d.counting(reason).ends()
}

func (d *delivery) crosses(tunnels ...string) *delivery {
	d.c.t.Helper()
	equal(d.c.t, "tunnels", slices.Sorted(slices.Values(d.tunnels)), slices.Sorted(slices.Values(tunnels)))
	return d
}

func (d *delivery) punted(kind loader.PuntKind) loader.Punt {
	d.c.t.Helper()
	if len(d.punts) != 1 || d.punts[0].Kind != kind {
		d.c.t.Fatalf("want one punt of kind %d, got %+v and %v", kind, d.punts, d)
	}
	return d.punts[0]
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func alone(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
