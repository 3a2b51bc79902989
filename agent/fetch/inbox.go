package fetch

import (
	"log/slog"
	"sync"

	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

// mostCasts bounds what waits for a stalled fetcher. The log makes up for the rest.
const mostCasts = 1 << 16

type requests struct {
	casts                                []rpc.Change
	plugged                              []string
	pluggedTicket, syncTicket, logTicket uint64
	readLog, restored                    bool
}

// inbox is where other goroutines leave work for the fetcher.
type inbox struct {
	wake worker.Signal

	mu      sync.Mutex
	waiting requests
	problem string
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
	i.waiting = requests{pluggedTicket: taken.pluggedTicket, syncTicket: taken.syncTicket, logTicket: taken.logTicket}
	return taken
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
		r.pluggedTicket++
		r.plugged, ticket = portIDs, r.pluggedTicket
	})
	return ticket
}

// RequestSync asks for a full sync that begins after now, and returns a ticket for Sync.Ticket.
func (i *inbox) RequestSync() (ticket uint64) {
	i.leave(func(r *requests) {
		r.syncTicket++
		ticket = r.syncTicket
	})
	return ticket
}

// ReadLog has the change log read at once, and returns a ticket for Update.Log.
func (i *inbox) ReadLog() (ticket uint64) {
	i.leave(func(r *requests) {
		r.logTicket++
		r.readLog, ticket = true, r.logTicket
	})
	return ticket
}

// Restored says that the database was restored from a backup, so that the cursor means nothing.
func (i *inbox) Restored() {
	i.leave(func(r *requests) {
		r.syncTicket++
		r.restored, r.readLog = true, true
	})
}

// Problem says why the latest attempt to follow the server failed, or is empty.
func (i *inbox) Problem() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.problem
}

func (i *inbox) noteProblem(err error, log *slog.Logger) {
	problem := worker.ErrorText(err)
	i.mu.Lock()
	before := i.problem
	i.problem = problem
	i.mu.Unlock()
	if problem == "" && before != "" {
		log.Info("following the server again")
	} else if problem != before {
		log.Warn("cannot follow the server; traffic keeps its last configuration", "error", err)
	}
}
