package state

import "neutrino/agent/apply"

// Planner is the pure half of a manager: from one object to the map entries that it owns.
type Planner interface {
	// Plan returns nil if the planner wants nothing for the object, as when it is gone
	// or of another planner's kind. It reads the replica only through view, and is
	// called again whenever the object, or anything that it read, changes. After an
	// error the object keeps its old entries.
	Plan(replica *Replica, view *View, object Ref) (*apply.Entries, error)
}
