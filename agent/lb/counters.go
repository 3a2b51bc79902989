package lb

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"neutrino/agent/manager"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// count asks for the listener's counters, even while it is disabled, so that they keep their totals.
func (p planner) count(listener model.Listener, members []placedMember) {
	tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number}, loader.Present{})
	tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number, Member: loader.FormerMembers}, loader.Present{})
	for _, member := range members {
		if member.entry.Place.Ifindex != 0 || member.entry.RelayIfindex != 0 {
			tables.Counters.Put(p.Entries, loader.CounterKey{Object: listener.Number, Member: member.Number}, loader.Present{})
		}
	}
}

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

// reading is this host's totals since its counters last started from zero.
type reading struct {
	// counterID changes whenever they do start again.
	counterID string
	// listeners are by load balancer.
	listeners map[string][]model.ListenerStats
}

// readCounters returns this host's share of the load balancers' traffic, whatever their drivers.
func readCounters(reports manager.Reports, balancers map[string]*model.LoadBalancer) (stats reading, err error) {
	if len(balancers) == 0 {
		return stats, nil
	}
	boot, err := bootID()
	if err != nil {
		return stats, fmt.Errorf("read the boot's id: %w", err)
	}
	mapID, err := reports.CountersID()
	if err != nil {
		return stats, err
	}
	counters, err := reports.ReadCounters()
	if err != nil {
		return stats, err
	}
	stats.counterID = fmt.Sprintf("%s/%d", strings.TrimSpace(string(boot)), mapID)
	// Summing what the kernel has, not what was planned, includes entries that are about to be removed.
	totals := map[model.Number]model.ListenerStats{}
	for key, counter := range counters {
		totals[key.Object] = plus(totals[key.Object], key, counter)
	}
	stats.listeners = map[string][]model.ListenerStats{}
	for balancerID, deployed := range balancers {
		for _, listener := range deployed.Listeners {
			total := totals[listener.Number]
			total.ListenerID = listener.ID
			stats.listeners[balancerID] = append(stats.listeners[balancerID], total)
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
