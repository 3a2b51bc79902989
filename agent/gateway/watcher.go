package gateway

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/loader"
)

// DefaultHoldDown is how long a host that has come back waits before it takes its addresses back.
const DefaultHoldDown = 10 * time.Second

const (
	// witnesses is how many hosts are probed only to tell a peer's lost underlay from this host's.
	witnesses = 2
	// firstFrames bounds the announcements that go out at a takeover. The managers send the rest, and repeat all.
	firstFrames = 512
	// idleInterval keeps the beat well within the peers' patience.
	idleInterval = 2 * urgentInterval
)

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	Liveness() loader.Liveness
	MarkAddresses(marks []loader.AddressMark) error
	Choices(visit func(loader.Choice)) error
	CopyChoices(choices []loader.Choice) error
}

// Sender is the host's devices, as hostnet.Sender has them.
type Sender interface {
	Send(ifindex int, frame []byte, mark uint32) error
	HasCarrier(ifindex int) bool
}

// Edges is all that a Watcher touches.
type Edges struct {
	Dataplane Dataplane
	Addresses loader.Table[loader.AddressKey, loader.Address]
	Sender    Sender
	// Inject sends a frame on a network.
	Inject func(vni uint32, frame []byte) error
	// Moved is told which seats have a new verdict, and whether a link has died or come back. It must not block.
	Moved func(seats []loader.AddressKey, links bool)
	Log   *slog.Logger
}

// Watcher probes the peers that the seats depend on, and moves the addresses itself, so
// that a takeover waits for nothing else that the agent does.
type Watcher struct {
	Edges
	election *Election
	holdDown time.Duration
	liveness loader.Liveness
	copier   *copier
	wake     chan struct{}
	started  chan struct{}
	latest   atomic.Pointer[Fabric]
	shown    atomic.Pointer[outlook]
	// takeovers counts the seats that this host has taken from another.
	takeovers atomic.Uint64

	// The rest belongs to Run.
	fabric          *Fabric
	underlayCarrier bool
	links           map[Link]*ownLink
	lines           map[peer][]*line
	revision        uint64
	outlook         outlook
	nextReplacing   time.Time
	lastError       string
}

// NewWatcher takes the election on. It changes nothing until Configure is called.
func NewWatcher(election *Election, holdDown time.Duration, edges Edges) *Watcher {
	w := &Watcher{
		Edges: edges, election: election, holdDown: holdDown, liveness: edges.Dataplane.Liveness(),
		wake: make(chan struct{}, 1), started: make(chan struct{}), links: map[Link]*ownLink{}, lines: map[peer][]*line{},
	}
	w.copier = newCopier(w)
	// The agent may wait long for its server, and be replaced meanwhile.
	election.prepare = sync.OnceFunc(func() { w.note(w.adopt()) })
	election.planned = func() {
		w.hurry()
		w.copier.hurry()
	}
	return w
}

func (w *Watcher) hurry() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// adopt starts from what the last agent believed, so that a restart moves nothing.
func (w *Watcher) adopt() error {
	own, ownErr := w.liveness.Own.All()
	peers, peersErr := w.liveness.Peers.All()
	addresses, err := w.Addresses.All()
	w.outlook = outlook{own: map[Link]loader.Standing{}, otherLinks: loader.StandingListening, peers: map[peer]belief{}}
	for link, entry := range own {
		if w.outlook.own[link] = entry.Testimony.Standing; entry.Testimony.Replaced {
			w.outlook.own[link] = loader.StandingImpaired
		}
	}
	for key, entry := range peers {
		believed := belief{standing: entry.Standing}
		if entry.AgentStopped {
			believed.stopped = time.Now()
		}
		w.outlook.peers[peer{key.Host, key.Link}] = believed
	}
	w.election.outlook, w.election.inherited = w.outlook, map[loader.AddressKey]bool{}
	for key, address := range addresses {
		if address.Announce {
			w.election.inherited[key] = true
		}
	}
	return errors.Join(ownErr, peersErr, err)
}

// Configure says what the deployment looks like. The first call must follow the first
// plans, and returns once this host answers probes. One goroutine makes all the calls.
func (w *Watcher) Configure(fabric Fabric) {
	if w.latest.Swap(&fabric) != nil {
		w.hurry()
		return
	}
	unlock := w.election.lock()
	w.election.inherited = nil
	unlock()
	w.round(time.Now())
	close(w.started)
}

// Run works until ctx ends. The host then keeps what it announces.
func (w *Watcher) Run(ctx context.Context) {
	select {
	case <-w.started:
	case <-ctx.Done():
		return
	}
	var copying sync.WaitGroup
	defer copying.Wait()
	copying.Go(func() { w.copier.run(ctx) })
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-timer.C:
		}
		timer.Reset(time.Until(w.round(time.Now())))
	}
}

func (w *Watcher) note(err error) {
	before := w.lastError
	if w.lastError = ""; err != nil {
		if w.lastError = err.Error(); w.lastError != before {
			w.Log.Error("gateway failover is not working as it should", "error", err)
		}
	}
}

// round returns when the next is due.
func (w *Watcher) round(now time.Time) time.Time {
	followErr := w.follow()
	w.underlayCarrier = slices.ContainsFunc(w.fabric.Underlay, func(ifindex uint32) bool { return w.Sender.HasCarrier(int(ifindex)) })
	for _, own := range w.links {
		own.carrier = w.Sender.HasCarrier(int(own.ifindex))
	}
	next, probeErr := w.probe(now)
	replaced, judgeErr := w.judge(now)
	w.note(errors.Join(followErr, probeErr, judgeErr, w.conclude(now, replaced)))
	return next
}

