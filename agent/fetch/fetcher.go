// Package fetch keeps a copy of the server's objects that one host can reach.
//
// One goroutine owns the copy, reads the change log and takes in the answers, so the cursor never
// passes a change that is not in the backlog. The fetches run beside it, with projects taking turns
// (backlog.go). What has arrived is handed on without waiting long for the rest (delivery.go).
package fetch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Bus is a host's end of the bus, as rpc.Client has it.
type Bus interface {
	rpc.Caller
	Subscribe(scope rpc.Scope, heard func(rpc.Change)) (cancel func(), err error)
}

// Config is what a Fetcher needs. It calls the functions on its own goroutines.
type Config struct {
	Host string
	Bus  Bus
	// Endpoint is registered at each full sync.
	Endpoint func() rpc.Endpoint
	// LogInterval is how often the change log is read, and SyncInterval about how often
	// everything is fetched again.
	LogInterval, SyncInterval time.Duration
	Deliver                   func(Update)
	// AgentUpdated is told that an agent of this host was enabled or disabled.
	AgentUpdated func()
	// AddressReleased is told that there may be a release to confirm.
	AddressReleased func()
	// Recall returns the objects from which the maps were written. It is called if the first Update cannot wait for every fetch.
	Recall func() (Objects, error)
	Log    *slog.Logger
}

// Update is what has changed since the last one. The first holds every object.
type Update struct {
	Objects
	Tickets
	// Sync is set if a full sync ends with this update, as the first one does.
	Sync *Sync
}

// Tickets name the latest SetPlugged, ReadLog and RequestSync that the copy covers. An object that
// cannot be fetched holds up the last two.
type Tickets struct{ Plugged, Log, Resync uint64 }

// Sync is a full sync that has fetched all but the objects that are stuck.
type Sync struct {
	// Ticket is that of the latest RequestSync before it began.
	Ticket uint64
	Began  time.Time
	// Partial means that the first sync is still under way, and another Sync will end it. The maps can be written meanwhile.
	Partial bool
}

// ErrTunnelType means that the deployment's tunnel type is not the one configured.
var ErrTunnelType = errors.New("wrong tunnel type")

const (
	firstRetry, lastRetry = 100 * time.Millisecond, 5 * time.Second
	noCursor              = -1
	// pollInterval is how often the deadlines of unfinished work are looked at.
	pollInterval = 50 * time.Millisecond
)

// Fetcher follows the server. Its exported methods may be called from any goroutine.
type Fetcher struct {
	config Config
	inbox

	// The rest belongs to Run.
	cache         cache
	hosts         set[string]
	tunnelType    model.TunnelType
	backlog       backlog
	calls         sync.WaitGroup
	subscriptions map[rpc.Scope]func()
	cursor        int64
	rebinding     rebinding
	// heard counts the casts ahead of the cursor, which need no second fetch when the log repeats them.
	heard map[rpc.Change]int
	// newestCast has the sequence of the latest of them, by id.
	newestCast        map[string]int64
	nextLog, nextSync time.Time
	// aheadOfLog means that an object which refers to others has changed since the log was read.
	aheadOfLog bool
	// pause is the next wait for a server that is away or overloaded.
	pause time.Duration

	syncing          *Sync
	syncBegan        tick
	asked, delivered Tickets
	// begun has the tickets whose work is in the backlog. checkpoints has the oldest and the newest that are not covered yet.
	begun       checkpoint
	checkpoints []checkpoint
	refreshing  []refreshing
	// started is set by the first Update.
	started, cannotRecall bool
	gatheringSince        time.Time
}

// New returns a Fetcher that holds nothing.
func New(config Config) *Fetcher {
	return &Fetcher{
		config: config, inbox: inbox{wake: worker.NewSignal()}, cache: newCache(config.Host), pause: firstRetry,
		backlog:       backlog{jobs: map[interest]*job{}, running: set[*call]{}, lanes: map[string]lane{}},
		subscriptions: map[rpc.Scope]func(){}, cursor: noCursor, heard: map[rpc.Change]int{}, newestCast: map[string]int64{},
	}
}

// Run follows the server until ctx ends. It fails only with ErrTunnelType.
func (f *Fetcher) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		f.calls.Wait()
		for _, cancel := range f.subscriptions {
			cancel()
		}
	}()
	for {
		err := f.round(ctx)
		if ctx.Err() != nil {
			return nil
		} else if errors.Is(err, ErrTunnelType) {
			return err
		}
		f.noteProblems(err)
		wait := time.Until(f.nextLog)
		switch {
		case err != nil:
			// Nothing more is fetched until the server has answered a read of the log.
			wait, f.pause, f.nextLog = jitter(f.pause), min(2*f.pause, lastRetry), time.Time{}
		case len(f.backlog.jobs) > 0:
			wait = min(wait, pollInterval)
		case f.asked.Resync > f.begun.sync:
			wait = 0
		default:
			wait, f.pause = min(wait, time.Until(f.nextSync)), firstRetry
		}
		worker.Sleep(ctx, wait, f.wake)
	}
}

// jitter keeps a fleet's agents from falling into step.
func jitter(duration time.Duration) time.Duration { return duration*3/4 + rand.N(duration/2+1) }

