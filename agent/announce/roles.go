package announce

import (
	"neutrino/agent/manager"
	"neutrino/control/rpc"
)

// Roles tells the server which routers, or load balancers, this host is active for. It
// belongs to the loop's goroutine.
type Roles struct {
	env  manager.Env
	call rpc.Call[rpc.HAStates, rpc.None]
	// known has each that lists this host, and unreported those that the server has yet to accept.
	known, unreported rpc.HAStates
	changed           bool
	repeats           uint64
}

// NewRoles returns one that reports by the call.
func NewRoles(env manager.Env, call rpc.Call[rpc.HAStates, rpc.None]) *Roles {
	return &Roles{env: env, call: call, known: rpc.HAStates{}, unreported: rpc.HAStates{}}
}

// Set notes this host's role once the object's entries are written. It has none unless it is listed.
func (r *Roles) Set(id string, listed, active bool) {
	role := rpc.HAStandby
	if active {
		role = rpc.HAActive
	}
	if !listed {
		delete(r.known, id)
		delete(r.unreported, id)
	} else if r.known[id] != role {
		r.known[id], r.unreported[id], r.changed = role, role, true
	}
}

// Resend has every role reported again, since the server may have heard otherwise meanwhile.
func (r *Roles) Resend() {
	for id, role := range r.known {
		r.unreported[id], r.changed = role, true
	}
}

// Tick reports a batch of what has changed.
func (r *Roles) Tick() {
	if repeats := r.env.Repeats(); repeats != r.repeats {
		r.repeats = repeats
		r.Resend()
	}
	if !r.changed || len(r.unreported) == 0 {
		return
	}
	r.changed = false
	batch := rpc.HAStates{}
	for id, role := range r.unreported {
		if batch[id] = role; len(batch) == rpc.MaxBatch {
			break
		}
	}
	manager.Ask(r.env, "roles", r.call, batch, func(rpc.None) {
		for id, role := range batch {
			if r.unreported[id] == role {
				delete(r.unreported, id)
			}
		}
		r.changed = true
	})
}
