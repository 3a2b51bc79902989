// Package gateway decides, with no server, which host announces each address on a
// physical network.
//
// Every host judges its own standing, and its programs tell whoever probes them. Every
// host then applies the same rule to the same ordered list, so they agree without a vote.
// The Election is that rule, and the Watcher feeds it and acts on it.
package gateway

import (
	"hash/crc32"
	"reflect"
	"slices"
	"sync"
	"time"

	"neutrino/loader"
)

const (
	// linger is how long a host goes on forwarding for a router that it has given up, while the switches learn.
	linger = 3 * time.Second
	// handoverPatience bounds the wait for a live holder's last member choices.
	handoverPatience = time.Second
	// programmingTime is how long a host's agent must have outlived its election to count as having acted on it.
	programmingTime = 300 * time.Millisecond
)

// Link names a physical network in probes and maps. Zero stands for a host as a whole.
type Link = uint32

// LinkOf returns the link of a physical network.
func LinkOf(physicalNetwork string) Link { return max(1, crc32.ChecksumIEEE([]byte(physicalNetwork))) }

// Seat is what one of several hosts must do: announce some addresses or, if it has
// none, only send for a host that has no link.
type Seat struct {
	// Key names the seat. For a front address, it is that address.
	Key       loader.AddressKey
	Addresses []loader.AddressKey
	MAC       loader.MAC
	Kind      loader.AddressKind
	Link      Link
	VLAN      uint16
	// Home, if set, is the host of a floating IP's port. It gives way only while its link is dead.
	Home uint16
	// Hosts are numbers, in order of preference. Self is this host's.
	Hosts []uint16
	Self  uint16
	// Abstain keeps this host from announcing while it is first on the list.
	Abstain bool
}

// Verdict is who has a seat.
type Verdict struct {
	// Holder is the last one, or else the first of the list, while no host is able.
	Holder uint16
	// Announce is true on the holder, and Forward also for a moment afterwards.
	Announce, Forward bool
}

// peer is a host on a link.
type peer struct {
	host uint16
	link Link
}

// belief is what this host makes of a peer.
type belief struct {
	standing loader.Standing
	// stopped is when the peer's agent went away, or zero while it runs.
	stopped time.Time
}

// outlook is all that elections depend on, beside the seats.
type outlook struct {
	own map[Link]loader.Standing
	// otherLinks is this host's standing on a link that own lacks.
	otherLinks loader.Standing
	// peers lacks those that have not been heard or missed yet, which pass for fit.
	peers map[peer]belief
}

func (o outlook) standing(link Link) loader.Standing {
	if standing, known := o.own[link]; known {
		return standing
	}
	return o.otherLinks
}

func (o outlook) of(s *Seat, host uint16) belief {
	if host == s.Self {
		return belief{standing: o.standing(s.Link)}
	} else if known, ok := o.peers[peer{host, s.Link}]; ok {
		return known
	}
	return belief{standing: loader.StandingFit}
}

// term is a seat with its history.
type term struct {
	Seat
	Verdict
	owner string
	// previous held the seat until since. Both are zero for a first holder.
	previous uint16
	since    time.Time
	// This host waits for the previous holder's choices, or forwards for the next, until these times.
	waitUntil, forwardUntil time.Time
}

// Election holds the seats that concern this host. It is safe for concurrent use. Until
// a Watcher takes it on, every host passes for fit, and so the first of each list wins.
type Election struct {
	mu sync.Mutex
	outlook
	terms map[loader.AddressKey]*term
	owned map[string][]loader.AddressKey
	// timed are the terms that will change with time alone.
	timed map[loader.AddressKey]*term
	// revision rises when the peers to watch may have changed, and repeats when announcements are due again.
	revision, repeats uint64

	// prepare is set by a Watcher, and runs before the first seat is decided.
	prepare func()
	// inherited has what the last agent announced, and is nil once every seat has been decided once.
	inherited map[loader.AddressKey]bool
	// planned is told of a verdict that a plan has changed.
	planned func()
}

// NewElection returns one without seats.
func NewElection() *Election {
	return &Election{
		outlook: outlook{otherLinks: loader.StandingFit},
		terms:   map[loader.AddressKey]*term{}, owned: map[string][]loader.AddressKey{}, timed: map[loader.AddressKey]*term{},
	}
}

func (e *Election) lock() (unlock func()) {
	if e.prepare != nil {
		e.prepare()
	}
	e.mu.Lock()
	return e.mu.Unlock
}

// Decide enters or updates a seat, which must have a host or a home.
func (e *Election) Decide(seat Seat) Verdict {
	defer e.lock()()
	t := e.terms[seat.Key]
	if t == nil {
		t = &term{}
		e.terms[seat.Key] = t
		if len(seat.Addresses) > 0 && e.inherited[seat.Addresses[0]] {
			t.Holder = seat.Self
		}
	}
	if !reflect.DeepEqual(t.Seat, seat) {
		t.Seat = seat
		e.revision++
		if e.decide(t, time.Now()) && e.planned != nil {
			e.planned()
		}
	}
	return t.Verdict
}

