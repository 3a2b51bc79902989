package agent

import "context"

// waiter is a caller that waits until a condition, which the loop tests, holds.
type waiter struct {
	holds func() bool
	done  chan struct{}
}

// Resync returns once a full sync that began after the call is in the tables and the switch.
func (a *Agent) Resync(ctx context.Context) error {
	ticket := a.fetcher.RequestSync()
	return a.await(ctx, func() bool { return a.syncedTicket >= ticket && a.covered.Resync >= ticket && a.flushed() })
}

// CatchUp returns once all that the server had committed before the call is in the tables and
// the switch. It reads only the change log, and so repairs nothing.
func (a *Agent) CatchUp(ctx context.Context) error {
	ticket := a.fetcher.ReadLog()
	// A new serial has the switch looked at again, for the devices that were plugged before the call.
	a.post(func() { a.desired.Serial++ })
	return a.await(ctx, func() bool {
		fetched := a.covered.Log >= ticket && a.covered.Plugged == a.pluggedTicket
		return fetched && !a.lastSync.IsZero() && a.flushed() && a.observed.Serial == a.sent.Serial
	})
}

// flushed reports whether all that the replica holds has been planned.
func (a *Agent) flushed() bool { return !a.replica.Changed() && !a.engine.Dirty() && !a.routes.Busy() }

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
