package fetch

import (
	"cmp"
	"errors"
	"sync"
	"time"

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

// Problem says why the latest attempt to follow the server failed, or is empty.
func (i *inbox) Problem() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.problem
}

// Failures says why objects, or lists of ports, cannot be fetched from a server that answers. Do not modify the result.
func (i *inbox) Failures() map[rpc.Ref]string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.failures
}

var errNoAnswer = errors.New("the server has not answered yet")

// noteProblems publishes how a round went.
func (f *Fetcher) noteProblems(ofServer error) {
	err, failures, now := ofServer, map[rpc.Ref]string{}, time.Now()
	for i, j := range f.backlog.jobs {
		switch {
		case ofServer != nil:
			j.err, j.failures, j.retryAt = nil, 0, time.Time{}
		case ofHost(i):
			err = cmp.Or(err, j.err)
		case j.stuck(now) && (j.call == nil || len(j.call.jobs) == 1):
			failures[i] = "cannot be fetched, so the host keeps what it had and tries again: " + cmp.Or(j.err, errNoAnswer).Error()
		}
	}
	problem, log := worker.ErrorText(err), f.config.Log
	f.mu.Lock()
	before, failedBefore := f.problem, f.failures
	f.problem, f.failures = problem, failures
	f.mu.Unlock()
	if problem == "" && before != "" {
		log.Info("following the server again")
	} else if problem != before {
		log.Warn("cannot follow the server; traffic keeps its last configuration", "error", err)
	}
	for i, failure := range failures {
		if failedBefore[i] == "" {
			log.Warn("an object is out of date", "kind", i.Kind, "id", i.ID, "error", failure)
		}
	}
}
