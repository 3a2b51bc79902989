// Package loader owns the BPF side of a host: the programs, the typed tables, and
// their pins. Everything is pinned under one bpffs folder, as maps/NAME,
// programs/NAME and links/NAME, so closing a Dataplane stops no traffic.
package loader

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Options say where the pins are and how large the maps should be.
type Options struct {
	// PinDir is a folder on a bpffs. It is made if it is missing.
	PinDir string
	// MapSizes overrides the capacity of maps, by name.
	MapSizes map[string]uint32
	// Log hears of migrations and of displaced programs. The default is slog's.
	Log *slog.Logger
}

// Dataplane is the loaded programs and their maps. Attach, Detach and Displaced must not
// be called concurrently; everything else may be.
type Dataplane struct {
	Tables
	dir      string
	lock     *os.File
	maps     map[string]*ebpf.Map
	programs map[string]*ebpf.Program
	// running admits one of the agent's own programs at a time, since they share their working memory.
	running sync.Mutex
	// attached is what this process has attached, and so knows to run its programs.
	attached   map[Attachment]Hook
	programIDs map[string]ebpf.ProgramID
	// spares are loaded only when a link has to move.
	spares       map[string]*ebpf.Program
	filterEvents filterEvents
	log          *slog.Logger
}

// Open adopts the pinned maps, or creates them, and loads this version's programs over
// them. The programs that are attached keep running until Attach replaces them.
//
// Maps of another size or layout are migrated first, and every device in the caller's network
// namespace then has its programs swapped. If that fails, the old ones go on as they were.
// Only one process at a time can hold a folder open.
func Open(options Options) (_ *Dataplane, err error) {
	d := &Dataplane{
		dir: options.PinDir, log: cmp.Or(options.Log, slog.Default()),
		attached: map[Attachment]Hook{}, programIDs: map[string]ebpf.ProgramID{}, spares: map[string]*ebpf.Program{},
	}
	m := &migration{dir: d.dir, log: d.log}
	defer func() {
		m.old.close()
		if d.maps, d.programs = m.next.maps, m.next.programs; err != nil {
			d.Close()
		}
	}()
	specs, err := mapSpecs(options.MapSizes)
	if err != nil {
		return nil, err
	}
	if d.lock, err = lockPinDir(d.dir); err != nil {
		return nil, err
	}
	if err := readyMaps(d.dir, specs, m.log); err != nil {
		return nil, err
	}
	steps, err := m.prepare(specs)
	if err != nil {
		return nil, err
	}
	if err := m.run(steps); err != nil {
		return nil, fmt.Errorf("migrate %s: %w", d.dir, err)
	}
	if err := m.next.dataplane().setSignal(bpfSignalSIGNAL_LAYOUT, LayoutVersion); err != nil {
		return nil, err
	}
	d.Tables = Tables{Barrier: d, kernel: m.next.maps}
	return d, nil
}

// Close releases this process's handles. The pins, and so the traffic, are untouched.
func (d *Dataplane) Close() {
	generation{d.maps, d.programs}.close()
	generation{programs: d.spares}.close()
	d.filterEvents.close()
	if d.lock != nil {
		_ = d.lock.Close()
	}
}

// Settle implements Barrier.
func (d *Dataplane) Settle() { settle() }

// settle waits for the packets in flight. Programs run inside RCU read sections, and a
// global membarrier waits for a grace period.
func settle() {
	const membarrierGlobal = 1
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0); errno != 0 {
		// Kernels with nohz_full refuse it. A program runs for microseconds.
		time.Sleep(10 * time.Millisecond)
	}
}
