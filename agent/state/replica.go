// Package state is the agent's replica of the server's objects and of facts about its
// host. It records what each plan read, so that a change makes dirty exactly the
// objects that depend on it. One goroutine owns a Replica; nothing here locks.
package state

import (
	"maps"
	"reflect"
	"slices"

	"neutrino/control/rpc"
)

// Kind is a collection or an index of the replica.
type Kind = rpc.Kind

// Ref names one object, fact or index entry.
type Ref = rpc.Ref

// journal is the refs that have changed since they were last taken.
type journal map[Ref]struct{}

func (j journal) note(ref Ref) { j[ref] = struct{}{} }

// View reads the replica on behalf of one plan, and remembers what was read. A nil
// View reads without remembering.
type View struct{ reads map[Ref]struct{} }

func (v *View) note(ref Ref) {
	if v == nil {
		return
	}
	if v.reads == nil {
		v.reads = map[Ref]struct{}{}
	}
	v.reads[ref] = struct{}{}
}

// Reads returns everything that was asked for through the view, found or not.
func (v *View) Reads() []Ref { return slices.Collect(maps.Keys(v.reads)) }

// collection holds pointers to the objects of one kind, by id.
type collection struct {
	kind    Kind
	changed *journal
	items   map[string]any
	// observers see each change, with nil for an absent side.
	observers []func(old, updated any)
}

func (c *collection) set(id string, value any) {
	old := c.items[id]
	if reflect.DeepEqual(old, value) {
		return
	}
	if c.items[id] = value; value == nil {
		delete(c.items, id)
	}
	c.changed.note(Ref{Kind: c.kind, ID: id})
	for _, observe := range c.observers {
		observe(old, value)
	}
}

// Collection is the objects of one kind. Callers must not modify what it returns.
type Collection[V any] struct{ *collection }

// Of returns the replica's objects of a kind, whose type must be V.
func Of[V any](replica *Replica, kind Kind) Collection[V] {
	if replica.collections[kind] == nil {
		replica.collections[kind] = &collection{kind: kind, changed: &replica.changed, items: map[string]any{}}
	}
	return Collection[V]{replica.collections[kind]}
}

// Get returns the object, or nil.
func (c Collection[V]) Get(view *View, id string) *V {
	view.note(Ref{Kind: c.kind, ID: id})
	object, _ := c.items[id].(*V)
	return object
}

// Set stores the object, or removes it if value is nil. An equal value changes nothing.
func (c Collection[V]) Set(id string, value *V) {
	if value == nil {
		c.set(id, nil)
	} else {
		c.set(id, value)
	}
}

// Replace makes the collection hold exactly these values.
func (c Collection[V]) Replace(values map[string]V) {
	for id := range c.items {
		if _, kept := values[id]; !kept {
			c.Set(id, nil)
		}
	}
	for id, value := range values {
		c.Set(id, &value)
	}
}

// IDs lists the collection, in order. Plans cannot use it, since it records no read: they use an Index.
func (c *collection) IDs() []string { return slices.Sorted(maps.Keys(c.items)) }

// Len is the number of objects.
func (c *collection) Len() int { return len(c.items) }

// Index maps keys to sets of values that are derived from a collection. A key changes
// only when its set does, so a network's second port on a host disturbs no flood list.
type Index struct {
	kind    Kind
	changed *journal
	// counts is how many objects contribute each value.
	counts map[string]map[string]int
}

// newIndex keeps an index of what list emits for each object of the collection.
func newIndex[V any](kind Kind, of Collection[V], list func(object *V, emit emitter)) *Index {
	index := &Index{kind, of.changed, map[string]map[string]int{}}
	of.observers = append(of.observers, func(old, updated any) {
		// Adding first keeps a value that both have from touching zero.
		if updated != nil {
			list(updated.(*V), func(key, value string) { index.adjust(key, value, +1) })
		}
		if old != nil {
			list(old.(*V), func(key, value string) { index.adjust(key, value, -1) })
		}
	})
	return index
}

func (i *Index) adjust(key, value string, by int) {
	set := i.counts[key]
	if set == nil {
		set = map[string]int{}
		i.counts[key] = set
	}
	before := set[value]
	set[value] += by
	if before == 0 || set[value] == 0 {
		i.changed.note(Ref{Kind: i.kind, ID: key})
	}
	if set[value] == 0 {
		delete(set, value)
	}
	if len(set) == 0 {
		delete(i.counts, key)
	}
}

// Get returns the key's values, in order.
func (i *Index) Get(view *View, key string) []string {
	view.note(Ref{Kind: i.kind, ID: key})
	return slices.Sorted(maps.Keys(i.counts[key]))
}

type emitter = func(key, value string)
