package serverlink

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Heartbeat reports one manager's state. It shares nothing but atomics with the loop,
// so neither a slow fetch nor a long flush can make the host look dead.
type Heartbeat struct {
	State atomic.Pointer[model.AgentState]
	// Disabled is the server's last word on the agent's admin_state_up.
	Disabled atomic.Bool
	// Problem says why the last report failed, or is empty.
	Problem atomic.Pointer[string]
	// Wake has the next report sent at once.
	Wake worker.Signal
	// Registered is closed once a report has been answered.
	Registered chan struct{}
}

// NewHeartbeat returns one whose State must be stored before Run.
func NewHeartbeat() *Heartbeat {
	h := &Heartbeat{Wake: worker.NewSignal(), Registered: make(chan struct{})}
	h.Problem.Store(new("no heartbeat has been answered yet"))
	return h
}

// Run reports until ctx ends. It calls resync when the agent has been enabled, disabled or taken for dead.
func (h *Heartbeat) Run(ctx context.Context, link *Link, interval time.Duration, resync func(), log *slog.Logger) {
	first, retry := true, firstRetry
	failures := worker.Trouble{Log: log, Message: "cannot report to the server"}
	for ctx.Err() == nil {
		state := *h.State.Load()
		state.StartFlag, state.ResourceVersions = first, rpc.CatalogOf(ctx).Names()
		// A lost reply must not hold up the next report.
		attempt, cancel := context.WithTimeout(ctx, max(interval, lastRetry))
		reply, err := rpc.ReportState.Do(attempt, link, state)
		cancel()
		readmitted := false
		if err == nil && link.setDuplicate(reply.Duplicate) {
			if readmitted = reply.Duplicate == ""; !readmitted {
				log.Error("the server refuses this machine", "reason", reply.Duplicate)
			}
		}
		if reply.Duplicate != "" {
			err = errors.New(reply.Duplicate)
		}
		h.Problem.Store(new(worker.ErrorText(err)))
		wait := interval
		if err != nil {
			wait, retry = min(wait, retry), min(2*retry, lastRetry)
			// Once registered, the fetcher logs an absent server. The first failure is usually the bus still connecting.
			if first && retry == lastRetry && ctx.Err() == nil && reply.Duplicate == "" {
				failures.Note(err)
			}
		} else {
			changed := h.Disabled.Swap(!reply.AdminStateUp) == reply.AdminStateUp
			if first {
				close(h.Registered)
			} else if changed || readmitted || reply.Status != model.AgentAlive {
				resync()
			}
			first, retry = false, firstRetry
		}
		worker.Sleep(ctx, wait, h.Wake)
	}
}
