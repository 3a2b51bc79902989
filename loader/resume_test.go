//go:build root && long

package loader

import (
	"errors"
	"os"
	"testing"
)

// A process that dies leaves what it had pinned, and nothing else.
func TestAMigrationMayDieAfterEachStep(t *testing.T) {
	s := newAttachedScene(t)
	size := s.options.MapSizes["flows"]
	for done := 1; ; done++ {
		m, steps := s.prepare(t, size+1)
		for _, next := range steps[:min(done, len(steps))] {
			must(t, next.run())
		}
		if done > len(steps) {
			// In the middle of moving the pins.
			must(t, errors.Join(os.RemoveAll(m.path(swappedFolder, copiedFolder)), os.Rename(m.path(swappedFolder, "maps", "flows"), m.path("maps", "flows"))))
		}
		// The programs go on opening flows.
		opened := func(by generation, owner int) {
			s.flows[uint16(owner)] = FlowEstablished
			must(t, storeFlows(by, 0, ledger{uint16(owner): FlowEstablished}))
		}
		if !exists(m.path(swappedFolder)) {
			opened(m.old, 100+done)
		}
		if !exists(m.path(stagedFolder)) {
			opened(m.next, 200+done)
			size++
		}
		must(t, resume(m.dir, m.log))
		if s.checkSettled(t, size); t.Failed() {
			t.Fatalf("that was after %d steps", done)
		} else if done > len(steps) {
			break
		}
	}
	d := open(t, s.options)
	s.checkSettled(t, s.options.MapSizes["flows"])
	runs(t, fixtureDevice, "back at the first size", d.ids(t, "from_port", "to_port", xdpProgram))
	runs(t, s.peer, "back at the first size", d.ids(t, "from_leg"))
}
