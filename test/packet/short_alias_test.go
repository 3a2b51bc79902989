//go:build root

package packet

import (
	"encoding/binary"
	"io"
	"net/netip"
	"testing"

	"neutrino/control/model"
)

// shortAliases returns the words that are in use, by their offsets.
func (m *machine) shortAliases(t testing.TB) map[int64]uint64 {
	memory := m.array(t, "short_aliases")
	data, err := io.ReadAll(io.NewSectionReader(memory, 0, int64(memory.Size())))
	must(t, err)
	used := map[int64]uint64{}
	for offset := 0; offset < len(data); offset += 8 {
		if word := binary.NativeEndian.Uint64(data[offset:]); word != 0 {
			used[int64(offset)] = word
		}
	}
	return used
}

// evictRecent does what a flood would.
func (m *machine) evictRecent(t testing.TB) {
	for key := range m.entries(t, "recent_flows") {
		must(t, m.state["recent_flows"].Delete([]byte(key)))
	}
}

func TestCoreAnSNATFlowTakesOneEntryAndAWord(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		w := outBySNAT(c, c.h3)
		open := []conversation{w.connect(tcp), w.connect(udp), w.connect(icmp4)}
		c.h3.evictRecent(c.t)
		for _, v := range open {
			v.works()
			v.directions()[0].sendsError(timeExceeded, 0, 0)
		}
		equal(c.t, "entries", len(c.h3.entries(c.t, "flows")), 3)
		equal(c.t, "words", len(c.h3.shortAliases(c.t)), 3)

		open[0].close()
		equal(c.t, "words after a close", len(c.h3.shortAliases(c.t)), 2)
		c.elapse(c.timeouts.DatagramEstablished + 1)
		w.client.kept()
		equal(c.t, "words after a sweep", len(c.h3.shortAliases(c.t)), 0)
	})
}

func TestAShortAliasHoldsItsSourcePort(t *testing.T) {
	c := newCloud(t, wiring{})
	a, x := c.port(c.h1, c.blue, 10).lease(20), c.outside
	held := map[netip.AddrPort]conversation{}
	for port := range uint16(model.SNATBlockSize) {
		v := a.connect(opening(tcp, a.at(v4, 4000+port), x.at(v4, 80)))
		held[v.seen.from] = v
		c.h1.evictRecent(t)
	}
	equal(t, "distinct ports", len(held), model.SNATBlockSize)
	a.send(opening(tcp, a.at(v4, 5000), x.at(v4, 80))).dropped("snat_exhausted")
	for _, v := range held {
		v.works()
	}
}

func TestAnSNATFlowWithNoRoomForAWordTakesAnAlias(t *testing.T) {
	c := newCloud(t, wiring{})
	w := outBySNAT(c, c.h1)
	c.h1.fill(t, "short_aliases", 0xff)
	v := w.connect(tcp)
	c.h1.evictRecent(t)
	equal(t, "aliases", w.client.aliases(), 1)
	v.works()
	v.close()
	equal(t, "entries left", len(c.h1.entries(t, "flows")), 0)
}

// The port is left one free source port, so that a second flow has the tag of a first.
func TestAnotherFlowsWordMisleadsNoPacket(t *testing.T) {
	c := newCloud(t, wiring{})
	a, x := c.port(c.h1, c.blue, 10).lease(20), c.outside
	connect := func(port uint16) conversation { return a.connect(opening(tcp, a.at(v4, port), x.at(v4, 80))) }
	for port := range uint16(model.SNATBlockSize - 1) {
		connect(4000 + port)
	}
	first := connect(5000)
	words := c.h1.shortAliases(t)
	first.close()
	for offset, word := range words {
		_, err := c.h1.array(t, "short_aliases").WriteAt(binary.NativeEndian.AppendUint64(nil, word), offset)
		must(t, err)
	}

	second := connect(5001)
	equal(t, "the source on the wire", second.seen.from, first.seen.from)
	// The word now leads to a live flow, which has another port on the wire.
	a.lease(20, 21)
	third := connect(5000)
	c.h1.evictRecent(t)
	equal(t, "aliases", a.aliases(), 1)
	second.works()
	third.works()
	second.close()
	third.close()
	equal(t, "the words", c.h1.shortAliases(t), words)
}
