//go:build root

package loader

import (
	"errors"
	"slices"
	"testing"
)

// With tracing on, the verifier sees code that it otherwise removes, so each kernel must be shown to take it.
func TestKernelRehearsalRunsEachEntrance(t *testing.T) {
	const loopback, vlan, vni, size = 1, 42, 7, 9014
	options := newOptions(t)
	if _, err := OpenView(options.PinDir); !errors.Is(err, ErrNoPins) {
		t.Fatalf("with nothing pinned, got %v", err)
	}
	live := open(t, options)
	must(t, live.Segments.Put(SegmentKey{Ifindex: loopback, Vlan: vlan}, Segment{Vni: vni}))
	view, err := OpenView(options.PinDir)
	must(t, err)
	defer view.Close()
	if err := view.Legs.Put(1, 2); err == nil {
		t.Error("a view can write")
	}
	rehearsal, err := view.Rehearse()
	must(t, err)
	defer rehearsal.Close()
	must(t, rehearsal.Seed())

	// No table leads anywhere, so the programs can send nothing.
	frame := append([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb6}, make([]byte, size-14)...)
	unknownPort := func(note Note) bool { return note.Kind == NoteDrop && DropReason(note.Outcome) == "unknown_port" }
	for entrance, wanted := range map[Entrance]func(Note) bool{
		FromPort: unknownPort, ToPort: unknownPort,
		FromUplink: func(note Note) bool { return note.Kind == NoteFromWire && note.VNI == vni },
	} {
		passage, err := rehearsal.Run(Arrival{At: entrance, Ifindex: loopback, VLAN: vlan, Frame: frame})
		must(t, err)
		if !slices.ContainsFunc(passage.Notes, wanted) || len(passage.Frame) != size {
			t.Errorf("%s leaves %d bytes and the notes %+v", entrance, len(passage.Frame), passage.Notes)
		}
	}
	if drops, err := live.Drops(); err != nil || drops["unknown_port"] != 0 {
		t.Errorf("the live counts are %v: %v", drops, err)
	}
}
