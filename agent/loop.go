package agent

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/l2"
	"neutrino/agent/manager"
	"neutrino/agent/state"
)

var errReload = errors.New("read the tables")

// progress is what the loop remembers between turns.
type progress struct {
	// wish is the next one for the wirer, and sent the last.
	wish, sent wish
	found      survey
	// pluggedTicket was given to the fetcher, whose latest update has covered.
	pluggedTicket uint64
	covered       fetch.Tickets
	plugged       []string
	peersStale    bool

	// A full sync is fetched, then written to the tables, then confirmed by a survey of wish confirmSerial.
	fetched, written *fetch.Sync
	confirmSerial    uint64
	lastSync         time.Time
	syncedTicket     uint64
	waiters          []waiter
	retryOwed        bool
	nextChores       time.Time
	nextUnderlay     time.Time
	// Until this time a new peer's answer is awaited, and is not kept waiting by nextUnderlay.
	awaitingPeers time.Time

	flushTrouble, wiringTrouble, underlayTrouble trouble
}

// waiter is a caller that waits until a condition, which the loop tests, holds.
type waiter struct {
	holds func() bool
	done  chan struct{}
}

// post runs work on the loop.
func (a *Agent) post(work func()) {
	a.mu.Lock()
	a.posted = append(a.posted, work)
	a.mu.Unlock()
	a.wake.raise()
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
		punts := a.punts
		if a.wish.stage != stageAdmit {
			punts = nil
		}
		links := a.edges.Links.Changed()
		if now := time.Now(); now.Before(a.nextUnderlay) && now.After(a.awaitingPeers) {
			links = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-links:
			// However busy the host's links are, they get at most a tenth of the loop's time.
			began := time.Now()
			a.readUnderlay()
			a.readNextHops()
			a.nextUnderlay = began.Add(10 * time.Since(began))
		case punt := <-punts:
			for _, m := range a.managers {
				m.Punt(punt)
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
	if a.wish.stage == stageAdmit {
		for _, m := range a.managers {
			m.Tick(now)
		}
	}
	if now.Before(a.nextChores) {
		return
	}
	a.nextChores = now.Add(a.config.RetryInterval)
	a.plans.touchFailing()
	a.retryOwed = a.flushTrouble.last != ""
	if a.underlayTrouble.last != "" {
		a.readUnderlay()
	}
	a.publishStates()
	a.measure()
}

func (a *Agent) publishStates() {
	for _, m := range a.managers {
		m.heartbeat.state.Store(new(m.State()))
	}
}

// turn carries whatever has changed into the tables, and then to the switch.
func (a *Agent) turn() {
	a.takeChanges()
	switch a.wish.stage {
	case stageWatch:
		if (a.fetched != nil || a.restored != nil) && a.found.datapath != "" {
			a.wish.stage = stageAttach
		}
	case stageAttach:
		// Everything that the tables should keep must be known before the rest is pruned.
		covered := a.covered.Plugged == a.pluggedTicket || a.restored != nil
		if !a.wishChanged() && a.found.serial == a.sent.serial && a.found.numbered && covered {
			a.wish.stage = stageAdmit
		}
	}
	if a.wish.stage == stageAdmit {
		a.tellAdminStates()
		a.takeChanges()
		a.flush()
		a.tellGateways()
	}
	if a.wishChanged() {
		a.wish.serial++
		a.sent = a.wish
		a.wirer.wish.Store(new(a.wish))
		a.wirer.wake.raise()
	}
	if a.written != nil && a.found.serial >= a.confirmSerial {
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

// wishChanged is cheap while nothing has changed, since DeepEqual does not walk a slice against itself.
func (a *Agent) wishChanged() bool { return !reflect.DeepEqual(&a.wish, &a.sent) }

func (a *Agent) takeChanges() {
	if a.peersStale {
		a.readNextHops()
	}
	desiredStale := false
	for _, changed := range a.replica.TakeChanges() {
		a.plans.touch(changed)
		desiredStale = desiredStale || l2.Concerns(a.replica, changed)
	}
	if desiredStale {
		if desired := l2.Desired(a.replica); !reflect.DeepEqual(desired, a.wish.desired) {
			a.wish.desired = desired
		}
	}
}

func (a *Agent) tellAdminStates() {
	for _, m := range a.managers {
		if disabled := m.heartbeat.disabled.Load(); disabled != m.disabled {
			m.disabled = disabled
			m.AgentUpdated(!disabled)
		}
	}
}

func (a *Agent) flush() {
	// After a failure to read the tables, a full sync waits for the next retry.
	full := (a.fetched != nil || a.restoreOwed) && (a.flushTrouble.last == "" || a.retryOwed)
	if full {
		for _, object := range a.replica.Objects() {
			a.plans.touch(object)
		}
	} else if len(a.plans.dirty) == 0 && !a.retryOwed {
		return
	}
	began := time.Now()
	result, err := a.plans.flush(full)
	a.retryOwed = false
	a.flushTrouble.note(err)
	a.metrics.flushed(result, time.Since(began), a.plans.applier.Sizes())
	if full && a.restoreOwed {
		a.restoreOwed = errors.Is(err, errReload)
	} else if full && !errors.Is(err, errReload) {
		for _, m := range a.managers {
			m.Synced()
		}
		a.wish.recheck++
		a.written, a.fetched, a.confirmSerial = a.fetched, nil, a.wish.serial+1
		a.publishStates()
	}
	// A manager may have set facts on hearing its outcomes.
	a.wake.raise()
}

func (a *Agent) finishSync() {
	first := a.lastSync.IsZero()
	a.lastSync = time.Now()
	a.metrics.synced(a.written.Began)
	a.measure()
	a.syncedTicket, a.written = a.written.Ticket, nil
	if first {
		a.log.Info("in sync with the server", "ports", a.replica.Plugs.Len(), "datapath", a.found.datapath)
		close(a.ready)
		a.beatNow()
	}
}

// Resync returns once a full sync that began after the call is in the tables and the switch.
func (a *Agent) Resync(ctx context.Context) error {
	ticket := a.fetcher.RequestSync()
	return a.await(ctx, func() bool { return a.syncedTicket >= ticket })
}

// CatchUp returns once all that the server had committed before the call is in the tables and
// the switch. It reads only the change log, and so repairs nothing.
func (a *Agent) CatchUp(ctx context.Context) error {
	ticket := a.fetcher.ReadLog()
	// A new serial has the switch looked at again, for the devices that were plugged before the call.
	a.post(func() { a.wish.serial++ })
	return a.await(ctx, func() bool {
		fetched := a.covered.Log >= ticket && a.covered.Plugged == a.pluggedTicket
		written := !a.lastSync.IsZero() && !a.replica.Changed() && len(a.plans.dirty) == 0
		return fetched && written && a.found.serial == a.sent.serial
	})
}

// await returns once the condition holds at the end of a turn.
func (a *Agent) await(ctx context.Context, condition func() bool) error {
	done := make(chan struct{})
	a.post(func() {
		a.waiters = append(a.waiters, waiter{func() bool { return ctx.Err() != nil || condition() }, done})
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// managerLoop implements manager.Loop.
type managerLoop struct {
	agent *Agent
	of    *managed
}

func (l managerLoop) Post(work func()) { l.agent.post(work) }

func (l managerLoop) Replan(object state.Ref) {
	l.agent.post(func() { l.agent.plans.dirty[task{l.of, object}] = struct{}{} })
}
