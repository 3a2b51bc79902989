// Package loader owns the BPF side of a host: the programs, the typed tables, and
// their pins. Everything is pinned under one bpffs folder, as maps/NAME,
// programs/NAME and links/NAME, so closing a Dataplane stops no traffic.
package loader

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"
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
}

// Dataplane is the loaded programs and their maps. Attach and Detach must not be
// called concurrently; everything else may be.
type Dataplane struct {
	Tables
	dir      string
	lock     *os.File
	maps     map[string]*ebpf.Map
	programs map[string]*ebpf.Program
	// attached is what this process has attached, and so knows to run its programs.
	attached  map[Attachment]Hook
	snatFlows atomic.Value
}

// Open adopts the pinned maps, or creates them, and loads this version's programs over
// them. The programs that are attached keep running until Attach replaces them.
// Only one process at a time can hold a folder open.
func Open(options Options) (_ *Dataplane, err error) {
	d := &Dataplane{dir: options.PinDir, programs: map[string]*ebpf.Program{}, attached: map[Attachment]Hook{}}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	if d.lock, err = lockPinDir(d.dir); err != nil {
		return nil, err
	}
	if d.maps, err = openMaps(d.dir, options.MapSizes); err != nil {
		return nil, err
	}
	d.Tables = newTables(d.maps, d)
	for _, load := range []func() (*ebpf.CollectionSpec, error){loadTc, loadXdp} {
		if err := d.loadPrograms(load); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (d *Dataplane) loadPrograms(load func() (*ebpf.CollectionSpec, error)) error {
	spec, err := load()
	if err != nil {
		return fmt.Errorf("read the embedded programs: %w", err)
	}
	for name, pinned := range d.maps {
		spec.Maps[name].MaxEntries = pinned.MaxEntries()
	}
	if err := tellShortcutLines(spec); err != nil {
		return err
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: d.maps})
	if err != nil {
		return fmt.Errorf("load the BPF programs, which need Linux 6.1 or later and root: %w", err)
	}
	maps.Copy(d.programs, collection.Programs)
	clear(collection.Programs)
	collection.Close()
	for name, program := range d.programs {
		if err := replacePin(program, filepath.Join(d.dir, "programs", name)); err != nil {
			return fmt.Errorf("pin program %s: %w", name, err)
		}
	}
	return nil
}

func replacePin(program *ebpf.Program, path string) error {
	if program.IsPinned() {
		return nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return program.Pin(path)
}

// Program returns a loaded program by its name in bpf/, for test runs. The Dataplane keeps it.
func (d *Dataplane) Program(name string) *ebpf.Program { return d.programs[name] }

// Close releases this process's handles. The pins, and so the traffic, are untouched.
func (d *Dataplane) Close() {
	for _, program := range d.programs {
		_ = program.Close()
	}
	closeMaps(d.maps)
	if d.lock != nil {
		_ = d.lock.Close()
	}
}

// Settle implements Barrier. Programs run inside RCU read sections, and a global
// membarrier waits for a grace period.
func (d *Dataplane) Settle() {
	const membarrierGlobal = 1
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0); errno != 0 {
		// Kernels with nohz_full refuse it. A program runs for microseconds.
		time.Sleep(10 * time.Millisecond)
	}
}

// Rejudge implements Barrier.
func (d *Dataplane) Rejudge() error {
	var generation uint32
	err := d.maps["signals"].Lookup(bpfSignalSIGNAL_GENERATION, &generation)
	if err == nil {
		err = d.maps["signals"].Put(bpfSignalSIGNAL_GENERATION, generation+1)
	}
	if err != nil {
		return fmt.Errorf("raise the policy generation: %w", err)
	}
	return nil
}

// Now is the programs' clock: seconds since boot.
func Now() uint32 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // cannot fail for a valid clock
	return uint32(now.Sec)
}
