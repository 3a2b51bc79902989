//go:build root

package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newOptions pins on a filesystem that is mounted nowhere, and ends with the test.
func newOptions(t *testing.T) Options {
	filesystem, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	must(t, err)
	defer unix.Close(filesystem)
	must(t, unix.FsconfigCreate(filesystem))
	mount, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = unix.Close(mount) })
	return Options{PinDir: fmt.Sprintf("/proc/self/fd/%d/agent", mount), MapSizes: map[string]uint32{"legs": 2, "recent_flows": 1024}}
}

func open(t *testing.T, options Options) *Dataplane {
	t.Helper()
	d, err := Open(options)
	must(t, err)
	t.Cleanup(d.Close)
	return d
}

func refused(t *testing.T, options Options, words string) {
	t.Helper()
	d, err := Open(options)
	if err == nil {
		d.Close()
	}
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want one that says %q", err, words)
	}
}

func TestPinsOutliveTheProcessAndEveryRefusal(t *testing.T) {
	options := newOptions(t)
	// What a crash while creating the maps leaves.
	must(t, os.MkdirAll(filepath.Join(options.PinDir, "maps-new", "flows"), 0o700))
	first := open(t, options)
	must(t, errors.Join(TableOf[uint32, uint32](first.Tables, "legs").Put(1, 10), TableOf[uint32, uint32](first.Tables, "legs").Put(2, 20)))
	if err := TableOf[uint32, uint32](first.Tables, "legs").Put(3, 30); !errors.Is(err, ErrTableFull) {
		t.Errorf("a third entry in a table of two gave %v", err)
	}
	refused(t, options, "held by another agent")
	first.Close()

	refused(t, Options{PinDir: options.PinDir, MapSizes: map[string]uint32{"legs": 1, "recent_flows": 1024}}, "map legs holds 2 entries, which do not fit in 1")

	signals, err := ebpf.LoadPinnedMap(filepath.Join(options.PinDir, "maps", "signals"), nil)
	must(t, err)
	defer signals.Close()
	must(t, signals.Put(bpfSignalSIGNAL_LAYOUT, uint32(LayoutVersion+1)))
	refused(t, options, fmt.Sprint("have layout ", LayoutVersion+1))
	must(t, signals.Put(bpfSignalSIGNAL_LAYOUT, uint32(LayoutVersion)))

	legs, err := TableOf[uint32, uint32](open(t, options).Tables, "legs").All()
	if err != nil || len(legs) != 2 || legs[2] != 20 {
		t.Errorf("adopted %v, with error %v", legs, err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	refused(t, Options{PinDir: filepath.Join(t.TempDir(), "agent")}, "not on a BPF filesystem")
	options := newOptions(t)
	for name, size := range map[string]uint32{"absent": 1, "hosts": 1, "punts": 4096, "flows": 0} {
		options.MapSizes = map[string]uint32{name: size}
		refused(t, options, fmt.Sprintf("map %q cannot be given", name))
	}
}