// round takes in what has been asked and answered, begins the calls that there is room for, and
// delivers what is ready. Its error is about the server as a whole.
func (f *Fetcher) round(ctx context.Context) error {
	taken := f.take()
	f.takeRequests(taken)
	if err := f.takeAnswers(taken.answers); err != nil {
		return err
	}
	// A fetch can return an object that is newer than the casts heard so far, such as a load
	// balancer whose VIP's port is still unannounced. The log then names the rest.
	if now := time.Now(); !now.Before(f.nextLog) || f.aheadOfLog && !f.busy(now) {
		if err := f.readLog(ctx); err != nil {
			return err
		}
	}
	now := time.Now()
	if err := f.rebind(ctx, now); err != nil {
		return err
	}
	if f.syncing == nil && (f.asked.Resync > f.begun.sync || !now.Before(f.nextSync)) {
		f.beginSync(now)
	}
	if err := f.follow(f.backlog.clock); err != nil {
		return err
	}
	// The log may have asked for a full sync in place of the changes.
	if f.begun.log != f.asked.Log && f.begun.sync == f.latestSync() {
		f.begun.log = f.asked.Log
		f.addCheckpoint()
	}
	for c := f.backlog.next(now); c != nil; c = f.backlog.next(now) {
		fetch := f.prepare(c)
		f.calls.Go(func() {
			keep, err := fetch(ctx)
			f.leave(func(r *requests) { r.answers = append(r.answers, answer{c, keep, err}) })
		})
	}
	f.deliver(now)
	return nil
}

func (f *Fetcher) takeRequests(taken requests) {
	now := f.backlog.tick()
	if taken.restored {
		f.cursor = noCursor
		clear(f.heard)
		clear(f.newestCast)
		f.beginRebinding()
	}
	if taken.readLog {
		f.nextLog = time.Time{}
	}
	if taken.Plugged > f.asked.Plugged {
		f.cache.plugged, f.cache.walkDue = taken.plugged, true
	}
	f.asked = taken.Tickets
	for _, change := range taken.casts {
		f.takeCast(change)
	}
	for _, request := range taken.refreshing {
		for _, ref := range request.refs {
			f.refresh(ref)
		}
		request.at = now
		f.refreshing = append(f.refreshing, request)
	}
}

func (f *Fetcher) takeAnswers(answers []answer) (problem error) {
	since := f.backlog.clock
	for _, a := range answers {
		jobs := f.backlog.end(a.call)
		if a.err == nil && len(jobs) > 0 {
			f.pause, a.err = firstRetry, a.keep(jobs)
		}
		if errors.Is(a.err, ErrTunnelType) {
			return a.err
		} else if errors.Is(a.err, rpc.ErrBusy) || errors.Is(a.err, rpc.ErrNoServer) || errors.Is(a.err, rpc.ErrNoDatabase) {
			problem = a.err
			continue
		}
		for _, j := range jobs {
			if a.err == nil {
				since = min(since, j.since)
				f.backlog.succeed(j)
				continue
			}
			if j.failures == 0 {
				f.nextLog = time.Time{} // the log tells whether it is the server that fails
			}
			f.backlog.fail(j, a.call, a.err, time.Now())
		}
	}
	return cmp.Or(f.follow(since), problem)
}

func (f *Fetcher) beginSync(now time.Time) {
	f.syncing, f.syncBegan, f.begun.sync = &Sync{Ticket: f.asked.Resync, Began: now}, f.backlog.clock, f.asked.Resync
	for wanted := range f.cache.wanted {
		if f.started {
			f.backlog.add(wanted, f.cache.projectOf(wanted), f.syncBegan, true)
		}
	}
	f.addCheckpoint()
}

func (f *Fetcher) addCheckpoint() {
	f.begun.at = f.backlog.clock
	f.checkpoints = append(f.checkpoints[:min(len(f.checkpoints), 1)], f.begun)
}

// mark has an interest fetched, for a reason that dates from since.
func (f *Fetcher) mark(i interest, since tick) *job {
	return f.backlog.add(i, f.cache.projectOf(i), since, false)
}

// follow brings the backlog and the subscriptions in line with what is reachable.
func (f *Fetcher) follow(since tick) error {
	if !f.cache.walkDue {
		return nil
	}
	added, dropped := f.cache.walk()
	for _, unwanted := range dropped {
		// A port that is still held for another reason must not lose its notification.
		if unwanted.Kind != rpc.KindPort {
			delete(f.backlog.jobs, unwanted)
		}
	}
	for _, wanted := range added {
		f.mark(wanted, since).awaited = true
	}
	err := f.resubscribe()
	f.cache.walkDue = err != nil
	return err
}

func (f *Fetcher) resubscribe() error {
	scopes := map[rpc.Scope]bool{}
	for wanted := range f.cache.wanted {
		scopes[scopeOf(wanted, f.config.Host)] = true
	}
	for scope, cancel := range f.subscriptions {
		if !scopes[scope] {
			cancel()
			delete(f.subscriptions, scope)
		}
	}
	for scope := range scopes {
		if f.subscriptions[scope] == nil {
			cancel, err := f.config.Bus.Subscribe(scope, f.hear)
			if err != nil {
				return err
			}
			f.subscriptions[scope] = cancel
		}
	}
	return nil
}
