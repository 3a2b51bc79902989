package lb

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// count asks for the listener's counters, even while it is disabled, so that they keep their totals.
func (p planner) count(listener model.Listener, members []placedMember) {
	tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number}, loader.Present{})
	tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number, Member: loader.FormerMembers}, loader.Present{})
	for _, member := range members {
		if member.entry.Place.Ifindex != 0 {
			tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number, Member: member.Number}, loader.Present{})
		}
	}
}

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

func (d *ebpfDriver) Stats() (stats Stats, err error) {
	if len(d.deployed) == 0 {
		return stats, nil
	}
	boot, err := bootID()
	if err != nil {
		return stats, fmt.Errorf("read the boot's id: %w", err)
	}
	mapID, err := d.reports.CountersID()
	if err != nil {
		return stats, err
	}
	counters, err := d.reports.ReadCounters()
	if err != nil {
		return stats, err
	}
	stats.CounterID = fmt.Sprintf("%s/%d", strings.TrimSpace(string(boot)), mapID)
	// Summing what the kernel has, not what was planned, includes entries that are about to be removed.
	totals := map[model.Number]model.ListenerStats{}
	for key, counter := range counters {
		totals[key.Object] = plus(totals[key.Object], key, counter)
	}
	stats.Listeners = map[string][]model.ListenerStats{}
	for balancerID, deployed := range d.deployed {
		for _, listener := range deployed.Listeners {
			total := totals[listener.Number]
			total.ListenerID = listener.ID
			stats.Listeners[balancerID] = append(stats.Listeners[balancerID], total)
		}
	}
	return stats, nil
}

func plus(stats model.ListenerStats, key loader.CounterKey, counter loader.Counter) model.ListenerStats {
	if key.Member == 0 {
		stats.RequestErrors += counter.Connections
		return stats
	}
	stats.BytesIn += counter.BytesIn
	stats.BytesOut += counter.BytesOut
	stats.TotalConnections += counter.Connections
	stats.ActiveConnections += uint64(max(counter.Active, 0))
	return stats
}
