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

var dropReasons, overflowKinds = enumNames("drop_reason", "DROP_"), enumNames("overflow", "OVERFLOW_")

// enumNames reads the names of a C enumeration's values, so that they are written only once.
func enumNames(enum, prefix string) func() (map[uint32]string, error) {
	return sync.OnceValues(func() (map[uint32]string, error) {
		var found *btf.Enum
		spec, err := loadBpf()
		if err == nil {
			err = spec.Types.TypeByName(enum, &found)
		}
		if err != nil {
			return nil, fmt.Errorf("read the embedded enum %s: %w", enum, err)
		}
		names := map[uint32]string{}
		for _, value := range found.Values {
			if value.Name != prefix+"NONE" {
				names[uint32(value.Value)] = strings.ToLower(strings.TrimPrefix(value.Name, prefix))
			}
		}
		return names, nil
	})
}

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
func (d *Dataplane) Drops() (map[string]uint64, error) { return d.sumByName("drops", dropReasons) }

// Overflows returns how often each thing, such as "flow_table", was found full. None of
// these loses a packet; bpf/tables/reports.h says what each costs.
func (d *Dataplane) Overflows() (map[string]uint64, error) {
	return d.sumByName("overflows", overflowKinds)
}

// sumByName adds up a per-CPU array that an enumeration indexes.
func (d *Dataplane) sumByName(array string, enum func() (map[uint32]string, error)) (map[string]uint64, error) {
	names, err := enum()
	sums := map[string]uint64{}
	for index, name := range names {
		var perCPU []uint64
		if err := d.maps[array].Lookup(index, &perCPU); err != nil {
			return nil, fmt.Errorf("map %s: %w", array, err)
		}
		for _, count := range perCPU {
			sums[name] += count
		}
	}
	return sums, err
}

// ReadCounters returns every counter, summed over the CPUs.
func (d *Dataplane) ReadCounters() (map[CounterKey]Counter, error) {
	const batchSize = 128
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the CPUs: %w", err)
	}
	formerLock.RLock()
	defer formerLock.RUnlock()
	sums := map[CounterKey]Counter{}
	keys, values := make([]CounterKey, batchSize), make([]bpfCounter, batchSize*cpus)
	var cursor ebpf.MapBatchCursor
	for err == nil {
		var count int
		count, err = d.maps["counters"].BatchLookup(&cursor, keys, values, nil)
		for i, key := range keys[:count] {
			sums[key] = sumOf(values[i*cpus:][:cpus])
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
