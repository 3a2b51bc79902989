package engine

import "neutrino/control/store"

// Registry holds what an API serves. It is filled once, before its first transaction.
type Registry struct {
	Collections []Collection
	Routes      []*Route
	extensions  []Object
	rules       map[Collection]any // a *Rules[T] for each
}

// Rules are what is particular to a resource. Any may be nil.
type Rules[T any] struct {
	// BeforeCreate may refuse a client's request before it is read. parentID is empty unless the collection is nested.
	BeforeCreate func(tx *Tx, parentID string) error
	// Create checks and completes an object that has its id and project but is not yet stored.
	Create func(tx *Tx, object *T, given Input) error
	// Created runs once it is stored, to make what depends on it.
	Created func(tx *Tx, object *T, given Input) error
	// Update checks and completes next, which is old with the request decoded into it.
	Update func(tx *Tx, old, next *T, given Input) error
	// Delete may refuse a client's request, or remove dependants first. Remove skips it.
	Delete func(tx *Tx, object *T) error
	// Expand fills the derived attributes.
	Expand func(tx *Tx, object *T) error
	// Sharing lists the actions that RBAC policies can grant.
	Sharing []Sharing[T]
	// Shared returns the access that the caller has to another project's object, other than by the object's own policies.
	Shared func(tx *Tx, object *T) (Access, error)
	// SharedUnder returns keys that all such objects have between them. Without it, a list reads every object.
	SharedUnder func(tx *Tx) ([]store.Key, error)
	// SharedMayDelete lets whoever sees an object delete it.
	SharedMayDelete bool
	// Locked may refuse a change by the object's own project. An admin is not asked.
	Locked func(tx *Tx, object *T) error
	// AlsoUses counts what a project's quota of this resource covers beside its objects. Hooks Charge each change to that.
	AlsoUses func(tx *Tx, projectID string) (int, error)
	// BeforeList runs before a client lists the collection.
	BeforeList func(tx *Tx) error
	// Filters are those that are not attributes. Each reports whether one value matches.
	Filters map[string]func(tx *Tx, object *T, value string) (bool, error)

	before, after []Hook[T]
}

// Hook is told of a change in the transaction that makes it, and undoes it by returning
// an error. before is nil for a new object, and after for a deleted one.
type Hook[T any] func(tx *Tx, before, after *T) error

// Register adds the resource to a registry. The rules are not a part of the Resource,
// because they refer to other resources, whose rules refer back.
func (r *Resource[T]) Register(registry *Registry, rules Rules[T]) *Rules[T] {
	if registry.rules == nil {
		registry.rules = map[Collection]any{}
	}
	registry.Collections, registry.rules[r] = append(registry.Collections, r), &rules
	return &rules
}

// Before adds hooks that run in order before each Insert, Save and SaveStatus. They may alter the object.
func (rules *Rules[T]) Before(hooks ...Hook[T]) *Rules[T] {
	rules.before = append(rules.before, hooks...)
	return rules
}

// After adds hooks that run in order after each Insert, Save, SaveStatus and Remove.
func (rules *Rules[T]) After(hooks ...Hook[T]) { rules.after = append(rules.after, hooks...) }

func (r *Resource[T]) rules(tx *Tx) *Rules[T] {
	rules, registered := tx.engine.rules[r]
	if !registered {
		panic("the resource " + r.Kind + " is declared but not registered")
	}
	return rules.(*Rules[T])
}