// Keep says which seats the named plan has just decided, and forgets its others.
func (e *Election) Keep(owner string, keys []loader.AddressKey) {
	defer e.lock()()
	if len(keys) == 0 && e.owned[owner] == nil {
		return
	}
	for _, key := range keys {
		if t := e.terms[key]; t != nil {
			t.owner = owner
		}
	}
	for _, key := range e.owned[owner] {
		if t := e.terms[key]; t != nil && t.owner == owner && !slices.Contains(keys, key) {
			delete(e.terms, key)
			delete(e.timed, key)
			e.revision++
		}
	}
	if e.owned[owner] = keys; len(keys) == 0 {
		delete(e.owned, owner)
	}
}

// Linked reports whether this host's link to a physical network works.
func (e *Election) Linked(link Link) bool {
	defer e.lock()()
	return e.standing(link) != loader.StandingUnlinked
}

// Announces reports whether this host announces the seat's addresses.
func (e *Election) Announces(key loader.AddressKey) bool {
	defer e.lock()()
	return e.terms[key] != nil && e.terms[key].Announce
}

// Repeats rises whenever another host may have announced this one's addresses.
func (e *Election) Repeats() uint64 {
	defer e.lock()()
	return e.repeats
}

// winner is the host of the best standing, and of those the first. It is zero if none is able.
func (e *Election) winner(t *term) (winner uint16) {
	if t.Home != 0 && e.of(&t.Seat, t.Home).standing != loader.StandingUnlinked {
		return t.Home
	}
	best := loader.StandingListening
	for _, host := range t.Hosts {
		if believed := e.of(&t.Seat, host); believed.standing > best && e.canAct(t, host, believed) {
			winner, best = host, believed.standing
		}
	}
	return winner
}

// canAct reports whether the host would announce if it won. Without its agent, it keeps what it has and gains nothing.
func (e *Election) canAct(t *term, host uint16, believed belief) bool {
	switch {
	case believed.stopped.IsZero():
		return true
	case t.Holder == 0:
		return e.inherited != nil
	default:
		return t.Holder == host && t.since.Add(programmingTime).Before(believed.stopped)
	}
}

// decide reports whether the verdict has changed.
func (e *Election) decide(t *term, now time.Time) bool {
	before, winner, watched := t.Verdict, e.winner(t), e.prepare != nil
	switch {
	case winner == 0 && !slices.Contains(t.Hosts, t.Holder):
		t.Holder, t.since = append(slices.Clone(t.Hosts), t.Home)[0], now
	case winner != 0 && t.Holder == 0:
		t.Holder = winner
	case winner != 0 && winner != t.Holder:
		t.previous, t.Holder, t.since, t.waitUntil = t.Holder, winner, now, time.Time{}
		if watched && winner == t.Self && t.Kind == loader.AddressVIP && e.canShare(t, t.previous) {
			t.waitUntil = now.Add(handoverPatience)
		}
		e.revision++
	}
	waiting := now.Before(t.waitUntil)
	// A disabled host goes last on its lists. If it wins from there, no other is able, and the others expect it to carry on.
	abstains := t.Abstain && len(t.Hosts) > 0 && t.Hosts[0] == t.Self
	t.Announce = winner == t.Self && !abstains && !waiting && len(t.Addresses) > 0
	if watched && before.Announce && !t.Announce {
		t.forwardUntil = now.Add(linger)
	}
	lingering := now.Before(t.forwardUntil)
	t.Forward = t.Announce || lingering
	if e.timed[t.Key] = t; !waiting && !lingering {
		delete(e.timed, t.Key)
	}
	return t.Verdict != before
}

// canShare reports whether the host can be asked for its member choices.
func (e *Election) canShare(t *term, host uint16) bool {
	believed := e.of(&t.Seat, host)
	return believed.standing >= loader.StandingWaiting && believed.stopped.IsZero()
}

// review decides again under a new outlook, or with none what time has changed. It
// returns the terms whose verdicts have changed, or all of them.
func (e *Election) review(next *outlook, now time.Time, all bool) (changed []term) {
	defer e.lock()()
	due := e.timed
	if next != nil {
		for who, believed := range next.peers {
			before, known := e.peers[who]
			if known && who.link != 0 && before.standing != believed.standing && believed.standing != loader.StandingSilent &&
				before.standing != loader.StandingFit && before.standing != loader.StandingWaiting {
				e.repeats++
			}
		}
		e.outlook, due = *next, e.terms
		e.revision++
	}
	for _, t := range due {
		if e.decide(t, now) || all {
			changed = append(changed, *t)
		}
	}
	return changed
}

// release ends the waits for a host's choices that had begun when they were asked for.
func (e *Election) release(from uint16, asked time.Time) {
	defer e.lock()()
	for _, t := range e.timed {
		if t.previous == from && !t.since.After(asked) {
			t.waitUntil = time.Time{}
		}
	}
}
