package loader

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
)

// Capacity is how many entries a map can hold.
type Capacity struct {
	Entries int
	// Evicts means that a full map forgets its oldest entry. Any other refuses a new one.
	Evicts bool
}

// Capacities describes every map that can fill up, by name.
func (d *Dataplane) Capacities() map[string]Capacity {
	capacities := map[string]Capacity{}
	for name, m := range d.maps {
		if kind := m.Type(); isKeyed(kind) || kind == ebpf.PerCPUHash {
			capacities[name] = Capacity{int(m.MaxEntries()), kind == ebpf.LRUHash}
		}
	}
	// The two are parts of one table. The second also has whatever room the first is not using.
	_, kept, _ := d.KeptFlows() // an array's first entry can always be read
	capacities["flows"], capacities["recent_flows"] = Capacity{Entries: kept}, Capacity{d.FlowBlocks()*flowsPerBlock - kept, true}
	return capacities
}

// CountEntries walks a map. Its cost grows with the map's capacity.
func (d *Dataplane) CountEntries(name string) (entries int, err error) {
	switch name {
	case "flows":
		entries, _, err = d.KeptFlows()
		return entries, err
	case "recent_flows":
		err = d.EachFlow(func(flow *StoredFlow) {
			if !flow.Status.Kept {
				entries++
			}
		})
		return min(entries, d.Capacities()[name].Entries), err
	}
	if err := eachEntry(d.maps[name], func(_, _ []byte) error { entries++; return nil }); err != nil {
		return 0, fmt.Errorf("map %s: %w", name, err)
	}
	return entries, nil
}

// FlowCounts returns how much of its flow quota each port and listener uses, by number.
func (d *Dataplane) FlowCounts() (map[uint32]uint32, error) {
	kept := map[uint32]uint32{}
	return kept, kernelTable[uint32, bpfCounts]{name: "tallies", bpf: d.maps["tallies"]}.each(func(number uint32, counts bpfCounts) {
		if counts.Kept != 0 {
			kept[number] = counts.Kept
		}
	})
}

// MapFill is how full a map is.
type MapFill struct {
	Name     string `json:"name"`
	Entries  int    `json:"entries"`
	Capacity int    `json:"capacity"`
	// Evicts means that the map makes room by itself, so that being full is no fault.
	Evicts bool `json:"evicts"`
}

// Fill counts the entries of each map that can fill up.
func (v *View) Fill() ([]MapFill, error) {
	var fills []MapFill
	capacities := v.pins.Capacities()
	for _, name := range slices.Sorted(maps.Keys(capacities)) {
		entries, err := v.pins.CountEntries(name)
		if err != nil {
			return nil, err
		}
		fills = append(fills, MapFill{Name: name, Entries: entries, Capacity: capacities[name].Entries, Evicts: capacities[name].Evicts})
	}
	return fills, nil
}
