package loader

import "github.com/cilium/ebpf"

// Tables are a host's maps, in the kernel or, for simulations, in memory. TableOf opens one.
type Tables struct {
	// Barrier is how a writer keeps in step with the programs.
	Barrier Barrier
	// BeforeWrite, if set, may fail or delay each change to a table in memory.
	BeforeWrite func(table string, key any, deleting bool) error

	kernel map[string]*ebpf.Map
	memory *memory
}

// Barrier orders a writer's changes against the packets in flight.
type Barrier interface {
	// Settle returns once no packet can still hold a value that was replaced before the call.
	Settle()
	// Revalidate has policy evaluated again for every open flow, at its next packet.
	Revalidate() error
}

// TableOf returns the map that is pinned under the name.
func TableOf[K, V comparable](tables Tables, name string) Table[K, V] {
	if tables.memory != nil {
		return memoryTable[K, V]{tables, name}
	}
	loaded := tables.kernel[name]
	var table any = kernelTable[K, V]{name, loaded}
	switch _, presence := table.(kernelTable[K, Present]); {
	case name == "counters":
		table = counterTable{presenceTable[CounterKey]{kernelTable[CounterKey, Present]{name, loaded}, []Counter{{}}}}
	case presence:
		table = presenceTable[K]{kernelTable[K, Present]{name, loaded}, make([]byte, loaded.ValueSize())}
	case loaded.Type() == ebpf.Array:
		table = arrayTable[V]{kernelTable[uint32, V]{name, loaded}}
	}
	return table.(Table[K, V])
}
