package loader

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"
)

// generation is a set of maps and the programs that were loaded over them, by this version or another.
type generation struct {
	maps     map[string]*ebpf.Map
	programs map[string]*ebpf.Program
}

// openGeneration opens what is pinned in dir's maps and programs.
func openGeneration(dir string) (g generation, err error) {
	if g.maps, err = openPins(filepath.Join(dir, "maps"), ebpf.LoadPinnedMap); err == nil {
		g.programs, err = openPins(filepath.Join(dir, "programs"), ebpf.LoadPinnedProgram)
	}
	if err != nil {
		g.close()
		return generation{}, err
	}
	return g, nil
}

func openPins[T any](folder string, load func(string, *ebpf.LoadPinOptions) (T, error)) (map[string]T, error) {
	opened := map[string]T{}
	pins, err := os.ReadDir(folder)
	for _, pin := range pins {
		object, err := load(filepath.Join(folder, pin.Name()), nil)
		if err != nil {
			return opened, fmt.Errorf("open the pin %s: %w: remove it if it is not the agent's", filepath.Join(folder, pin.Name()), err)
		}
		opened[pin.Name()] = object
	}
	return opened, err
}

// successor returns this version's programs and maps. It shares each map of g that
// has the size and layout wanted, and names the others, which are empty.
func (g generation) successor(specs map[string]*ebpf.MapSpec) (next generation, created []string, err error) {
	next = generation{map[string]*ebpf.Map{}, map[string]*ebpf.Program{}}
	old := maps.Clone(g.maps)
	if !g.hasFlowTable(specs) {
		maps.DeleteFunc(old, func(name string, _ *ebpf.Map) bool { return slices.Contains(flowMaps, name) })
	}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		if next.maps[name], err = share(old[name], specs[name]); err == nil && next.maps[name] == nil {
			next.maps[name], err = createMap(specs[name])
			created = append(created, name)
		}
		if err != nil {
			return next, nil, fmt.Errorf("map %s: %w", name, err)
		}
	}
	for _, load := range []func() (*ebpf.CollectionSpec, error){tcSpec, xdpSpec} {
		if err := next.loadPrograms(load); err != nil {
			return next, nil, err
		}
	}
	return next, created, nil
}

func (g generation) dataplane() *Dataplane { return &Dataplane{maps: g.maps, programs: g.programs} }

// share returns another handle on the map, or nil if it is not what spec describes.
func share(pinned *ebpf.Map, spec *ebpf.MapSpec) (*ebpf.Map, error) {
	if pinned == nil || errors.Is(spec.Compatible(pinned), ebpf.ErrMapIncompatible) {
		return nil, nil
	}
	// The kernel compares only sizes, and would let two fields trade places.
	found, err := kernelLayout(pinned)
	if err != nil || !found.equal(specLayout(spec)) {
		return nil, err
	}
	return pinned.Clone()
}

func createMap(spec *ebpf.MapSpec) (*ebpf.Map, error) {
	created, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, fmt.Errorf("create it with %d entries, which needs Linux 6.1 or later, root and the memory: %w", spec.MaxEntries, err)
	}
	return created, nil
}

func (g generation) loadPrograms(load func() (*ebpf.CollectionSpec, error)) error {
	spec, err := load()
	if err != nil {
		return err
	}
	for name, pinned := range g.maps {
		spec.Maps[name].MaxEntries = pinned.MaxEntries()
	}
	if err := tellFlowSizes(spec); err != nil {
		return err
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: g.maps})
	if err != nil {
		return fmt.Errorf("load the BPF programs, which need Linux 6.1 or later and root: %w", err)
	}
	maps.Copy(g.programs, collection.Programs)
	clear(collection.Programs)
	collection.Close()
	return nil
}

// pinAll pins the objects in a folder that it makes.
func pinAll[T interface{ Pin(path string) error }](folder string, objects map[string]T) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	for name, object := range objects {
		if err := object.Pin(filepath.Join(folder, name)); err != nil {
			return fmt.Errorf("pin %s: %w", name, err)
		}
	}
	return nil
}

func (g generation) close() {
	for _, program := range g.programs {
		_ = program.Close()
	}
	closeMaps(g.maps)
}

func closeMaps(opened map[string]*ebpf.Map) {
	for _, bpfMap := range opened {
		_ = bpfMap.Close()
	}
}
