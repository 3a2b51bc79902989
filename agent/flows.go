package agent

import (
	"context"
	"time"

	"neutrino/agent/conntrack"
	"neutrino/agent/worker"
	"neutrino/loader"
)

var _ conntrack.Dataplane = (*loader.Dataplane)(nil)

// countingDataplane adds what the sweep counts to what the programs do. A simulated host has no sweeper.
type countingDataplane struct {
	Dataplane
	sweeper *conntrack.Sweeper
}

func newCountingDataplane(edges Edges) countingDataplane {
	counting := countingDataplane{Dataplane: edges.Dataplane}
	if flows, hasPrograms := edges.Dataplane.(conntrack.Dataplane); hasPrograms {
		counting.sweeper = conntrack.NewSweeper(flows, edges.Tables, edges.Links.Send)
	}
	return counting
}

func (d countingDataplane) ReadCounters() (map[loader.CounterKey]loader.Counter, error) {
	counters, err := d.Dataplane.ReadCounters()
	if d.sweeper == nil || err != nil {
		return counters, err
	}
	for key, open := range d.sweeper.Active() {
		if counter, counted := counters[key]; counted {
			counter.Active = int64(open)
			counters[key] = counter
		}
	}
	return counters, nil
}

func (d countingDataplane) SNATFlows() map[loader.SNATLeaseKey]int {
	if d.sweeper == nil {
		return nil
	}
	return d.sweeper.SNATFlows()
}

func (d countingDataplane) Relays(port uint32) bool {
	return d.sweeper != nil && d.sweeper.Relays(port)
}

// sweep looks after the flows, and spends at most a fifth of one core on it.
func (a *Agent) sweep(ctx context.Context) {
	const shortestPause, pausePerWork = 100 * time.Millisecond, 4
	failures := a.trouble("sweep", "cannot remove ended flows")
	for a.counting.sweeper != nil && ctx.Err() == nil {
		began := time.Now()
		failures.Note(a.counting.sweeper.Sweep(began, false))
		if kept, err := a.edges.Dataplane.CountEntries("flows"); err == nil {
			a.metrics.Flows.Set(float64(kept))
		}
		worker.Sleep(ctx, max(shortestPause, pausePerWork*time.Since(began)), nil)
	}
}

func (a *Agent) watchConnections(id string, balancer conntrack.Balancer) {
	if a.gateways != nil {
		a.gateways.Exchange.Watch(id, balancer)
	}
}
