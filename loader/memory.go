package loader

import (
	"maps"
	"sync"
)

// MemoryTables returns empty tables that need no kernel, for simulations.
func MemoryTables() Tables { return newTables(nil, noPackets{}) }

type memoryTable[K, V comparable] struct {
	name    string
	mu      sync.Mutex
	entries map[K]V
}

// MemoryTable returns one such table.
func MemoryTable[K, V comparable](name string) Table[K, V] {
	return &memoryTable[K, V]{name: name, entries: map[K]V{}}
}

func (t *memoryTable[K, V]) Name() string { return t.name }

func (t *memoryTable[K, V]) Put(key K, value V) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries[key] = value
	return nil
}

func (t *memoryTable[K, V]) Delete(key K) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, key)
	return nil
}

func (t *memoryTable[K, V]) All() (map[K]V, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.entries), nil
}

// noPackets is the barrier of tables that no program reads.
type noPackets struct{}

func (noPackets) Settle()        {}
func (noPackets) Rejudge() error { return nil }
