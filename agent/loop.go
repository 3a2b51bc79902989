package agent

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/gateway/liveness"
	"neutrino/agent/l2"
	"neutrino/agent/local"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/wiring"
	"neutrino/agent/worker"
	"neutrino/control/model"
)

// progress is what the loop remembers between turns.
type progress struct {
	// desired is what the switch should be, and sent what the reconciler was last told. observed is its latest answer.
	desired, sent wiring.Desired
	observed      wiring.Observed
	// plugged are the ports that the fetcher was last told of. It has fetched them once covered has pluggedTicket.
	pluggedTicket uint64
	covered       fetch.Tickets
	plugged       []string
	// fabricStale means that the gateway watcher has yet to hear of a change.
	fabricStale bool

	// A full sync is fetched, then written to the tables, then confirmed by an observation of confirmSerial.
	fetched, written *fetch.Sync
	confirmSerial    uint64
	lastSync         time.Time
	syncedTicket     uint64
	waiters          []waiter
	// retryOwed means that the last flush failed, and that the pause before the next is over.
	retryOwed bool
	nextRetry time.Time

	flushTrouble, wiringTrouble worker.Trouble
	brokenPaths                 []local.Path
	// rival is the address of the machine that last tried to be this host.
	rival   string
	rivalAt time.Time
}

// post runs work on the loop.
func (a *Agent) post(work func()) {
	a.mu.Lock()
	a.posted = append(a.posted, work)
	a.mu.Unlock()
	a.wake.Raise()
}

