package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"neutrino/loader"
)

// Contents is every entry of every table, each as a line of text, in order.
type Contents []string

// Diff returns nil if the contents are equal, and otherwise some of the entries that differ.
func (c Contents) Diff(want Contents) error {
	const mostLines, longestLine = 10, 400
	var lines []string
	for sign, sides := range map[string][2]Contents{"surplus": {c, want}, "missing": {want, c}} {
		for _, entry := range sides[0] {
			if _, shared := slices.BinarySearch(sides[1], entry); !shared {
				lines = append(lines, fmt.Sprintf("%s %.*s", sign, longestLine, entry))
			}
		}
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return fmt.Errorf("%d entries differ:\n%s", len(lines), strings.Join(lines[:min(len(lines), mostLines)], "\n"))
}

// tables are a host's maps, which outlive its agents.
type tables struct {
	// direct are the maps themselves, and watched the agent's way to them.
	direct, watched loader.Tables
	dice            *dice
	writes          atomic.Int64
	gate            atomic.Pointer[func()]
	readers         map[string]func() Contents
}

func newTables(dice *dice) *tables {
	t := &tables{direct: loader.MemoryTables(), dice: dice, readers: map[string]func() Contents{}}
	t.watched = t.direct
	watch(t, &t.watched.Settings)
	watch(t, &t.watched.Hosts)
	watch(t, &t.watched.Peers)
	watch(t, &t.watched.Segments)
	watch(t, &t.watched.Legs)
	watch(t, &t.watched.Networks)
	watch(t, &t.watched.LocalVLANs)
	watch(t, &t.watched.FloodLists)
	watch(t, &t.watched.Ports)
	watch(t, &t.watched.Endpoints)
	watch(t, &t.watched.Addresses)
	watch(t, &t.watched.Sources)
	watch(t, &t.watched.PrefixSets)
	watch(t, &t.watched.RuleSets)
	watch(t, &t.watched.Matches)
	watch(t, &t.watched.Rules)
	watch(t, &t.watched.Routes)
	watch(t, &t.watched.FloatingIPs)
	watch(t, &t.watched.SNATLeases)
	watch(t, &t.watched.SNATBlocks)
	watch(t, &t.watched.Services)
	watch(t, &t.watched.Schedules)
	watch(t, &t.watched.Members)
	watch(t, &t.watched.PortMembers)
	watch(t, &t.watched.Tallies)
	watch(t, &t.watched.Counters)
	return t
}

// stall makes every write hang until release is called. stalled is closed once one does.
func (t *tables) stall() (stalled <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(reached) })
	t.gate.Store(new(func() {
		announce()
		<-released
	}))
	return reached, sync.OnceFunc(func() { close(released) })
}

func (t *tables) contents() Contents {
	var all Contents
	for read := range maps.Values(t.readers) {
		all = append(all, read()...)
	}
	slices.Sort(all)
	return all
}

// watchedTable counts writes, and fails some.
type watchedTable[K, V comparable] struct {
	loader.Table[K, V]
	of *tables
}

func watch[K, V comparable](of *tables, table *loader.Table[K, V]) {
	direct := *table
	*table = watchedTable[K, V]{direct, of}
	of.readers[direct.Name()] = func() (contents Contents) {
		entries, _ := direct.All() // memory cannot fail
		for key, value := range entries {
			contents = append(contents, fmt.Sprintf("%s %v: %v", direct.Name(), key, value))
		}
		return contents
	}
}

func (t watchedTable[K, V]) Put(key K, value V) error {
	return t.write(func() error { return t.Table.Put(key, value) })
}

func (t watchedTable[K, V]) Delete(key K) error {
	return t.write(func() error { return t.Table.Delete(key) })
}

func (t watchedTable[K, V]) write(do func() error) error {
	if gate := t.of.gate.Load(); gate != nil {
		(*gate)()
	}
	if t.of.dice.roll(func(f Faults) float64 { return f.FailWrite }) {
		return fmt.Errorf("map %s: %w", t.Name(), loader.ErrTableFull)
	}
	t.of.writes.Add(1)
	return do()
}
