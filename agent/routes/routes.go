// Package routes keeps the kernel routes that the host's routing daemon announces. They outlive the agent.
package routes

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/state"
	"neutrino/agent/worker"
)

// The metrics of the two ranks. They are unusual numbers, since FRR can tell our routes from others only by them.
const (
	MetricBest   = 2421
	MetricBackup = 2422
)

// Claim is a route that an object's entries call for.
type Claim struct {
	Prefix netip.Prefix
	// Backup is for a floating IP whose port is on another host.
	Backup bool
	// Unearned means that the entries could not all be written. The route then stays if it is there, and is not added.
	Unearned bool
}

// Kernel is the host's tables, as hostnet.RouteTables has them.
type Kernel interface {
	Routes() ([]hostnet.Route, error)
	AddRoute(hostnet.Route) error
	DeleteRoute(hostnet.Route) error
	WatchRoutes(removed func()) (io.Closer, error)
}

// Writer has its own goroutine, since the kernel makes a route wait while any device is being configured.
type Writer struct {
	kernel Kernel
	table  uint32
	wake   worker.Signal
	done   func()
	// unsure means that the kernel's routes must be read again.
	unsure atomic.Bool

	mu      sync.Mutex // guards what follows
	claims  map[state.Ref][]Claim
	settled bool
	// asked counts the changes, and tried is that count as of the last round.
	asked, tried uint64
	written      map[hostnet.Route]bool
	trouble      worker.Trouble
}

// NewWriter returns one that adds its routes to the table, and removes none until Settle. It calls done after each round.
func NewWriter(kernel Kernel, table uint32, trouble worker.Trouble, done func()) *Writer {
	return &Writer{kernel: kernel, table: table, done: done, trouble: trouble, wake: worker.NewSignal(), claims: map[state.Ref][]Claim{}}
}

// Claim replaces those of an object. It never blocks.
func (w *Writer) Claim(object state.Ref, claims []Claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.SortFunc(claims, func(a, b Claim) int { return a.Prefix.Compare(b.Prefix) })
	if slices.Equal(w.claims[object], claims) {
		return
	} else if w.claims[object] = claims; len(claims) == 0 {
		delete(w.claims, object)
	}
	w.asked++
	w.wake.Raise()
}

// Settle says that all the routes which the maps can serve have been claimed, so that an earlier agent's others may go.
func (w *Writer) Settle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.settled {
		w.settled = true
		w.wake.Raise()
	}
}

// Busy reports whether some claim has yet to be tried.
func (w *Writer) Busy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked != w.tried
}

// Status returns the routes that are in the kernel, and what has gone wrong.
func (w *Writer) Status() (routes []hostnet.Route, problem string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Keys(w.written), func(a, b hostnet.Route) int {
		return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Metric, b.Metric))
	}), w.trouble.Last
}

// Run works until ctx ends, and leaves the routes.
func (w *Writer) Run(ctx context.Context) error {
	watch, err := w.kernel.WatchRoutes(func() {
		w.unsure.Store(true)
		w.wake.Raise()
	})
	if err != nil {
		return err
	}
	defer watch.Close()
	var written map[hostnet.Route]bool
	for w.unsure.Store(true); ctx.Err() == nil; {
		began, pause := time.Now(), time.Hour
		wanted := w.wanted()
		if written, err = w.write(wanted, maps.Clone(written)); err != nil {
			w.unsure.Store(true)
			pause = time.Second
		}
		w.mu.Lock()
		w.written, w.tried = written, wanted.asked
		w.trouble.Note(err)
		w.mu.Unlock()
		w.done()
		// Each round walks all the routes, so a stream of changes gets at most half a core.
		worker.Sleep(ctx, time.Since(began), nil)
		worker.Sleep(ctx, pause, w.wake)
	}
	return nil
}

// round is the claims at one moment.
type round struct {
	// earned has each claimed route.
	earned  map[hostnet.Route]bool
	settled bool
	asked   uint64
}

func (w *Writer) wanted() round {
	w.mu.Lock()
	defer w.mu.Unlock()
	earned := map[hostnet.Route]bool{}
	for _, claims := range w.claims {
		for _, claim := range claims {
			route := hostnet.Route{Prefix: claim.Prefix, Table: w.table, Metric: MetricBest}
			if claim.Backup {
				route.Metric = MetricBackup
			}
			earned[route] = earned[route] || !claim.Unearned
		}
	}
	return round{earned, w.settled, w.asked}
}

// write adds before it deletes, so that a change of rank or of table withdraws nothing. It returns the first failure.
func (w *Writer) write(wanted round, written map[hostnet.Route]bool) (_ map[hostnet.Route]bool, failure error) {
	if w.unsure.Swap(false) {
		found, err := w.kernel.Routes()
		if err != nil {
			return written, err
		}
		written = make(map[hostnet.Route]bool, len(found))
		for _, route := range found {
			written[route] = true
		}
	}
	for route, earned := range wanted.earned {
		if !earned || written[route] {
			continue
		} else if err := w.kernel.AddRoute(route); err != nil {
			failure = cmp.Or(failure, err)
		} else {
			written[route] = true
		}
	}
	for route := range written {
		if _, stays := wanted.earned[route]; stays || !wanted.settled {
			continue
		} else if err := w.kernel.DeleteRoute(route); err != nil {
			failure = cmp.Or(failure, err)
		} else {
			delete(written, route)
		}
	}
	return written, failure
}
