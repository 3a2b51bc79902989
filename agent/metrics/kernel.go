package metrics

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/loader"
)

// Meters is what the metrics read from the kernel, as loader.Dataplane has it. It is safe for concurrent use.
type Meters interface {
	Drops() (map[string]uint64, error)
	Overflows() (map[string]uint64, error)
	Capacities() map[string]loader.Capacity
	CountEntries(name string) (int, error)
	ReadCounters() (map[loader.CounterKey]loader.Counter, error)
	FlowCounts() (map[uint32]uint32, error)
}

var (
	dropsMetric     = prometheus.NewDesc("neutrino_drops_total", "Packets that the programs dropped.", []string{"reason"}, nil)
	overflowsMetric = prometheus.NewDesc("neutrino_overflows_total",
		"Times that the programs found no room, though they lost no packet for it.", []string{"kind"}, nil)
	capacityMetric = prometheus.NewDesc("neutrino_map_capacity", "Entries that a map can hold.", []string{"map", "when_full"}, nil)
)

// lossCollector reads the programs' counts of drops and overflows at each scrape.
type lossCollector struct{ meters Meters }

func (lossCollector) Describe(out chan<- *prometheus.Desc) {
	out <- dropsMetric
	out <- overflowsMetric
}

func (c lossCollector) Collect(out chan<- prometheus.Metric) {
	for metric, read := range map[*prometheus.Desc]func() (map[string]uint64, error){dropsMetric: c.meters.Drops, overflowsMetric: c.meters.Overflows} {
		counts, err := read()
		if err != nil {
			out <- prometheus.NewInvalidMetric(metric, err)
		}
		for label, count := range counts {
			out <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, float64(count), label)
		}
	}
}

// fillCollector says how full the maps are. The applier and the sweep know the counts of their
// own maps. Those that evict must be walked, which a scrape starts, but need not wait for.
type fillCollector struct {
	meters  Meters
	entries *prometheus.GaugeVec

	mu       sync.Mutex
	walking  bool
	nextWalk time.Time
	walkErr  error
}

func newFillCollector(meters Meters) *fillCollector {
	options := prometheus.GaugeOpts{Name: "neutrino_map_entries", Help: "Entries in a map."}
	return &fillCollector{meters: meters, entries: prometheus.NewGaugeVec(options, []string{"map"})}
}

func (c *fillCollector) Describe(out chan<- *prometheus.Desc) {
	out <- capacityMetric
	c.entries.Describe(out)
}

func (c *fillCollector) Collect(out chan<- prometheus.Metric) {
	const timeout = 100 * time.Millisecond
	var evicting []string
	for name, capacity := range c.meters.Capacities() {
		whenFull := "refuses"
		if capacity.Evicts {
			whenFull, evicting = "evicts", append(evicting, name)
		}
		out <- prometheus.MustNewConstMetric(capacityMetric, prometheus.GaugeValue, float64(capacity.Entries), name, whenFull)
	}
	walked := make(chan struct{})
	go func() {
		defer close(walked)
		c.walkIfDue(evicting)
	}()
	select {
	case <-walked:
	case <-time.After(timeout):
	}
	c.entries.Collect(out)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.walkErr != nil {
		out <- prometheus.NewInvalidMetric(capacityMetric, c.walkErr)
	}
}

// walkIfDue spends at most a hundredth of one core, however large the maps and frequent the scrapes.
func (c *fillCollector) walkIfDue(names []string) {
	const pausePerWork = 100
	began := time.Now()
	c.mu.Lock()
	due := !c.walking && !began.Before(c.nextWalk)
	c.walking = c.walking || due
	c.mu.Unlock()
	if !due {
		return
	}
	var failures error
	for _, name := range names {
		if entries, err := c.meters.CountEntries(name); err == nil {
			c.entries.WithLabelValues(name).Set(float64(entries))
		} else {
			failures = errors.Join(failures, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.walking, c.nextWalk, c.walkErr = false, began.Add(pausePerWork*time.Since(began)), failures
}
