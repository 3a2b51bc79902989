//go:build root

package loader

import (
	"testing"

	"github.com/cilium/ebpf"
)

func TestCoreReadingMapsOfSeveralBatches(t *testing.T) {
	const entries = 10000
	spec, err := loadBpf()
	if err != nil {
		t.Fatal(err)
	}
	d := &Dataplane{maps: map[string]*ebpf.Map{}}
	for _, name := range []string{"counters", "recent_flows", "drops"} {
		if d.maps[name], err = ebpf.NewMap(spec.Maps[name]); err != nil {
			t.Fatal(err)
		}
	}
	defer closeMaps(d.maps)
	perCPU := make([]Counter, ebpf.MustPossibleCPU())
	for number := range uint32(entries) {
		for cpu := range perCPU {
			perCPU[cpu].BytesIn = uint64(number)
		}
		if err := d.maps["counters"].Put(&CounterKey{Object: number}, perCPU); err != nil {
			t.Fatal(err)
		}
		if err := d.maps["recent_flows"].Put(&FlowKey{Owner: number}, &Flow{}); err != nil {
			t.Fatal(err)
		}
	}
	if count, err := d.CountEntries("recent_flows"); count != entries {
		t.Errorf("counted %d flows, with error %v", count, err)
	}
	counters, err := d.ReadCounters()
	if len(counters) != entries {
		t.Errorf("read %d counters, with error %v", len(counters), err)
	}
	for key, sum := range counters {
		if sum.BytesIn != uint64(key.Object)*uint64(len(perCPU)) {
			t.Fatalf("counter %d has %d bytes", key.Object, sum.BytesIn)
		}
	}
	if got := d.Capacities(); len(got) != 2 || got["counters"].Evicts || got["recent_flows"] != (Capacity{int(spec.Maps["recent_flows"].MaxEntries), true}) {
		t.Errorf("the capacities are %v", got)
	}
}
