package loader

import "fmt"

var overflowNames = map[bpfOverflow]string{
	bpfOverflowOVERFLOW_FLOW_QUOTA:  "flow_quota",
	bpfOverflowOVERFLOW_FLOW_TABLE:  "flow_table",
	bpfOverflowOVERFLOW_DROP_EVENTS: "drop_events",
}

// Overflows returns how often each thing, such as "flow_table", was found full. None of
// these loses a packet; bpf/tables/reports.h says what each costs.
func (d *Dataplane) Overflows() (map[string]uint64, error) {
	overflows := map[string]uint64{}
	for overflow, name := range overflowNames {
		var perCPU []uint64
		if err := d.maps["overflows"].Lookup(overflow, &perCPU); err != nil {
			return nil, fmt.Errorf("map overflows: %w", err)
		}
		for _, times := range perCPU {
			overflows[name] += times
		}
	}
	return overflows, nil
}
