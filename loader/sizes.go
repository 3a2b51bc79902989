package loader

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// caches are the maps that the programs fill again by themselves. One that changes starts empty.
var caches = []string{"shortcuts"}

// startsEmpty reports whether a new map of this spec needs nothing from the one that it replaces.
func startsEmpty(name string, spec *ebpf.MapSpec) bool {
	return spec.Type == ebpf.RingBuf || slices.Contains(caches, name)
}

// mapSpecs returns the pinned maps of this version, with the capacities that sizes overrides.
func mapSpecs(sizes map[string]uint32) (map[string]*ebpf.MapSpec, error) {
	collection, err := loadBpf()
	if err != nil {
		return nil, fmt.Errorf("read the embedded tables: %w", err)
	}
	specs := collection.Maps
	delete(specs, ".bss") // holds only the variables that name types for bpf2go
	for name, size := range sizes {
		if !resizable(specs[name]) || size == 0 {
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(specs)), func(name string) bool { return !resizable(specs[name]) })
			return nil, fmt.Errorf("map %q cannot be given %d entries: give a size above 0 to one of %s", name, size, strings.Join(names, ", "))
		}
		specs[name].MaxEntries = size
	}
	sizeShortcuts(specs)
	return specs, nil
}

// CheckMapSizes refuses what Open would refuse of Options.MapSizes, and needs no privileges.
func CheckMapSizes(sizes map[string]uint32) error {
	if len(sizes) == 0 {
		return nil
	}
	_, err := mapSpecs(sizes)
	return err
}

// resizable is false of rings, and of arrays, whose bounds the programs and the server rely on.
func resizable(spec *ebpf.MapSpec) bool {
	return spec != nil && spec.KeySize != 0 && spec.Type != ebpf.Array && spec.Type != ebpf.PerCPUArray
}
