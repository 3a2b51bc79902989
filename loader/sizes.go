package loader

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// mapSpecs returns the pinned maps of this version, with the capacities that sizes overrides.
func mapSpecs(sizes map[string]uint32) (map[string]*ebpf.MapSpec, error) {
	collection, err := loadBpf()
	if err != nil {
		return nil, fmt.Errorf("read the embedded tables: %w", err)
	}
	specs := collection.Maps
	delete(specs, ".bss") // holds only the variables that name types for bpf2go
	for name, size := range sizes {
		ofFlows := name == "flows" || name == "recent_flows"
		if !ofFlows && !resizable(specs[name]) || size == 0 {
			names := slices.DeleteFunc(slices.Collect(maps.Keys(specs)), func(name string) bool { return !resizable(specs[name]) })
			names = slices.Sorted(slices.Values(append(names, "flows", "recent_flows")))
			return nil, fmt.Errorf("map %q cannot be given %d entries: give a size above 0 to one of %s", name, size, strings.Join(names, ", "))
		}
		if !ofFlows {
			specs[name].MaxEntries = size
		}
	}
	return specs, sizeFlows(specs, sizes)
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
