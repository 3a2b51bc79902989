//go:build root

package loader

import (
	"slices"
	"strings"
	"testing"
)

// With tracing on, the verifier sees code that it otherwise removes, so each kernel must be shown to take it.
func TestKernelDryRunStartsAtEachEntryPoint(t *testing.T) {
	const loopback, vlan, vni, size = 1, 42, 7, 9014
	options := newOptions(t)
	if _, err := OpenView(options.PinDir); err == nil || !strings.Contains(err.Error(), "no maps are pinned") {
		t.Fatalf("with nothing pinned, got %v", err)
	}
	live := open(t, options)
	must(t, TableOf[SegmentKey, Segment](live.Tables, "segments").Put(SegmentKey{Ifindex: loopback, Vlan: vlan}, Segment{Vni: vni}))
	view, err := OpenView(options.PinDir)
	must(t, err)
	defer view.Close()
	if err := TableOf[uint32, uint32](view.Tables, "legs").Put(1, 2); err == nil {
		t.Error("a view can write")
	}
	dryRun, err := view.NewDryRun([]string{"settings", "segments"})
	must(t, err)
	defer dryRun.Close()
	must(t, dryRun.Seed())

	// No table leads anywhere, so the programs can send nothing.
	frame := append([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb6}, make([]byte, size-14)...)
	unknownPort := func(event TraceEvent) bool {
		return event.Kind == TraceDrop && DropReason(event.Outcome) == "unknown_port"
	}
	for entryPoint, wanted := range map[EntryPoint]func(TraceEvent) bool{
		FromPort: unknownPort, ToPort: unknownPort,
		FromUplink: func(event TraceEvent) bool { return event.Kind == TraceFromWire && event.VNI == vni },
	} {
		output, err := dryRun.Run(Arrival{At: entryPoint, Ifindex: loopback, VLAN: vlan, Frame: frame})
		must(t, err)
		if !slices.ContainsFunc(output.Events, wanted) || len(output.Frame) != size {
			t.Errorf("%s leaves %d bytes and the events %+v", entryPoint, len(output.Frame), output.Events)
		}
	}
	if drops, err := live.Drops(); err != nil || drops["unknown_port"] != 0 {
		t.Errorf("the live counts are %v: %v", drops, err)
	}
}
