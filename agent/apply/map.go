// Package apply makes the kernel's tables equal to what the managers planned. It writes only
// differences, in an order that is safe for packets arriving midway. It divides a table that is too
// small among the projects, and takes from an object that fails what its plan no longer allows.
package apply

import "neutrino/loader"

// Map declares one of the maps that plans write. Package tables lists them.
type Map[K, V comparable] struct {
	// Name is the pin's.
	Name   string
	Traits Trait
	// Concerns gives the number of the object whose flows an entry's change can affect. Without it, that is all flows.
	Concerns func(K, V) uint32
	// PartOf is for a map whose entries are written as a whole version, and PointsAt for the later map that switches to one.
	PartOf   func(K) Version
	PointsAt func(K, V) Version
	// Fallback gives the value that an object which fails has in place of the wanted one. A map needs it
	// where that value is of no use without entries that may be missing.
	Fallback func(old, wanted V) V
	// Merge gives what is written in place of the wanted value, for a map in which the old one, or zero, can be the better.
	Merge func(old, wanted V) V
	// Restricts picks the entries without which an object's others allow too much.
	Restricts func(K, V) bool
}

// Trait says how a map's changes affect packets in flight and open flows.
type Trait uint8

const (
	// Revokes means that replacing or deleting an entry can forbid an open flow, or outdate what a program has cached.
	Revokes Trait = 1 << iota
	// Redirects means that adding one can too.
	Redirects
	// PointedAt means that packets reach entries through a value in a later map, and may still
	// hold the old value for a moment after it is switched.
	PointedAt
)

// AnyMap is a *Map, whatever its types.
type AnyMap interface {
	track(loader.Tables) reconciler
}

// Entries are all that one object wants: the map[K]V of each *Map[K, V], and what Share and PutFallback add.
type Entries map[any]any

// Put adds an entry.
func (m *Map[K, V]) Put(entries Entries, key K, value V) {
	if entries[m] == nil {
		entries[m] = map[K]V{}
	}
	m.Rows(entries)[key] = value
}

// Rows returns the entries that were Put for this map.
func (m *Map[K, V]) Rows(entries Entries) map[K]V {
	rows, _ := entries[m].(map[K]V)
	return rows
}

// In opens the map itself.
func (m *Map[K, V]) In(tables loader.Tables) loader.Table[K, V] {
	return loader.TableOf[K, V](tables, m.Name)
}

// Find reads one pinned entry as a program would: in a trie, the longest match.
func (m *Map[K, V]) Find(pins *loader.View, key K) (value V, found bool) {
	return loader.Find[V](pins, m.Name, &key)
}
