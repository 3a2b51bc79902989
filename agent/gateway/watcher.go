package gateway

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/loader"
)

// idleInterval keeps the beat well within the peers' patience.
const idleInterval = 2 * urgentInterval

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
	// HeardServer returns when the server last answered.
	HeardServer func() time.Time
	Log         *slog.Logger
}

// Watcher probes the peers that the seats depend on, and moves the addresses itself, so
// that a takeover waits for nothing else that the agent does.
type Watcher struct {
	Edges
	election *Election
	timers   Timers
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
func NewWatcher(election *Election, timers Timers, edges Edges) *Watcher {
	w := &Watcher{
		Edges: edges, election: election, timers: timers, liveness: edges.Dataplane.Liveness(),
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
				w.links[link] = &ownLink{name: name, standing: w.outlook.standing(link), waitUntil: time.Now().Add(w.timers.HoldDown)}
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
		found.current = now.Sub(w.HeardServer()) < w.timers.currentFor()
		if own.judge(found, now, w.timers) {
			for _, lines := range w.lines {
				for _, l := range lines {
					l.forget()
				}
			}
		}
		err = errors.Join(err, w.liveness.Own.Put(link, loader.OwnStanding{Testimony: loader.Testimony{Beat: beat, Hears: hears, Standing: own.standing, Current: found.current}}))
	}
	for link := range written {
		if link != 0 && w.links[link] == nil {
			err = errors.Join(err, w.liveness.Own.Delete(link))
		}
	}
	whole := loader.OwnStanding{Secret: secretOf(w.fabric.Self), Testimony: loader.Testimony{Beat: beat, Standing: loader.StandingFit}}
	return replaced, errors.Join(err, w.liveness.Own.Put(0, whole))
}
