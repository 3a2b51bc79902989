package loader

import (
	"errors"
	"fmt"
	"reflect"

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
		if kind := m.Type(); kind == ebpf.Hash || kind == ebpf.PerCPUHash || kind == ebpf.LPMTrie || kind == ebpf.LRUHash {
			capacities[name] = Capacity{int(m.MaxEntries()), kind == ebpf.LRUHash}
		}
	}
	return capacities
}

// CountEntries walks one of the maps that evict. Its cost grows with the map's capacity.
func (d *Dataplane) CountEntries(name string) (entries int, err error) {
	const batchSize = 4096
	m := d.maps[name]
	batchOf := func(size uint32) any {
		element := reflect.ArrayOf(int(size), reflect.TypeFor[byte]())
		return reflect.MakeSlice(reflect.SliceOf(element), batchSize, batchSize).Interface()
	}
	keys, values := batchOf(m.KeySize()), batchOf(m.ValueSize())
	var cursor ebpf.MapBatchCursor
	for err == nil {
		var count int
		count, err = m.BatchLookup(&cursor, keys, values, nil)
		entries += count
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, fmt.Errorf("map %s: %w", name, err)
	}
	return entries, nil
}

// KeptFlows returns how much of its flow quota each port and listener uses, by number.
func (d *Dataplane) KeptFlows() (map[uint32]uint32, error) {
	kept := map[uint32]uint32{}
	return kept, kernelTable[uint32, bpfTally]{name: "tallies", bpf: d.maps["tallies"]}.each(func(number uint32, tally bpfTally) {
		if tally.Kept != 0 {
			kept[number] = tally.Kept
		}
	})
}
