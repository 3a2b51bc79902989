// Package loadertest has tables that need no kernel, for simulations.
package loadertest

import (
	"fmt"
	"maps"
	"sync"

	"neutrino/loader"
)

// Memory holds a host's maps. Its zero value is empty.
type Memory struct {
	// Sizes has the capacities of the maps that can fill up.
	Sizes map[string]int

	mutex sync.Mutex
	// entries are by table, then key.
	entries map[string]map[any]any
}

// BeforeWrite may fail or delay a change to a table.
type BeforeWrite func(table string, key any, deleting bool) error

// Tables returns a way to the maps. before may be nil.
func (m *Memory) Tables(before BeforeWrite) loader.Tables {
	open := func(name string) loader.Table[any, any] { return table{m, name, before} }
	return loader.Tables{Barrier: noPackets{}, Fake: open, FakeSizes: m.Sizes}
}

// Dump returns a line for each entry.
func (m *Memory) Dump() (lines []string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for name, entries := range m.entries {
		for key, value := range entries {
			lines = append(lines, fmt.Sprintf("%s %v: %v", name, key, value))
		}
	}
	return lines
}

type table struct {
	*Memory
	name   string
	before BeforeWrite
}

func (t table) Delete(key any) error { return t.Put(key, nil) }

func (t table) Put(key, value any) error {
	if t.before != nil {
		if err := t.before(t.name, key, value == nil); err != nil {
			return err
		}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.entries == nil {
		t.entries = map[string]map[any]any{}
	}
	if t.entries[t.name] == nil {
		t.entries[t.name] = map[any]any{}
	}
	if size := t.Sizes[t.name]; size > 0 && len(t.entries[t.name]) >= size && value != nil && t.entries[t.name][key] == nil {
		return fmt.Errorf("map %s: %w", t.name, loader.ErrTableFull)
	}
	if t.entries[t.name][key] = value; value == nil {
		delete(t.entries[t.name], key)
	}
	return nil
}

func (t table) All() (map[any]any, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return maps.Clone(t.entries[t.name]), nil
}

// noPackets is the barrier of tables that no program reads.
type noPackets struct{}

func (noPackets) Settle()                   {}
func (noPackets) Revalidate([]uint32) error { return nil }
