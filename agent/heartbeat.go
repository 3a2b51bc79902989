package agent

import (
	"context"
	"sync/atomic"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// heartbeat reports one manager's state. It shares nothing but atomics with the loop,
// so neither a slow fetch nor a long flush can make the host look dead.
type heartbeat struct {
	state    atomic.Pointer[model.AgentState]
	disabled atomic.Bool
	wake     signal
	// registered is closed once a report has been answered.
	registered chan struct{}
	problem    atomic.Pointer[string]
}

func newHeartbeat() *heartbeat { return &heartbeat{wake: newSignal(), registered: make(chan struct{})} }

func (a *Agent) beat(ctx context.Context, h *heartbeat) {
	first, retry := true, firstRetry
	failures := trouble{log: a.log, message: "cannot report to the server"}
	for ctx.Err() == nil {
		state := *h.state.Load()
		state.AvailabilityZone, state.StartFlag, state.ResourceVersions = a.config.AvailabilityZone, first, rpc.CatalogOf(ctx).Names()
		// A lost reply must not hold up the next report.
		attempt, cancel := context.WithTimeout(ctx, max(a.config.ReportInterval, lastRetry))
		reply, err := rpc.ReportState.Do(attempt, a.link, state)
		cancel()
		h.problem.Store(new(errorText(err)))
		wait := a.config.ReportInterval
		if err != nil {
			wait, retry = min(wait, retry), min(2*retry, lastRetry)
			// Once registered, the fetcher speaks of an absent server. The first failure is usually the bus still connecting.
			if first && retry == lastRetry && ctx.Err() == nil {
				failures.note(err)
			}
		} else {
			a.answered(h, reply, first)
			first, retry = false, firstRetry
		}
		select {
		case <-ctx.Done():
		case <-h.wake:
		case <-time.After(wait):
		}
	}
}

func (a *Agent) answered(h *heartbeat, reply rpc.StateReply, first bool) {
	changed := h.disabled.Swap(!reply.AdminStateUp) == reply.AdminStateUp
	if first {
		close(h.registered)
	} else if changed || reply.Status != model.AgentAlive {
		a.fetcher.RequestSync()
	}
	if changed {
		a.wake.raise()
	}
}

func (a *Agent) beatNow() {
	for _, m := range a.managers {
		m.heartbeat.wake.raise()
	}
}
