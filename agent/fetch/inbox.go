package fetch

import (
	"sync"

	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

// mostCasts bounds what waits for a stalled fetcher. The log makes up for the rest.
const mostCasts = 1 << 16

type requests struct {
	Tickets
	casts             []rpc.Change
	answers           []answer
	refreshing        []refreshing
	plugged           []string
	readLog, restored bool
}

// inbox is where other goroutines leave work for the fetcher.
type inbox struct {
	wake worker.Signal

	mu       sync.Mutex
	waiting  requests
	problem  string
	failures map[rpc.Ref]string
}

func (i *inbox) leave(change func(*requests)) {
	i.mu.Lock()
	change(&i.waiting)
	i.mu.Unlock()
	i.wake.Raise()
}

func (i *inbox) take() requests {
	i.mu.Lock()
	defer i.mu.Unlock()
	taken := i.waiting
	i.waiting = requests{Tickets: taken.Tickets}
	return taken
}

func (i *inbox) latestSync() uint64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.waiting.Resync
}

func (i *inbox) hear(change rpc.Change) {
	i.leave(func(r *requests) {
		if len(r.casts) < mostCasts {
			r.casts = append(r.casts, change)
		}
	})
}

// SetPlugged names the ports whose devices are on this host, and returns a ticket for Update.Plugged.
func (i *inbox) SetPlugged(portIDs []string) (ticket uint64) {
	i.leave(func(r *requests) {
		r.Plugged++
		r.plugged, ticket = portIDs, r.Plugged
	})
	return ticket
}

// RequestSync asks for a full sync that begins after now, and returns a ticket for Sync.Ticket.
func (i *inbox) RequestSync() (ticket uint64) {
	i.leave(func(r *requests) {
		r.Resync++
		ticket = r.Resync
	})
	return ticket
}

// ReadLog has the change log read at once, and returns a ticket for Update.Log.
func (i *inbox) ReadLog() (ticket uint64) {
	i.leave(func(r *requests) {
		r.Log++
		r.readLog, ticket = true, r.Log
	})
	return ticket
}

// Refresh has those of the objects fetched that the host may hold. It calls done, on the fetcher's goroutine,
// once no older version can be delivered any more.
func (i *inbox) Refresh(refs []rpc.Ref, done func()) {
	i.leave(func(r *requests) { r.refreshing = append(r.refreshing, refreshing{refs: refs, done: done}) })
}

// Restored says that the database was restored from a backup, so that the cursor means nothing.
func (i *inbox) Restored() {
	i.leave(func(r *requests) {
		r.Resync++
		r.restored, r.readLog = true, true
	})
}
