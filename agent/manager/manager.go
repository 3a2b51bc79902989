// Package manager is the contract between the agent's loop and its three managers.
//
// The loop plans each object that has changed, writes the difference to the tables,
// and tells each manager what became of its objects. Every method of a Manager runs on
// the loop's goroutine, so it may read the replica, and must not block.
package manager

import (
	"time"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// TickInterval is how often Manager.Tick is called.
const TickInterval = 100 * time.Millisecond

// Manager is one of the Neutron agents that a host registers as.
//
// Only State, Problems and Close are called before the replica is first complete.
type Manager interface {
	plan.Planner
	// State returns the heartbeat. It is asked for about once a second, and the loop
	// fills in the zone, the start flag and the resource versions.
	State() model.AgentState
	// Tick is for the manager's timers.
	Tick(now time.Time)
	// Punt offers each of the programs' requests to every manager.
	Punt(punt loader.Punt)
	// Synced follows the Applied of each full sync, in which every object is planned
	// again. The replica is complete, so what it lacks is an orphan.
	Synced()
	// Problems says what it lacks, beside the objects whose plans fail.
	Problems() map[state.Ref]string
	// Close stops the manager's goroutines. The tables stay as they are.
	Close()
}

// Base ignores every event. A manager embeds it and overrides what it needs.
type Base struct{}

// Removing implements Manager.
func (Base) Removing(state.Ref) {}

// Tick implements Manager.
func (Base) Tick(time.Time) {}

// Punt implements Manager.
func (Base) Punt(loader.Punt) {}

// Synced implements Manager.
func (Base) Synced() {}

// Problems implements Manager.
func (Base) Problems() map[state.Ref]string { return nil }

// Close implements Manager.
func (Base) Close() {}
