// Package plan turns the replica into map entries. A plan is a pure function of the replica. The Engine
// notes what each one read, makes it again when any of that changes, and has the applier write it.
package plan

import (
	"cmp"
	"errors"

	"neutrino/agent/apply"
	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
)

// ErrNotFetched is wrapped by the error of a plan that needs an object which the replica
// still lacks. That is no failure to report: the object's arrival repeats the plan.
var ErrNotFetched = errors.New("has not arrived from the server yet")

// Plan is all that one manager wants for one object.
type Plan struct {
	Entries apply.Entries
	// Gateways are the groups whose roles the entries depend on.
	Gateways []election.Group
	// Err keeps the object from getting new entries. Entries must still be as complete as they can be,
	// and allow no more than the object does: it loses the keys that they lack, and takes their policy.
	Err error
}

// Fail keeps the first error that is not nil.
func (p *Plan) Fail(err error) { p.Err = cmp.Or(p.Err, err) }

// Draft is a plan that is being made, with the replica to read through View.
type Draft struct {
	*state.Replica
	View *state.View
	*Plan
}

// NewDraft starts an empty plan.
func NewDraft(replica *state.Replica, view *state.View) Draft {
	return Draft{replica, view, &Plan{Entries: apply.Entries{}}}
}

// Planner is a manager, as the Engine knows it.
type Planner interface {
	// Plan returns nil if it wants nothing for the object, as when that is of another manager's kind.
	// It is offered every object and fact, reads the replica only through view, and changes nothing.
	Plan(replica *state.Replica, view *state.View, object state.Ref) *Plan
	// Removing says that an object which had a plan is gone, while its entries are still in the maps.
	Removing(object state.Ref)
	// Applied follows a flush in which some of the manager's objects were planned, or removed.
	Applied(outcomes []Outcome)
}

// Outcome is what became of one object's plan.
type Outcome struct {
	Object state.Ref
	// Entries are those that are written now, unless Err is set.
	Entries apply.Entries
	// Err means that the object has only a part of its entries, or none. It is tried again, with a new Outcome, about once a second.
	Err error
}
