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
	j := &delivery{c: c}
	j.collect(h)
	return j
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

func (j *delivery) collect(h *host) {
	c := j.c
	c.t.Helper()
	j.drops = append(j.drops, h.newDrops(c.t)...)
	j.punts = append(j.punts, h.takePunts(c.t)...)
	for device, frames := range h.drain(c.t) {
		for _, frame := range frames {
			switch vlan, bare := untagged(frame); {
			case device == h.underlay && vlan == c.underlayVLAN:
				j.switchUnderlay(h, bare)
			case device == h.external && vlan == c.publicVLAN:
				j.switchPublic(h, bare)
			default:
				j.exits = append(j.exits, exit{c.placeOf(h, device), frame})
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
func (j *delivery) switchUnderlay(from *host, frame []byte) {
	c := j.c
	c.t.Helper()
	i := slices.IndexFunc(c.hosts, func(h *host) bool { return h.underlayMAC() == model.MAC(frame) })
	if i < 0 || len(frame) > ethernetSize+underlayMTU || len(j.tunnels) > 200 {
		c.t.Fatalf("%s sent the underlay a frame that is stray, too large or looping: %x", from.Name, frame)
	}
	to, opened := c.hosts[i], c.decapsulate(frame)
	want := c.encapsulate(from, to, opened).frame()
	if c.underlay == v6 {
		copy(want[ethernetSize+1:][:3], frame[ethernetSize+1:]) // The flow label is the sender's choice.
	}
	if !bytes.Equal(frame, want) {
		c.t.Fatalf("%s sent a wrong tunnel header:\n got %x\nwant %x", from.Name, frame, want)
	}
	j.tunnels, j.tunnelled = append(j.tunnels, from.Name+">"+to.Name), append(j.tunnelled, frame)
	to.underlay.write(c.t, offload{}, tagged(c.underlayVLAN, frame))
	j.collect(to)
}

// switchPublic is a learning switch. from is nil for the outside.
func (j *delivery) switchPublic(from *host, frame []byte) {
	c := j.c
	c.t.Helper()
	destination := model.MAC(frame)
	c.switchTable[model.MAC(frame[6:])] = from
	known := c.switchTable[destination]
	if from != nil && known == nil {
		j.exits = append(j.exits, exit{c.outside.Name, frame})
	}
	for _, h := range c.hosts {
		if h.external != nil && h != from && destination != c.outside.MAC && (known == nil || known == h) {
			h.external.write(c.t, offload{}, tagged(c.publicVLAN, frame))
			j.collect(h)
		}
	}
}

// innerFrame is what a tunnel packet carries.
type innerFrame struct {
	vni            uint32
	sourcePort, id uint16
	frame          []byte
}

func (c *cloud) decapsulate(frame []byte) (opened innerFrame) {
	size := c.tunnel.Overhead(c.underlay == v6)
	opened.vni, opened.frame = be.Uint32(frame[size-4:]), frame[size:]
	if c.tunnel != model.TunnelGRE {
		opened.vni, opened.sourcePort = opened.vni>>8, be.Uint16(frame[size-16:])
	}
	if c.underlay == v4 {
		opened.id = be.Uint16(frame[ethernetSize+4:])
	}
	return opened
}

func (c *cloud) encapsulate(from, to *host, load innerFrame) packet {
	const bridging = 0x6558
	p := packet{fromMAC: from.underlayMAC(), toMAC: to.underlayMAC(), protocol: udp, ttl: 64, id: load.id, noChecksum: true}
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

func (j *delivery) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "drops %v, tunnels %v, %d punts", j.drops, j.tunnels, len(j.punts))
	for _, e := range j.exits {
		fmt.Fprintf(&text, "\n  at %s: %s", e.place, describe(e.frame))
	}
	return text.String()
}

func (j *delivery) framesAt(place string) (frames [][]byte) {
	for _, e := range j.exits {
		if e.place == place {
			frames = append(frames, e.frame)
		}
	}
	return frames
}

// ends checks that nothing was dropped, and that exactly these frames came out.
func (j *delivery) ends(want ...exit) *delivery {
	j.c.t.Helper()
	slices.SortStableFunc(j.exits, func(a, b exit) int { return strings.Compare(a.place, b.place) })
	slices.SortStableFunc(want, func(a, b exit) int { return strings.Compare(a.place, b.place) })
	if len(j.drops) > 0 || !reflect.DeepEqual(j.exits, want) {
		j.c.t.Fatalf("got %v\nwant %v", j, &delivery{exits: want})
	}
	return j
}

// arrival checks that one valid packet reached a node, and that nothing else happened.
func (j *delivery) arrival() (*node, packet) {
	c := j.c
	c.t.Helper()
	for _, n := range append([]*node{c.outside}, c.nodes...) {
		if len(j.drops) == 0 && len(j.exits) == 1 && j.exits[0].place == n.Name {
			p, err := parse(j.exits[0].frame)
			must(c.t, err)
			if p.toMAC != n.MAC || p.fromMAC.IsReserved() {
				c.t.Fatalf("wrong MACs: %v", j)
			}
			return n, p
		}
	}
	c.t.Fatalf("want one packet delivered, got %v", j)
	return nil, packet{}
}

func (j *delivery) at(want *node) packet {
	j.c.t.Helper()
	n, p := j.arrival()
	if n != want {
		j.c.t.Fatalf("want a packet at %s, got %v", want.Name, j)
	}
	return p
}

// reaches checks the whole IP packet that arrives.
func (j *delivery) reaches(n *node, want packet) *delivery {
	j.c.t.Helper()
	got := j.at(n)
	if want.ttl == anyTTL {
		want.ttl = got.ttl
	}
	if !bytes.Equal(got.ip(), want.ip()) {
		j.c.t.Fatalf("at %s:\n got %v %x\nwant %v %x", n.Name, got, got.ip(), want, want.ip())
	}
	return j
}

// counting checks that there was one drop, for this reason, and sets it aside.
func (j *delivery) counting(reason string) *delivery {
	j.c.t.Helper()
	if !slices.Equal(j.drops, []string{reason}) {
		j.c.t.Fatalf("want a drop for %s, got %v", reason, j)
	}
	j.drops = nil
	return j
}

// dropped checks that the drop was silent.
func (j *delivery) dropped(reason string) *delivery {
	j.c.t.Helper()
	return j.counting(reason).ends()
}

func (j *delivery) crosses(tunnels ...string) *delivery {
	j.c.t.Helper()
	equal(j.c.t, "tunnels", slices.Sorted(slices.Values(j.tunnels)), slices.Sorted(slices.Values(tunnels)))
	return j
}

func (j *delivery) punted(kind loader.PuntKind) loader.Punt {
	j.c.t.Helper()
	if len(j.punts) != 1 || j.punts[0].Kind != kind {
		j.c.t.Fatalf("want one punt of kind %d, got %+v and %v", kind, j.punts, j)
	}
	return j.punts[0]
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func alone(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
