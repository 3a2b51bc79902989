package loader

import (
	"errors"
	"math"

	"github.com/cilium/ebpf"
)

// FormerMembers is the CounterKey.Member of a listener's entry that the programs never
// write. It inherits the totals of the members' entries as they are deleted, so a
// listener's sum never falls, whichever agent process reads it.
const FormerMembers = math.MaxUint32

// counterTable is the presenceTable that keeps FormerMembers.
type counterTable struct{ presenceTable[CounterKey] }

func counters(loaded map[string]*ebpf.Map) Table[CounterKey, Present] {
	table := presence[CounterKey](loaded, "counters", []Counter{{}})
	if inKernel, ok := table.(presenceTable[CounterKey]); ok {
		return counterTable{inKernel}
	}
	return table
}

func (t counterTable) Delete(key CounterKey) error {
	if key.Member == 0 || key.Member == FormerMembers {
		return t.presenceTable.Delete(key)
	}
	heir := CounterKey{Object: key.Object, Member: FormerMembers}
	var last, inherited []Counter
	err := t.bpf.LookupAndDelete(&key, &last)
	if err == nil {
		err = t.bpf.Lookup(&heir, &inherited)
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	} else if err != nil {
		return t.describe(err)
	}
	for cpu, counter := range last {
		inherited[cpu].PacketsIn += counter.PacketsIn
		inherited[cpu].BytesIn += counter.BytesIn
		inherited[cpu].PacketsOut += counter.PacketsOut
		inherited[cpu].BytesOut += counter.BytesOut
		inherited[cpu].Connections += counter.Connections
	}
	return t.describe(t.bpf.Update(&heir, inherited, ebpf.UpdateExist))
}
