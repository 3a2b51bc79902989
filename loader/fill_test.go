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
	for _, name := range []string{"counters", "affinities", "drops"} {
		if d.maps[name], err = ebpf.NewMap(spec.Maps[name]); err != nil {
			t.Fatal(err)
		}
	}
	defer closeMaps(d.maps)
	perCPU := make([]bpfCounter, ebpf.MustPossibleCPU())
	for number := range uint32(entries) {
		for cpu := range perCPU {
			perCPU[cpu].BytesIn = uint64(number)
		}
		if err := putEntry(d.maps["counters"], &CounterKey{Object: number}, perCPU, ebpf.UpdateAny); err != nil {
			t.Fatal(err)
		}
		if err := d.maps["affinities"].Put(&AffinityKey{Pool: number}, &Affinity{}); err != nil {
			t.Fatal(err)
		}
	}
	if count, err := d.CountEntries("affinities"); count != entries {
		t.Errorf("counted %d entries, with error %v", count, err)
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
}

func TestTheTableOfFlowsHasTwoCapacities(t *testing.T) {
	options := newOptions(t)
	options.MapSizes["flows"] = 2048
	d := open(t, options)
	allowFlows(t, d)
	must(t, storeFlows(generation{d.maps, d.programs}, 0, ledger{1: FlowEstablished, 2: FlowOpening, 3: FlowClosed}))
	capacities := d.Capacities()
	for name, want := range map[string]MapFill{"flows": {Entries: 1, Capacity: 2048}, "recent_flows": {Entries: 2, Capacity: 1024, Evicts: true}} {
		entries, err := d.CountEntries(name)
		if got := (MapFill{"", entries, capacities[name].Entries, capacities[name].Evicts}); err != nil || got != want {
			t.Errorf("%s is %+v, with error %v; want %+v", name, got, err, want)
		}
	}
}