// ask runs work on the loop, and waits for what it returns.
func ask[T any](ctx context.Context, a *Agent, work func() T) (answer T, err error) {
	answers := make(chan T, 1)
	a.post(func() { answers <- work() })
	select {
	case answer = <-answers:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return answer, err
}

func (a *Agent) loop(ctx context.Context) {
	ticker := time.NewTicker(manager.TickInterval)
	defer ticker.Stop()
	for {
		// No manager hears of anything until the tables are first written.
		punts := a.punts.Ready
		if a.desired.Stage != wiring.StageAdmit {
			punts = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-a.underlay.Changed():
			a.readUnderlay()
		case <-punts:
			if punt, found := a.punts.Take(); found {
				a.moves.Punt(punt)
				for _, m := range a.managers {
					m.Punt(punt)
				}
			}
		case now := <-ticker.C:
			a.tick(now)
		}
		a.mu.Lock()
		posted := a.posted
		a.posted = nil
		a.mu.Unlock()
		for _, work := range posted {
			work()
		}
		a.turn()
	}
}

func (a *Agent) tick(now time.Time) {
	if a.desired.Stage == wiring.StageAdmit {
		a.moves.Tick()
		for _, m := range a.managers {
			m.Tick(now)
		}
	}
	if now.Before(a.nextRetry) {
		return
	}
	a.nextRetry = now.Add(a.config.RetryInterval)
	a.engine.TouchFailing()
	a.retryOwed = a.flushTrouble.Last != ""
	if a.underlay.Trouble.Last != "" {
		a.readUnderlay()
	}
	a.publishStates()
	a.measure()
}

func (a *Agent) publishStates() {
	for _, m := range a.managers {
		state := m.State()
		state.AvailabilityZone, state.Features, state.Unsynced = a.config.AvailabilityZone, model.Features, a.lastSync.IsZero()
		state.Machine = model.Machine{ID: a.edges.MachineID, TunnelIP: a.config.LocalIP}
		m.heartbeat.State.Store(&state)
	}
}

func (a *Agent) measure() { a.metrics.Measure(a.replica, a.status(), a.snapshotTrouble.Last != "") }

// turn carries whatever has changed into the tables, and then to the switch.
// A starting agent first passes through the stages of wiring.Stage.
func (a *Agent) turn() {
	a.takeChanges()
	switch a.desired.Stage {
	case wiring.StageWatch:
		if (a.fetched != nil || a.restored != nil) && a.observed.Datapath != "" {
			a.desired.Stage = wiring.StageAttach
		}
	case wiring.StageAttach:
		// Everything that the tables should keep must be known before the rest is pruned.
		covered := a.covered.Plugged == a.pluggedTicket || a.restored != nil
		if !a.desiredChanged() && a.observed.Serial == a.sent.Serial && a.observed.VLANsAssigned && covered {
			a.desired.Stage = wiring.StageAdmit
			if a.gateways != nil {
				a.gateways.Adopt()
			}
		}
	}
	if a.desired.Stage == wiring.StageAdmit {
		a.readFlags()
		a.moves.Review(time.Now())
		a.takeChanges()
		a.flush()
		if a.moves.Flushed() {
			a.wake.Raise()
		}
		a.tellGateways()
		if !a.engine.Dirty() && a.fetched == nil && !a.restoreDue {
			a.routes.Settle()
		}
	}
	if a.desiredChanged() {
		a.desired.Serial++
		a.sent = a.desired
		a.reconciler.Want(a.desired)
	}
	if a.written != nil && a.observed.Serial >= a.confirmSerial {
		a.finishSync()
	}
	a.waiters = slices.DeleteFunc(a.waiters, func(w waiter) bool {
		holds := w.holds()
		if holds {
			close(w.done)
		}
		return holds
	})
}

// desiredChanged is cheap while nothing has changed, since DeepEqual does not walk a slice against itself.
func (a *Agent) desiredChanged() bool { return !reflect.DeepEqual(&a.desired, &a.sent) }

// takeChanges marks the plans that the replica's changes outdate, and updates what is desired of the switch.
func (a *Agent) takeChanges() {
	desiredStale := false
	for _, changed := range a.replica.TakeChanges() {
		a.engine.Touch(changed)
		a.moves.Touch(changed)
		a.fabricStale = a.fabricStale || liveness.Concerns(a.replica, changed)
		desiredStale = desiredStale || l2.Concerns(a.replica, changed)
	}
	if desiredStale {
		if desired := l2.Desired(a.replica); !reflect.DeepEqual(desired, a.desired.Switch) {
			a.desired.Switch = desired
		}
	}
}

// flush plans and writes what is outdated, or everything at a full sync.
func (a *Agent) flush() {
	// After a failure to read the tables, a full sync waits for the next retry.
	full := (a.fetched != nil || a.restoreDue) && (a.flushTrouble.Last == "" || a.retryOwed)
	if !full && !a.engine.Dirty() && !a.retryOwed {
		return
	}
	began := time.Now()
	result, err := a.engine.Flush(full)
	a.retryOwed = false
	a.flushTrouble.Note(err)
	a.metrics.Flushed(result, time.Since(began), a.engine.Applier.Sizes())
	if full && a.restoreDue {
		a.restoreDue = errors.Is(err, plan.ErrReload)
	} else if full && !errors.Is(err, plan.ErrReload) {
		for _, m := range a.managers {
			m.Synced()
		}
		a.desired.Recheck++
		a.written, a.fetched, a.confirmSerial = a.fetched, nil, a.desired.Serial+1
		a.publishStates()
	}
	// A manager may have set facts on hearing its outcomes.
	a.wake.Raise()
}

func (a *Agent) finishSync() {
	if a.written.Partial {
		a.written = nil
		return
	}
	a.confirmAgain.Store(true)
	a.releasesChanged.Raise()
	first := a.lastSync.IsZero()
	a.lastSync = time.Now()
	a.metrics.Synced(a.written.Began)
	a.measure()
	a.syncedTicket, a.written = a.written.Ticket, nil
	if first {
		a.log.Info("in sync with the server", "ports", a.replica.Plugs.Len(), "datapath", a.observed.Datapath)
		close(a.ready)
		a.publishStates()
		a.beatNow()
	}
}
