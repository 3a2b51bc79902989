package loader

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/cilium/ebpf"
)

// FormerMembers is the CounterKey.Member of a listener's entry that the programs never write. A deleted member's totals are
// added to it, so that a listener's sum never falls.
const FormerMembers = math.MaxUint32

// formerLock keeps a reader from seeing a member's totals in both entries, or in neither.
var formerLock sync.RWMutex

// Counter is one entry of counters, summed over the CPUs. bpf/tables/reports.h says what each field means.
type Counter struct {
	PacketsIn, BytesIn, PacketsOut, BytesOut, Connections uint64
	PolicedIn, PolicedOut                                 uint64
	// Active is a member's open connections. The agent's sweep counts them, not the programs.
	Active int64
}

func sumOf(cpus []bpfCounter) (sum Counter) {
	for _, c := range cpus {
		sum.Add(Counter{
			PacketsIn: c.PacketsIn, BytesIn: c.BytesIn, PacketsOut: c.PacketsOut, BytesOut: c.BytesOut, Connections: c.Connections,
			PolicedIn: c.PolicedIn, PolicedOut: c.PolicedOut,
		})
	}
	return sum
}

// Add adds another counter to this one.
func (c *Counter) Add(other Counter) {
	c.PacketsIn += other.PacketsIn
	c.BytesIn += other.BytesIn
	c.PacketsOut += other.PacketsOut
	c.BytesOut += other.BytesOut
	c.Connections += other.Connections
	c.PolicedIn += other.PolicedIn
	c.PolicedOut += other.PolicedOut
	c.Active += other.Active
}

// counterTable is the presenceTable that keeps FormerMembers.
type counterTable struct{ presenceTable[CounterKey] }

func (t counterTable) Delete(key CounterKey) error {
	if key.Member == 0 || key.Member == FormerMembers {
		return t.presenceTable.Delete(key)
	}
	formerLock.Lock()
	defer formerLock.Unlock()
	former := CounterKey{Object: key.Object, Member: FormerMembers}
	var last, totals []bpfCounter
	err := t.bpf.LookupAndDelete(&key, &last)
	if err == nil {
		err = t.bpf.Lookup(&former, &totals)
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	} else if err != nil {
		return t.describe(err)
	}
	// Only the sum over the CPUs is ever read.
	sum := sumOf(append(last, totals...))
	clear(totals)
	totals[0] = bpfCounter{PacketsIn: sum.PacketsIn, BytesIn: sum.BytesIn, PacketsOut: sum.PacketsOut, BytesOut: sum.BytesOut, Connections: sum.Connections}
	return t.describe(t.bpf.Update(&former, totals, ebpf.UpdateExist))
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
