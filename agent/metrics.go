package agent

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"neutrino/agent/apply"
)

type metrics struct {
	registry                          *prometheus.Registry
	syncs, writes, deletes, lostPunts prometheus.Counter
	calls                             *prometheus.CounterVec
	syncSeconds, flushSeconds         prometheus.Histogram
	failing, flows, serverUp, ovsUp   prometheus.Gauge
	reports                           prometheus.Gauge
	entries, objects, xdp             *prometheus.GaugeVec
	// lastSync is the process's start until there has been one.
	lastSync atomic.Pointer[time.Time]
}

func newMetrics(dataplane Dataplane) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), dropCollector{dataplane})
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauges := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10)})
	}
	m := &metrics{
		registry:  registry,
		syncs:     counter("neutrino_agent_full_syncs_total", "Full syncs completed."),
		writes:    counter("neutrino_map_writes_total", "Map entries added or replaced."),
		deletes:   counter("neutrino_map_deletes_total", "Map entries removed."),
		lostPunts: counter("neutrino_agent_punts_lost_total", "Requests of the programs that the agent was too busy to serve."),
		calls: with.NewCounterVec(prometheus.CounterOpts{Name: "neutrino_agent_calls_total", Help: "Calls to the server."},
			[]string{"verb", "result"}),
		syncSeconds:  seconds("neutrino_agent_full_sync_duration_seconds", "How long full syncs took."),
		flushSeconds: seconds("neutrino_agent_flush_duration_seconds", "How long it took to plan changes and write them to the maps."),
		failing:      gauges("neutrino_agent_failing_objects", "Objects that cannot be programmed.").WithLabelValues(),
		flows:        gauges("neutrino_established_flows", "Entries in the table of established flows, at the last sweep.").WithLabelValues(),
		serverUp:     gauges("neutrino_agent_server_up", "Whether the agent is following the server.").WithLabelValues(),
		ovsUp:        gauges("neutrino_agent_ovs_up", "Whether Open vSwitch answers and holds the agent's flows.").WithLabelValues(),
		reports:      gauges("neutrino_agent_waiting_reports", "Reports that the server has not taken yet.").WithLabelValues(),
		entries:      gauges("neutrino_map_entries", "Entries in each map that the agent writes.", "map"),
		objects:      gauges("neutrino_agent_objects", "Objects and facts in the agent's replica.", "kind"),
		xdp:          gauges("neutrino_uplink_xdp", "Whether an uplink runs native XDP.", "uplink"),
	}
	m.lastSync.Store(new(time.Now()))
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "neutrino_agent_full_sync_age_seconds", Help: "Time since the last full sync, or since the agent started.",
	}, func() float64 { return time.Since(*m.lastSync.Load()).Seconds() })
	return m
}

func (m *metrics) flushed(result apply.Result, took time.Duration, sizes map[string]int) {
	m.writes.Add(float64(result.Writes))
	m.deletes.Add(float64(result.Deletes))
	m.flushSeconds.Observe(took.Seconds())
	for name, entries := range sizes {
		m.entries.WithLabelValues(name).Set(float64(entries))
	}
}

func (m *metrics) synced(began time.Time) {
	m.syncs.Inc()
	m.syncSeconds.Observe(time.Since(began).Seconds())
	m.lastSync.Store(new(time.Now()))
}

// measure copies what only the loop may read, so that a scrape never waits for it.
func (a *Agent) measure() {
	m, status := a.metrics, a.status()
	for kind, objects := range a.replica.Sizes() {
		m.objects.WithLabelValues(string(kind)).Set(float64(objects))
	}
	for _, uplink := range status.Uplinks {
		m.xdp.WithLabelValues(uplink.Name).Set(oneIf(uplink.WhyNotXDP == "" && uplink.Problem == ""))
	}
	m.failing.Set(float64(len(status.Failing)))
	m.reports.Set(float64(status.Server.WaitingReports))
	m.serverUp.Set(oneIf(status.Server.Problem == ""))
	m.ovsUp.Set(oneIf(status.Switch.Problem == ""))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func resultLabel(err error) string {
	if err != nil {
		return "error"
	}
	return "ok"
}

var dropsDescription = prometheus.NewDesc("neutrino_drops_total", "Packets that the programs dropped.", []string{"reason"}, nil)

// dropCollector reads the kernel's counters at each scrape.
type dropCollector struct{ dataplane Dataplane }

func (dropCollector) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- dropsDescription }

func (c dropCollector) Collect(metrics chan<- prometheus.Metric) {
	drops, err := c.dataplane.Drops()
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(dropsDescription, err)
	}
	for reason, packets := range drops {
		metrics <- prometheus.MustNewConstMetric(dropsDescription, prometheus.CounterValue, float64(packets), reason)
	}
}