// follow brings the links and the lines up to date.
func (w *Watcher) follow() error {
	if fabric := w.latest.Load(); fabric != w.fabric {
		w.fabric, w.revision = fabric, ^uint64(0)
		before := w.links
		w.links = map[Link]*ownLink{}
		for name, ifindex := range fabric.Uplinks {
			link := LinkOf(name)
			if w.links[link] = before[link]; before[link] == nil {
				w.links[link] = &ownLink{name: name, standing: w.outlook.standing(link), waitUntil: time.Now().Add(w.holdDown)}
				if w.links[link].standing == loader.StandingFit {
					w.links[link].waitUntil = time.Time{}
				}
			}
			w.links[link].ifindex = ifindex
		}
	}
	wanted, revision := w.election.interests(func(link Link) bool { return w.links[link] != nil }, w.revision)
	if wanted == nil {
		return nil
	}
	w.addWitnesses(wanted)
	err := w.setLines(wanted)
	if err == nil {
		w.revision = revision
	}
	return err
}

// addWitnesses adds the hosts whose numbers follow this one's, unless enough are watched closely anyway.
func (w *Watcher) addWitnesses(wanted map[peer]interest) {
	closely := map[uint16]bool{}
	for who, why := range wanted {
		if why.urgent {
			closely[who.host] = true
		}
	}
	numbers := slices.Sorted(maps.Keys(w.fabric.Hosts))
	own, _ := slices.BinarySearch(numbers, w.fabric.Self.Number)
	for _, host := range slices.Concat(numbers[own:], numbers[:own]) {
		if len(closely) > 0 && len(closely) <= witnesses && len(w.links) > 0 && !closely[host] && host != w.fabric.Self.Number {
			closely[host], wanted[peer{host: host}] = true, interest{urgent: true}
		}
	}
}

func (w *Watcher) setLines(wanted map[peer]interest) error {
	entries, err := w.liveness.Answers.All()
	if err != nil {
		return err
	}
	before := w.lines
	w.lines = map[peer][]*line{}
	for who, why := range wanted {
		host, known := w.fabric.Hosts[who.host]
		for _, path := range []loader.ProbePath{loader.PathUnderlay, loader.PathSegment} {
			if !known || path == loader.PathSegment && w.links[who.link] == nil {
				continue
			}
			// The clock keeps the sequence above any whose answer may have been recorded for a replay.
			l := &line{key: loader.PeerKey{Link: who.link, Host: who.host, Path: path}, secret: secretOf(host), sent: uint64(time.Now().UnixNano())}
			if i := slices.IndexFunc(before[who], func(old *line) bool { return old.key == l.key && old.secret == l.secret }); i >= 0 {
				l = before[who][i]
			} else if failure := w.liveness.Answers.Put(l.key, loader.ProbeAnswer{Secret: l.secret, Sequence: l.sent}); failure != nil {
				err = failure
				continue
			} else {
				l.forget()
			}
			l.interest, w.lines[who] = why, append(w.lines[who], l)
			delete(entries, l.key)
		}
	}
	for key := range entries {
		err = errors.Join(err, w.liveness.Answers.Delete(key))
	}
	return err
}

func (w *Watcher) probe(now time.Time) (next time.Time, err error) {
	next = now.Add(idleInterval)
	if len(w.lines) == 0 {
		return next, nil
	}
	answers, err := w.liveness.Answers.All()
	if err != nil {
		return next, err
	}
	for _, lines := range w.lines {
		for _, l := range lines {
			l.read(answers[l.key])
			if !now.Before(l.due) {
				// A round can be held up, and the probe must still get its time.
				l.probe(time.Now(), func(probe loader.Probe) bool { return w.send(l, probe) })
			}
			if l.due.Before(next) {
				next = l.due
			}
		}
	}
	return next, nil
}

// judge decides this host's standings, and has the programs testify to them. It reports
// whether a peer has changed the tables, having found this agent away.
func (w *Watcher) judge(now time.Time) (replaced bool, err error) {
	written, err := w.liveness.Own.All()
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // cannot fail for a valid clock
	beat := uint64(time.Duration(clock.Nano()).Milliseconds())
	for link, own := range w.links {
		if written[link].Testimony.Replaced {
			own.standing, own.recovering, replaced = loader.StandingImpaired, time.Time{}, true
		}
		found, hears := w.gather(link)
		if own.judge(found, now, w.holdDown) {
			for _, lines := range w.lines {
				for _, l := range lines {
					l.forget()
				}
			}
		}
		err = errors.Join(err, w.liveness.Own.Put(link, loader.OwnStanding{Testimony: loader.Testimony{Beat: beat, Hears: hears, Standing: own.standing}}))
	}
	for link := range written {
		if link != 0 && w.links[link] == nil {
			err = errors.Join(err, w.liveness.Own.Delete(link))
		}
	}
	whole := loader.OwnStanding{Secret: secretOf(w.fabric.Self), Testimony: loader.Testimony{Beat: beat, Standing: loader.StandingFit}}
	return replaced, errors.Join(err, w.liveness.Own.Put(0, whole))
}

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
