package loader

import (
	"cmp"
	"fmt"

	"github.com/cilium/ebpf"
)

// The default sizes of the two parts of the table of flows.
const (
	defaultFlows       = 262144
	defaultRecentFlows = 32768
)

// waysPerFlow leaves a third of the index free when every flow is kept, and so has two pinned ways.
const waysPerFlow = 3

// flowMaps are made anew together. Each generation counts its own flows in tallies.
var flowMaps = []string{"flows", "flow_index", "flow_notes", "flow_ring", "tallies"}

// sizeFlows makes one table of the settings flows and recent_flows.
func sizeFlows(specs map[string]*ebpf.MapSpec, sizes map[string]uint32) error {
	const ways, bucketsPerPage = uint32(len(bpfBucket{}.Ways)), 32
	kept := cmp.Or(sizes["flows"], defaultFlows)
	entries := uint64(kept) + uint64(cmp.Or(sizes["recent_flows"], defaultRecentFlows))
	if most := uint64(1<<serialShift - flowsPerBlock); entries > most {
		return fmt.Errorf("maps flows and recent_flows cannot have %d entries together: give them at most %d", entries, most)
	}
	blocks := (uint32(entries)-1)/uint32(flowsPerBlock) + 1
	specs["flows"].MaxEntries, specs["flow_notes"].MaxEntries = blocks, blocks
	specs["flow_index"].MaxEntries = (blocks*uint32(flowsPerBlock)*waysPerFlow/ways + bucketsPerPage - 1) / bucketsPerPage * bucketsPerPage
	specs["flow_ring"].Contents = []ebpf.MapKV{{Key: uint32(0), Value: bpfFlowRing{Capacity: kept}}}
	return nil
}

// hasFlowTable reports whether the generation's table of flows is the one that specs describe.
func (g generation) hasFlowTable(specs map[string]*ebpf.MapSpec) bool {
	for _, name := range flowMaps {
		shared, _ := share(g.maps[name], specs[name]) // successor meets any error again
		if shared == nil {
			return false
		}
		_ = shared.Close()
	}
	_, capacity, err := g.dataplane().KeptFlows()
	return err == nil && capacity == int(specs["flow_ring"].Contents[0].Value.(bpfFlowRing).Capacity)
}

// tellFlowSizes gives programs that are about to be loaded the sizes of their maps.
func tellFlowSizes(programs *ebpf.CollectionSpec) error {
	for variable, name := range map[string]string{"block_count": "flows", "bucket_count": "flow_index"} {
		if err := programs.Variables[variable].Set(programs.Maps[name].MaxEntries); err != nil {
			return fmt.Errorf("tell the programs the size of map %s: %w", name, err)
		}
	}
	return nil
}
