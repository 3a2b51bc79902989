//go:build root

package loader

import (
	"testing"

	"github.com/cilium/ebpf"
)

func TestCoreFormerMembersInheritTotals(t *testing.T) {
	spec, err := loadBpf()
	if err != nil {
		t.Fatal(err)
	}
	bpf, err := ebpf.NewMap(spec.Maps["counters"])
	if err != nil {
		t.Fatal(err)
	}
	defer bpf.Close()
	loaded := map[string]*ebpf.Map{"counters": bpf}
	table, former := TableOf[CounterKey, Present](Tables{kernel: loaded}, "counters"), CounterKey{Object: 1, Member: FormerMembers}
	if err := table.Put(former, Present{}); err != nil {
		t.Fatal(err)
	}
	// The last two are a listener's refusals, and a member whose listener is gone.
	for _, key := range []CounterKey{{Object: 1, Member: 2}, {Object: 1, Member: 3}, {Object: 1}, {Object: 9, Member: 2}} {
		if err := bpf.Put(&key, []bpfCounter{{BytesIn: 100, BytesOut: 7, Connections: 2}}); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if err := table.Delete(key); err != nil {
				t.Fatal(err)
			}
		}
	}
	left, err := (&Dataplane{maps: loaded}).ReadCounters()
	if want := (Counter{BytesIn: 200, BytesOut: 14, Connections: 4}); err != nil || len(left) != 1 || left[former] != want {
		t.Errorf("got %+v and error %v, want only %+v", left, err, want)
	}
}
