package loader

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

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
