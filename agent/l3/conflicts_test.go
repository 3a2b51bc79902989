package l3

import (
	"testing"
	"time"

	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/loader"
)

func TestARestoredFloatingIPIsProbedFirst(t *testing.T) {
	floating := key(outsideVNI, "203.0.113.9")
	var rig *managertest.Rig
	boot := func() {
		rig = newCloud(t, "h1")
		rig.Wiring.Set("h1", &state.Wiring{Restored: true})
		addPort(rig, "h1")
	}
	announcesAfter := func(what string, period time.Duration, want bool) {
		t.Helper()
		rig.Advance(period)
		equal(t, what, managertest.Rows(rig, tables.Addresses)[floating].Announce, want)
	}
	awaitProbe := func() {
		t.Helper()
		for range 1000 {
			if entry, listed := rig.NeighborTable[floating]; listed && !entry.Resolved {
				return
			}
			rig.Advance(100 * time.Millisecond)
		}
		t.Fatal("no probe was sent")
	}

	boot()
	announcesAfter("while the link may carry nothing", 30*time.Second, false)
	rig.NeighborTable[key(outsideVNI, "203.0.113.1")] = loader.Neighbor{Resolved: true, Heard: loader.Now()}
	awaitProbe()
	answer(t, rig, floating, loader.Now(), false)
	announcesAfter("while another answers", takenPause, false)
	announcesAfter("once it has stopped", takenPause, true)
	rig.Advance(scanInterval)
	awaitProbe()
	answer(t, rig, floating, loader.Now(), false)
	announcesAfter("when it is back", time.Second, false)
	rig.Wiring.Set("h1", &state.Wiring{})
	announcesAfter("once the server has confirmed it", 0, true)

	boot()
	announcesAfter("behind a router that never answers", routerPatience+5*time.Second, true)
}
