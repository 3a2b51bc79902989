package core

import (
	"cmp"
	"reflect"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/store"
)

func sortedSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// firstDuplicate returns an item that a list holds twice.
func firstDuplicate[T comparable](list []T) (duplicate T, found bool) {
	seen := make(map[T]bool, len(list))
	for _, item := range list {
		if seen[item] {
			return item, true
		}
		seen[item] = true
	}
	return duplicate, false
}

// eitherNotBoth returns the items that only one of two lists has.
func eitherNotBoth(a, b []string) []string {
	return slices.DeleteFunc(slices.Concat(a, b), func(item string) bool { return slices.Contains(a, item) && slices.Contains(b, item) })
}

// versions lists those of a hook's two arguments that exist.
func versions[T any](before, after *T) []*T {
	return slices.DeleteFunc([]*T{before, after}, func(object *T) bool { return object == nil })
}

func byAge[T any](a, b *T) int { return cmp.Compare(engine.MetaOf(a).Number, engine.MetaOf(b).Number) }

func oldestFirst[T any](tx *Tx, r *engine.Resource[T], key, value string) ([]*T, error) {
	objects, err := r.Find(tx, key, value)
	slices.SortFunc(objects, byAge)
	return objects, err
}

// hasNew reports whether next has an entry that old lacks.
func hasNew[T any](old, next []T) bool {
	return slices.ContainsFunc(next, func(entry T) bool {
		return !slices.ContainsFunc(old, func(held T) bool { return reflect.DeepEqual(held, entry) })
	})
}

// findCurrent is Find for a key that an earlier release does not know, and so leaves in the index when it rewrites or deletes an object.
func findCurrent[T any](tx *Tx, r *engine.Resource[T], key store.Key) ([]*T, error) {
	ids, err := r.FindIDs(tx, key.Name, key.Value)
	if err != nil {
		return nil, err
	}
	objects, err := r.GetMany(tx, ids)
	return slices.DeleteFunc(objects, func(object *T) bool { return !slices.Contains(r.Keys(object), key) }), err
}
