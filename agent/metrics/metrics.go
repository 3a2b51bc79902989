// Package metrics is the agent's Prometheus metrics, which docs/metrics.md lists.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"neutrino/agent/apply"
	"neutrino/agent/local"
	"neutrino/agent/state"
)

// Metrics are those that the agent counts itself. The managers add theirs to Registry.
type Metrics struct {
	Registry  *prometheus.Registry
	LostPunts prometheus.Counter
	Flows     prometheus.Gauge
	// Errors counts the failed attempts at each step of the agent's work.
	Errors *prometheus.CounterVec

	syncs, writes, deletes            prometheus.Counter
	calls                             *prometheus.CounterVec
	syncSeconds, flushSeconds         prometheus.Observer
	callSeconds                       *prometheus.HistogramVec
	failing, reports, serverUp, ovsUp prometheus.Gauge
	restored, snapshotFailing         prometheus.Gauge
	objects, xdp, problems, routes    *prometheus.GaugeVec
	fill                              *fillCollector
	traffic                           *trafficCollector
	routing                           *routingCollector
	// namesStale belongs to the loop. It says that the counters may stand for other objects now.
	namesStale bool
	// lastSync is the process's start until there has been one.
	lastSync atomic.Pointer[time.Time]
}

// New registers them all.
func New(meters Meters, flowQuota uint32, version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	fill, traffic, routing := newFillCollector(meters), &trafficCollector{meters: meters}, &routingCollector{}
	registry.MustRegister(collectors.NewBuildInfoCollector(), lossCollector{meters}, fill, traffic, routing)
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauges := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge { return gauges(name, help).WithLabelValues() }
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10)}, labels)
	}
	m := &Metrics{
		Registry: registry, fill: fill, traffic: traffic, routing: routing,
		syncs:     counter("neutrino_agent_full_syncs_total", "Full syncs completed."),
		writes:    counter("neutrino_map_writes_total", "Map entries added or replaced."),
		deletes:   counter("neutrino_map_deletes_total", "Map entries removed."),
		LostPunts: counter("neutrino_agent_punts_lost_total", "Requests of the programs that the agent was too busy to serve."),
		calls: with.NewCounterVec(prometheus.CounterOpts{Name: "neutrino_agent_calls_total", Help: "Calls to the server."},
			[]string{"verb", "result"}),
		Errors: with.NewCounterVec(prometheus.CounterOpts{Name: "neutrino_agent_errors_total", Help: "Failed attempts at a step of the agent's work."},
			[]string{"step"}),
		callSeconds:     seconds("neutrino_agent_call_duration_seconds", "How long calls to the server took.", "verb"),
		syncSeconds:     seconds("neutrino_agent_full_sync_duration_seconds", "How long full syncs took.").WithLabelValues(),
		flushSeconds:    seconds("neutrino_agent_flush_duration_seconds", "How long it took to plan changes and write them to the maps.").WithLabelValues(),
		failing:         gauge("neutrino_agent_failing_objects", "Objects that cannot be programmed."),
		Flows:           fill.entries.WithLabelValues("flows"),
		restored:        gauge("neutrino_agent_restored", "Whether the host runs on its snapshot, for want of the server."),
		snapshotFailing: gauge("neutrino_agent_snapshot_failing", "Whether the snapshot on disk cannot be written."),
		serverUp:        gauge("neutrino_agent_server_up", "Whether the agent is following the server."),
		ovsUp:           gauge("neutrino_agent_ovs_up", "Whether Open vSwitch answers and holds the agent's flows."),
		reports:         gauge("neutrino_agent_waiting_reports", "Reports that the server has not taken yet."),
		objects:         gauges("neutrino_agent_objects", "Objects and facts in the agent's replica.", "kind"),
		xdp:             gauges("neutrino_uplink_xdp", "Whether an uplink runs native XDP.", "uplink"),
		problems:        gauges("neutrino_agent_problems", "Problems that `neutrino status` lists.", "kind"),
		routes:          gauges("neutrino_gateway_routes", "Routes that this host has written for its routing daemon to announce.", "rank"),
	}
	gauges("neutrino_build_info", "Always 1.", "version").WithLabelValues(version).Set(1)
	gauge("neutrino_flow_quota", "Established flows that one port or listener may hold.").Set(float64(flowQuota))
	m.lastSync.Store(new(time.Now()))
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "neutrino_agent_full_sync_age_seconds", Help: "Time since the last full sync, or since the agent started.",
	}, func() float64 { return time.Since(*m.lastSync.Load()).Seconds() })
	return m
}

// Flushed counts one write of the tables, which then hold so many entries.
func (m *Metrics) Flushed(result apply.Result, took time.Duration, sizes map[string]int) {
	m.writes.Add(float64(result.Writes))
	m.deletes.Add(float64(result.Deletes))
	m.namesStale = true
	m.flushSeconds.Observe(took.Seconds())
	for name, entries := range sizes {
		m.fill.entries.WithLabelValues(name).Set(float64(entries))
	}
}

// Synced counts a full sync.
func (m *Metrics) Synced(began time.Time) {
	m.syncs.Inc()
	m.syncSeconds.Observe(time.Since(began).Seconds())
	m.lastSync.Store(new(time.Now()))
}

// Measure copies what only the loop may read, so that a scrape never waits for it.
func (m *Metrics) Measure(replica *state.Replica, status local.Status, snapshotFailing bool) {
	for kind, objects := range replica.Sizes() {
		m.objects.WithLabelValues(string(kind)).Set(float64(objects))
	}
	for _, uplink := range status.Uplinks {
		m.xdp.WithLabelValues(uplink.Name).Set(oneIf(uplink.WhyNotXDP == "" && uplink.Problem == ""))
	}
	if m.namesStale {
		m.traffic.names.Store(nameCounters(replica))
		m.namesStale = false
	}
	problems := map[string]float64{}
	for _, problem := range status.Troubles() {
		problems[problem.Kind]++
	}
	for _, kind := range local.ProblemKinds {
		m.problems.WithLabelValues(kind).Set(problems[kind])
	}
	for _, rank := range []local.Rank{local.RankBest, local.RankBackup} {
		m.routes.WithLabelValues(string(rank)).Set(float64(status.CountRoutes(rank)))
	}
	m.routing.routed.Store(len(status.RoutedNetworks) > 0)
	m.restored.Set(oneIf(!status.RestoredFrom.IsZero()))
	m.snapshotFailing.Set(oneIf(snapshotFailing))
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

// Called counts a call to the server.
func (m *Metrics) Called(verb string, began time.Time, err error) {
	// Both series start together, so that the first failure is an increase.
	m.calls.WithLabelValues(verb, "ok").Add(oneIf(err == nil))
	m.calls.WithLabelValues(verb, "error").Add(oneIf(err != nil))
	m.callSeconds.WithLabelValues(verb).Observe(time.Since(began).Seconds())
}
