// Package manager is the contract between the agent's loop and its three managers.
//
// The loop plans each object that has changed, writes the difference to the tables,
// and tells each manager what became of its objects. Every method of a Manager runs on
// the loop's goroutine, so it may read the replica, and must not block.
package manager

import (
	"time"

	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// TickInterval is how often Manager.Tick is called.
const TickInterval = 100 * time.Millisecond

// Manager is one of the Neutron agents that a host registers as.
//
// Plan is offered every object and fact of every collection when it appears, changes or
// goes. Only State and Close are called before the replica is first complete.
type Manager interface {
	state.Planner
	// State returns the heartbeat. It is asked for about once a second, and the loop
	// fills in the zone, the start flag and the resource versions.
	State() model.AgentState
	// Applied follows a flush in which some of the manager's objects were planned.
	Applied(outcomes []Outcome)
	// Tick is for the manager's timers.
	Tick(now time.Time)
	// Punt offers each of the programs' requests to every manager.
	Punt(punt loader.Punt)
	// AgentUpdated gives the agent's admin_state_up whenever it changes. It starts as true.
	AgentUpdated(adminStateUp bool)
	// Synced follows the Applied of each full sync, in which every object is planned
	// again. The replica is complete, so what it lacks is an orphan.
	Synced()
	// Close stops the manager's goroutines. The tables stay as they are.
	Close()
}

// Outcome is what became of one object's plan.
type Outcome struct {
	Object state.Ref
	// Err is nil if the entries are written. Otherwise the object keeps its old ones,
	// and is tried again, with a new Outcome, about once a second.
	Err error
}

// Base ignores every event. A manager embeds it and overrides what it needs.
type Base struct{}

// Applied implements Manager.
func (Base) Applied([]Outcome) {}

// Tick implements Manager.
func (Base) Tick(time.Time) {}

// Punt implements Manager.
func (Base) Punt(loader.Punt) {}

// AgentUpdated implements Manager.
func (Base) AgentUpdated(bool) {}

// Synced implements Manager.
func (Base) Synced() {}

// Close implements Manager.
func (Base) Close() {}
