package loader

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// dropReasons reads the names from the C enumeration, so that they are written once.
var dropReasons = sync.OnceValues(func() (map[uint32]string, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	var reasons *btf.Enum
	if err := spec.Types.TypeByName("drop_reason", &reasons); err != nil {
		return nil, err
	}
	names := map[uint32]string{}
	for _, reason := range reasons.Values[1:] {
		names[uint32(reason.Value)] = strings.ToLower(strings.TrimPrefix(reason.Name, "DROP_"))
	}
	return names, nil
})

// DropReasons lists every reason for a drop.
func DropReasons() []string {
	names, _ := dropReasons() // the embedded object is known to hold them
	return slices.Sorted(maps.Values(names))
}

// DropReason names a reason that the programs give by number.
func DropReason(number uint32) string {
	names, _ := dropReasons()
	return names[number]
}

// Drops returns how many packets were dropped for each reason, such as "unknown_peer".
func (d *Dataplane) Drops() (map[string]uint64, error) {
	names, err := dropReasons()
	if err != nil {
		return nil, fmt.Errorf("read the names of the drop reasons: %w", err)
	}
	drops := map[string]uint64{}
	for reason, name := range names {
		var perCPU []uint64
		if err := d.maps["drops"].Lookup(reason, &perCPU); err != nil {
			return nil, fmt.Errorf("map drops: %w", err)
		}
		for _, packets := range perCPU {
			drops[name] += packets
		}
	}
	return drops, nil
}

// ReadCounters returns every counter, summed over the CPUs.
func (d *Dataplane) ReadCounters() (map[CounterKey]Counter, error) {
	const batchSize = 128
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the CPUs: %w", err)
	}
	inheritance.RLock()
	defer inheritance.RUnlock()
	sums := map[CounterKey]Counter{}
	keys, values := make([]CounterKey, batchSize), make([]Counter, batchSize*cpus)
	var cursor ebpf.MapBatchCursor
	for err == nil {
		var count int
		count, err = d.maps["counters"].BatchLookup(&cursor, keys, values, nil)
		for i, key := range keys[:count] {
			var sum Counter
			for _, counter := range values[i*cpus:][:cpus] {
				sum.Add(counter)
			}
			sums[key] = sum
		}
	}
	if !errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil, fmt.Errorf("map counters: %w", err)
	}
	return sums, nil
}

// CountersID is the kernel's id of the first counters map. Together with the boot's id, it
// changes exactly when the counters start again from zero.
func (d *Dataplane) CountersID() (uint32, error) { return countersID(d.dir, d.maps["counters"]) }

// Neighbors is the table of learnt MACs, which the programs write too. An unresolved
// entry asks them to learn that address.
func (d *Dataplane) Neighbors() Table[AddressKey, Neighbor] {
	return kernelTable[AddressKey, Neighbor]{"neighbors", d.maps["neighbors"]}
}

// Neighbor reads one entry of Neighbors. An absent one is zero, and so unresolved.
func (d *Dataplane) Neighbor(key AddressKey) (Neighbor, error) {
	var neighbor Neighbor
	if err := d.maps["neighbors"].Lookup(&key, &neighbor); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return neighbor, fmt.Errorf("map neighbors: %w", err)
	}
	return neighbor, nil
}
