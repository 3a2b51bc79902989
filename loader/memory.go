package loader

import (
	"fmt"
	"sync"
)

// MemoryTables returns empty tables that need no kernel, for simulations.
func MemoryTables() Tables {
	return Tables{Barrier: noPackets{}, memory: &memory{entries: map[string]map[any]any{}}}
}

type memory struct {
	sync.Mutex
	// entries are by table, then key.
	entries map[string]map[any]any
}

// Dump returns a line for each entry of tables that are in memory.
func (t Tables) Dump() (lines []string) {
	t.memory.Lock()
	defer t.memory.Unlock()
	for name, entries := range t.memory.entries {
		for key, value := range entries {
			lines = append(lines, fmt.Sprintf("%s %v: %v", name, key, value))
		}
	}
	return lines
}

type memoryTable[K, V comparable] struct {
	of   Tables
	name string
}

func (t memoryTable[K, V]) Put(key K, value V) error { return t.write(key, value) }
func (t memoryTable[K, V]) Delete(key K) error       { return t.write(key, nil) }

func (t memoryTable[K, V]) write(key K, value any) error {
	if t.of.BeforeWrite != nil {
		if err := t.of.BeforeWrite(t.name, key, value == nil); err != nil {
			return err
		}
	}
	m := t.of.memory
	m.Lock()
	defer m.Unlock()
	if m.entries[t.name] == nil {
		m.entries[t.name] = map[any]any{}
	}
	if m.entries[t.name][key] = value; value == nil {
		delete(m.entries[t.name], key)
	}
	return nil
}

func (t memoryTable[K, V]) All() (map[K]V, error) {
	t.of.memory.Lock()
	defer t.of.memory.Unlock()
	entries := map[K]V{}
	for key, value := range t.of.memory.entries[t.name] {
		entries[key.(K)] = value.(V)
	}
	return entries, nil
}

// noPackets is the barrier of tables that no program reads.
type noPackets struct{}

func (noPackets) Settle()           {}
func (noPackets) Revalidate() error { return nil }
