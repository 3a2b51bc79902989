package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"neutrino/loader"
	"neutrino/loader/loadertest"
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

// hostMaps are a host's maps, which outlive its agents.
type hostMaps struct {
	memory loadertest.Memory
	// direct is the tests' way to the maps, and watched the agent's.
	direct, watched loader.Tables
	dice            *dice
	writes          atomic.Int64
	gate            atomic.Pointer[func()]
}

func newTables(dice *dice) *hostMaps {
	t := &hostMaps{dice: dice, memory: loadertest.Memory{Sizes: map[string]int{}}}
	t.direct, t.watched = t.memory.Tables(nil), t.memory.Tables(t.beforeWrite)
	return t
}

// stall makes every write hang until release is called. stalled is closed once one does.
func (t *hostMaps) stall() (stalled <-chan struct{}, release func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(reached) })
	t.gate.Store(new(func() {
		announce()
		<-released
	}))
	return reached, sync.OnceFunc(func() { close(released) })
}

// contents has only the keys of snat_hosts, which remembers where the replies to a free slice last went.
func (t *hostMaps) contents() Contents {
	lines := t.memory.Dump()
	for i, line := range lines {
		if strings.HasPrefix(line, "snat_hosts ") {
			lines[i], _, _ = strings.Cut(line, ":")
		}
	}
	return slices.Sorted(slices.Values(lines))
}

// beforeWrite counts writes, and fails some.
func (t *hostMaps) beforeWrite(table string, _ any, _ bool) error {
	if gate := t.gate.Load(); gate != nil {
		(*gate)()
	}
	if t.dice.roll(func(f Faults) float64 { return f.FailWrite }) {
		return fmt.Errorf("map %s: %w", table, loader.ErrTableFull)
	}
	t.writes.Add(1)
	return nil
}
