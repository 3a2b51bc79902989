// Package fetch keeps a copy of the server's objects that one host can reach.
//
// One goroutine reads the change log and fetches, in sequence. So a slow read never
// overwrites a newer one, and the cursor never passes a scope before it is fetched.
// The copy is handed on only when nothing that it refers to is missing.
package fetch

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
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

// Config is what a Fetcher needs. It calls the functions on its own goroutine.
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
	Log          *slog.Logger
}

// Update is what has changed since the last one. The first holds every object.
type Update struct {
	Objects
	Tickets
	// Sync is set if a full sync ends with this update, as the first one does.
	Sync *Sync
}

// Tickets name the latest SetPlugged and ReadLog that the copy covers.
type Tickets struct{ Plugged, Log uint64 }

// Sync is a finished full sync.
type Sync struct {
	// Ticket is that of the latest RequestSync before it began.
	Ticket uint64
	Began  time.Time
}

// ErrTunnelType means that the deployment's tunnel type is not the one configured.
var ErrTunnelType = errors.New("wrong tunnel type")

const (
	firstRetry, lastRetry = 100 * time.Millisecond, 5 * time.Second
	noCursor              = -1
)

// Fetcher follows the server. Its exported methods may be called from any goroutine.
type Fetcher struct {
	config Config
	inbox

	// The rest belongs to Run.
	cache      cache
	hosts      set[string]
	tunnelType model.TunnelType
	// due must be fetched before the next Update; stale is a full sync's remaining work.
	due, stale    backlog
	listings      map[interest]*listing
	subscriptions map[rpc.Scope]func()
	cursor        int64
	// heard counts the casts ahead of the cursor, which need no second fetch when the log repeats them.
	heard map[rpc.Change]int
	// newestCast has the sequence of the latest of them, by id.
	newestCast        map[string]int64
	nextLog, nextSync time.Time
	// aheadOfLog means that an object which refers to others has changed since the log was read.
	aheadOfLog       bool
	syncing          *Sync
	syncTicket       uint64
	taken, delivered Tickets
}

// New returns a Fetcher that holds nothing.
func New(config Config) *Fetcher {
	return &Fetcher{
		config: config, inbox: inbox{wake: worker.NewSignal()}, cache: newCache(config.Host),
		due: backlog{}, stale: backlog{}, listings: map[interest]*listing{}, subscriptions: map[rpc.Scope]func(){},
		cursor: noCursor, heard: map[rpc.Change]int{}, newestCast: map[string]int64{},
	}
}

// Run follows the server until ctx ends. It fails only with ErrTunnelType.
func (f *Fetcher) Run(ctx context.Context) error {
	defer func() {
		for _, cancel := range f.subscriptions {
			cancel()
		}
	}()
	retry := firstRetry
	for {
		err := f.round(ctx)
		if ctx.Err() != nil {
			return nil
		} else if errors.Is(err, ErrTunnelType) {
			return err
		}
		f.noteProblem(err, f.config.Log)
		wait := min(time.Until(f.nextLog), time.Until(f.nextSync))
		switch {
		case err != nil:
			wait, retry = jitter(retry), min(2*retry, lastRetry)
		case f.syncing != nil:
			wait, retry = 0, firstRetry
		default:
			retry = firstRetry
		}
		worker.Sleep(ctx, wait, f.wake)
	}
}

// jitter keeps a fleet's agents from falling into step.
func jitter(duration time.Duration) time.Duration { return duration*3/4 + rand.N(duration/2+1) }

// round takes in what has been asked, does one step of any full sync and all that is
// due, and delivers the result. After an error the remaining work stays listed.
func (f *Fetcher) round(ctx context.Context) error {
	asked := f.takeRequests()
	if !time.Now().Before(f.nextLog) {
		if err := f.readLog(ctx); err != nil {
			return err
		}
	}
	if f.syncing == nil && (asked > f.syncTicket || !time.Now().Before(f.nextSync)) {
		f.beginSync(asked)
	}
	if err := f.settle(ctx); err != nil {
		return err
	}
	if !f.stale.empty() {
		f.deliver(nil)
		if err := f.step(ctx, f.stale); err != nil {
			return err
		}
		if err := f.settle(ctx); err != nil {
			return err
		}
	}
	if f.syncing == nil || !f.stale.empty() {
		f.deliver(nil)
		return nil
	}
	f.deliver(f.syncing)
	f.syncing, f.nextSync = nil, time.Now().Add(jitter(f.config.SyncInterval))
	if asked > f.syncTicket {
		f.nextSync = time.Time{}
	}
	return nil
}

// takeRequests empties the inbox, and returns the latest ticket for a full sync.
func (f *Fetcher) takeRequests() uint64 {
	taken := f.take()
	if taken.restored {
		f.cursor = noCursor
		clear(f.heard)
		clear(f.newestCast)
	}
	if taken.readLog {
		f.nextLog = time.Time{}
	}
	if taken.pluggedTicket > f.taken.Plugged {
		f.cache.plugged, f.cache.walkDue = taken.plugged, true
	}
	f.taken = Tickets{taken.pluggedTicket, taken.logTicket}
	for _, change := range taken.casts {
		f.takeCast(change)
	}
	return taken.syncTicket
}

func (f *Fetcher) beginSync(ticket uint64) {
	f.syncing, f.syncTicket = &Sync{ticket, time.Now()}, ticket
	clear(f.listings)
	for wanted := range f.cache.wanted {
		f.stale.add(wanted)
	}
}

// settle fetches until the copy lacks nothing that it refers to.
//
// A fetch can return an object that is newer than the casts heard so far, such as a load
// balancer whose VIP's port is still unannounced. The log then names the rest.
func (f *Fetcher) settle(ctx context.Context) error {
	// A server that never rests must not keep the copy from being delivered.
	const mostLogReads = 3
	for logReads := 0; ; {
		err := f.follow()
		switch {
		case err != nil:
		case !f.due.empty():
			err = f.step(ctx, f.due)
		case f.aheadOfLog && logReads < mostLogReads:
			logReads++
			err = f.readLog(ctx)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// follow brings the backlog and the subscriptions in line with what is reachable.
func (f *Fetcher) follow() error {
	if !f.cache.walkDue {
		return nil
	}
	added, dropped := f.cache.walk()
	for _, unwanted := range dropped {
		// A port that is still held for another reason must not lose its notification.
		if unwanted.Kind != rpc.KindPort {
			f.due.remove(unwanted)
		}
		f.stale.remove(unwanted)
		delete(f.listings, unwanted)
	}
	for _, wanted := range added {
		f.due.add(wanted)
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

func (f *Fetcher) deliver(sync *Sync) {
	if len(f.cache.changed) > 0 || sync != nil || f.taken != f.delivered {
		update := Update{Objects{f.cache.changed, f.tunnelType}, f.taken, sync}
		f.cache.changed, f.delivered = map[rpc.Ref]any{}, f.taken
		f.config.Deliver(update)
	}
}
