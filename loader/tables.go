package loader

import (
	"cmp"
	"math"

	"github.com/cilium/ebpf"
)

// Tables are a host's maps, in the kernel or, for simulations, in memory. TableOf opens one.
type Tables struct {
	// Barrier is how a writer keeps in step with the programs.
	Barrier Barrier
	// Fake, if set, opens a table that stands in for the kernel's.
	Fake func(name string) Table[any, any]
	// FakeSizes has the capacities of those fake tables that can fill up.
	FakeSizes map[string]int

	kernel map[string]*ebpf.Map
}

// Barrier orders a writer's changes against the packets in flight.
type Barrier interface {
	// Settle returns once no packet can still hold a value that was replaced before the call.
	Settle()
	// Revalidate has policy evaluated again, at their next packets, for the flows that depend on the
	// objects with these numbers. Zero stands for all flows.
	Revalidate(objects []uint32) error
}

// Room is how many entries a writer may put in the named map.
func (t Tables) Room(name string) int {
	switch loaded := t.kernel[name]; {
	case loaded == nil || loaded.Type() == ebpf.Array: // an array has a place for every key
		return cmp.Or(t.FakeSizes[name], math.MaxInt32)
	case loaded.Type() == ebpf.LPMTrie:
		// In a full trie, Linux 6.1 refuses even to replace a value.
		return int(loaded.MaxEntries()) - 1
	default:
		return int(loaded.MaxEntries())
	}
}

// TableOf returns the map that is pinned under the name.
func TableOf[K, V comparable](tables Tables, name string) Table[K, V] {
	if tables.Fake != nil {
		return fakeTable[K, V]{tables.Fake(name)}
	}
	loaded := tables.kernel[name]
	var table any = kernelTable[K, V]{name, loaded}
	switch _, presence := table.(kernelTable[K, Present]); {
	case name == "counters":
		table = counterTable{presenceTable[CounterKey]{kernelTable[CounterKey, Present]{name, loaded}, []bpfCounter{{}}}}
	case presence:
		table = presenceTable[K]{kernelTable[K, Present]{name, loaded}, make([]byte, loaded.ValueSize())}
	case loaded.Type() == ebpf.Array:
		table = arrayTable[V]{kernelTable[uint32, V]{name, loaded}}
	}
	return table.(Table[K, V])
}

// Read returns one entry of a hash map, or zero.
func Read[V, K comparable](tables Tables, name string, key K) (value V) {
	if tables.Fake != nil {
		all, _ := TableOf[K, V](tables, name).All() // a failure is no different from a missing key
		return all[key]
	}
	tables.Lookup(name, &key, &value)
	return value
}

type fakeTable[K, V comparable] struct{ untyped Table[any, any] }

func (t fakeTable[K, V]) Put(key K, value V) error { return t.untyped.Put(key, value) }
func (t fakeTable[K, V]) Delete(key K) error       { return t.untyped.Delete(key) }

func (t fakeTable[K, V]) All() (map[K]V, error) {
	untyped, err := t.untyped.All()
	entries := map[K]V{}
	for key, value := range untyped {
		entries[key.(K)] = value.(V)
	}
	return entries, err
}

// Lookup reads one entry of a map as a program would: in a trie, the longest match.
func (t Tables) Lookup(name string, key, value any) (found bool) {
	return t.kernel[name].Lookup(key, value) == nil
}
