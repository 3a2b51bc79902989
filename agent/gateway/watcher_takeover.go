package gateway

import (
	"errors"
	"maps"
	"slices"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/loader"
)

// firstFrames bounds the announcements that go out at a takeover. The managers send the rest, and repeat all.
const firstFrames = 512

// conclude holds the elections that are due, and acts on them.
func (w *Watcher) conclude(now time.Time, replaced bool) (err error) {
	before := w.outlook
	next := outlook{own: map[Link]loader.Standing{}, otherLinks: loader.StandingUnlinked, peers: map[peer]belief{}}
	relinked := before.otherLinks != next.otherLinks
	for link, own := range w.links {
		next.own[link] = own.standing
		relinked = relinked || (own.standing == loader.StandingUnlinked) != (before.standing(link) == loader.StandingUnlinked)
	}
	for who, lines := range w.lines {
		next.peers[who] = believe(lines, before.of(&Seat{Link: who.link}, who.host), next.standing(who.link), now)
	}
	var news *outlook
	if replaced || relinked || !maps.Equal(before.own, next.own) || !maps.Equal(before.peers, next.peers) {
		w.outlook, news, w.nextReplacing = next, &next, time.Time{}
	}
	moved := w.election.review(news, now, replaced)
	if len(moved) > 0 || relinked {
		err = w.act(moved, relinked)
	}
	if news != nil {
		err = errors.Join(err, w.publish(before, next))
	}
	w.replace(now)
	return err
}

// act changes the tables at once. The managers then plan the same, and all that follows from it.
func (w *Watcher) act(moved []term, relinked bool) error {
	var marks []loader.AddressMark
	var keys []loader.AddressKey
	for _, t := range moved {
		keys = append(keys, t.Key)
		for _, address := range t.Addresses {
			marks = append(marks, loader.AddressMark{Address: address, Announce: t.Announce, Forward: t.Forward})
		}
	}
	err := w.Dataplane.MarkAddresses(marks)
	frames := 0
	for _, t := range moved {
		if !t.Announce {
			continue
		} else if t.previous != 0 {
			w.takeovers.Add(1)
		}
		for _, address := range t.Addresses {
			if frames++; frames <= firstFrames {
				_ = w.Inject(address.Vni, Announcement(address.Ip, t.MAC, t.Kind)) // the managers repeat it
			}
		}
	}
	if frames > 0 {
		w.Log.Info("this host now announces more addresses", "addresses", frames)
	}
	w.Moved(keys, relinked)
	w.copier.hurry()
	w.nextReplacing = time.Time{}
	return err
}

// Announcement is the gratuitous ARP or the unsolicited neighbour advertisement for an address.
func Announcement(ip loader.IP, mac loader.MAC, kind loader.AddressKind) []byte {
	if ip.Addr().Is4() {
		return hostnet.GratuitousARP(mac.Bytes, ip.Addr(), 0)
	}
	return hostnet.UnsolicitedNA(mac.Bytes, ip.Addr(), kind == loader.AddressRouter, 0)
}

// replace silences, for this host's addresses, the peers that have no agent to do it.
func (w *Watcher) replace(now time.Time) {
	if now.Before(w.nextReplacing) {
		return
	}
	w.nextReplacing = now.Add(time.Second)
	if !slices.ContainsFunc(slices.Collect(maps.Values(w.outlook.peers)), func(b belief) bool { return !b.stopped.IsZero() }) {
		return
	}
	for who, addresses := range w.election.replacements() {
		for _, l := range w.lines[who] {
			for _, address := range addresses {
				if l.answering() {
					w.send(l, loader.Probe{Kind: loader.ProbeReplace, Sequence: l.testimony.Beat, Address: address})
				}
			}
		}
	}
}
