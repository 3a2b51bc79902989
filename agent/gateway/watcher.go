// Package gateway moves public addresses between hosts, with no server. Below it, liveness works out each
// host's HA state, and election picks the active hosts.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/gateway/election"
	"neutrino/agent/gateway/liveness"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	HandOver(frontend loader.AddressKey, previous uint16) error
	Liveness() loader.Liveness
	MarkAddresses(marks []loader.AddressMark) error
}

// Edges is all that a Watcher touches.
type Edges struct {
	Dataplane Dataplane
	Addresses loader.Table[loader.AddressKey, loader.Address]
	Sender    liveness.Sender
	// Connections runs beside the watcher, and keeps this host ready to take a load balancer over.
	Connections connsync.Config
	// Inject sends a frame on a network.
	Inject func(vni uint32, frame []byte) error
	// Moved is told which groups have a new role, and with none that a link has died or come back. It must not block.
	Moved func([]election.Result)
	// HeardServer returns when the server last answered.
	HeardServer func() time.Time
	// ShownOutcast is liveness.Config's.
	ShownOutcast func() time.Time
	Log          *slog.Logger
}

// Watcher feeds the election and acts on it. It has its own goroutine and moves the
// addresses itself, so that a takeover waits for nothing else that the agent does.
type Watcher struct {
	Edges
	election *election.Election
	Exchange *connsync.Exchange
	Surveyor *liveness.Surveyor
	wake     worker.Signal
	started  chan struct{}
	fabric   atomic.Pointer[liveness.Fabric]
	states   atomic.Pointer[election.States]
	findings atomic.Pointer[map[string]string]
	// takeovers counts the groups that this host has taken from another.
	takeovers atomic.Uint64

	// The rest belongs to Run.
	monitor     *liveness.Monitor
	nextReplace time.Time
	lastError   string
}

// NewWatcher changes nothing. Adopt must precede the first plans, and Configure follow them.
func NewWatcher(elections *election.Election, timers liveness.Timers, edges Edges) *Watcher {
	w := &Watcher{Edges: edges, election: elections, wake: worker.NewSignal(), started: make(chan struct{})}
	w.monitor = &liveness.Monitor{Config: liveness.Config{
		Timers: timers, Election: elections, Tables: edges.Dataplane.Liveness(), Sender: edges.Sender, Log: edges.Log,
		HeardServer: edges.HeardServer, ShownOutcast: edges.ShownOutcast,
	}}
	edges.Connections.Fabric, edges.Connections.Frontends, edges.Connections.Log = w.fabric.Load, elections.Frontends, edges.Log
	w.Surveyor = &liveness.Surveyor{Answers: w.monitor.Tables.Answers, Sender: edges.Sender, Fabric: w.fabric.Load}
	w.findings.Store(&map[string]string{})
	w.Exchange = connsync.New(edges.Connections)
	return w
}

// Adopt starts from what the last agent believed, so that a restart moves nothing. Call it late,
// since the agent may wait long for its server, and a peer may take this host's place meanwhile.
func (w *Watcher) Adopt() {
	addresses, err := w.Addresses.All()
	w.note(errors.Join(err, w.monitor.Adopt()))
	announced := map[loader.AddressKey]bool{}
	for key, address := range addresses {
		announced[key] = address.Announce
	}
	w.election.Adopt(w.monitor.States, announced, w.wake.Raise, func(frontend loader.AddressKey, previous uint16) {
		if err := w.Dataplane.HandOver(frontend, previous); err != nil {
			w.Log.Warn("connections that are opening as a load balancer moves here may be reset", "error", err)
		}
	})
}

// Configure says what the deployment looks like. The first call returns once this host
// answers probes. One goroutine makes all the calls.
func (w *Watcher) Configure(fabric liveness.Fabric) {
	if w.fabric.Swap(&fabric) != nil {
		w.wake.Raise()
		return
	}
	w.election.EndAdoption()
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
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { w.Exchange.Run(ctx) })
	for ctx.Err() == nil {
		worker.Sleep(ctx, time.Until(w.round(time.Now())), w.wake)
	}
}

func (w *Watcher) note(err error) {
	before := w.lastError
	if w.lastError = worker.ErrorText(err); err != nil && w.lastError != before {
		w.Log.Error("gateway failover is not working as it should", "error", err)
	}
}

// round probes, holds the elections that are due, and acts on them. It returns when the next is due.
func (w *Watcher) round(now time.Time) time.Time {
	before := w.monitor.States
	news, err := w.monitor.Round(w.fabric.Load(), now)
	var changed *election.States
	if news.Changed {
		changed = new(w.monitor.States)
	}
	moved := w.election.Review(changed, now, news.Replaced)
	if len(moved) > 0 || news.Relinked {
		err = errors.Join(err, w.act(moved))
	}
	if news.Changed {
		w.states.Store(changed)
		err = errors.Join(err, w.monitor.Publish(before))
	}
	if news.Changed || len(moved) > 0 || !now.Before(w.nextReplace) {
		w.nextReplace = now.Add(time.Second)
		w.monitor.Replace()
		w.findings.Store(new(w.monitor.Findings(now)))
	}
	w.note(err)
	return news.Next
}
