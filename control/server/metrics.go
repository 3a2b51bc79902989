package server

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"neutrino/control/calls"
)

// metrics name no project or host, and objects only by the ids in a certificate's expiry, since /metrics needs no token.
type metrics struct {
	registry         *prometheus.Registry
	requests         *prometheus.HistogramVec
	casts, castsLost prometheus.Counter
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), censusCollector{s})
	register := promauto.With(registry)
	return &metrics{
		registry: registry,
		requests: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "neutrino_server_request_duration_seconds", Help: "Time to answer an API request.",
			Buckets: calls.LatencyBuckets,
		}, []string{"service", "method", "code"}),
		casts: register.NewCounter(prometheus.CounterOpts{Name: "neutrino_server_casts_total", Help: "Casts sent to the bus."}),
		castsLost: register.NewCounter(prometheus.CounterOpts{
			Name: "neutrino_server_casts_lost_total", Help: "Casts that the bus did not take. Agents find them in the change log.",
		}),
	}
}

func (m *metrics) measure(service string, handler http.Handler) http.Handler {
	return promhttp.InstrumentHandlerDuration(m.requests.MustCurryWith(prometheus.Labels{"service": service}), handler)
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 2})
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("neutrino_server_"+name, help, labels, nil)
}

var (
	databaseUp    = describe("database_up", "Whether the database answered this scrape.")
	busUp         = describe("bus_up", "Whether the server is connected to the bus.")
	databaseFull  = describe("database_full", "Whether the latest write found the database's disk full.")
	writesQueued  = describe("writes_queued", "Writes that wait for their turn.")
	writesRefused = describe("writes_refused_total", "Writes that failed for a full disk, a full queue or their deadline.", "reason")
	transactions  = describe("transactions_total", "Writes committed by all servers.")
	agentCount    = describe("agents", "Agents that are alive, dead or disabled.", "type", "state")
	objectCount   = describe("objects", "Stored objects.", "resource")
	unscheduled   = describe("unscheduled", "Routers and load balancers that no host has.", "resource")
	snatWaiting   = describe("snat_waiting_ports", "Ports for which their router has no public port left.")
	secretsKeyUp  = describe("secrets_key_up", "Whether the server has the key of what the database holds sealed.")
	expiry        = describe("certificate_expiry_timestamp_seconds", "When a certificate or revocation list of a listener or pool expires.",
		"loadbalancer", "user", "secret", "use")
)

// censusCollector reads the database at each scrape.
type censusCollector struct{ server *Server }

func (censusCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		databaseUp, busUp, databaseFull, writesQueued, writesRefused, transactions, agentCount, objectCount, unscheduled, snatWaiting,
		secretsKeyUp, expiry,
	} {
		descriptions <- d
	}
}

func (c censusCollector) Collect(samples chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int, labels ...string) {
		samples <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	census, err := c.server.Core.TakeCensus(ctx)
	truth := map[bool]int{true: 1}
	gauge(busUp, truth[c.server.Bus.Connected()])
	load := c.server.Core.Store.Load()
	gauge(databaseFull, truth[load.Full])
	gauge(writesQueued, int(load.Queued))
	samples <- prometheus.MustNewConstMetric(writesRefused, prometheus.CounterValue, float64(load.RefusedFull), "disk_full")
	samples <- prometheus.MustNewConstMetric(writesRefused, prometheus.CounterValue, float64(load.RefusedBusy), "queue_full")
	samples <- prometheus.MustNewConstMetric(writesRefused, prometheus.CounterValue, float64(load.RefusedLate), "deadline")
	if gauge(databaseUp, truth[err == nil]); err != nil {
		return
	}
	samples <- prometheus.MustNewConstMetric(transactions, prometheus.CounterValue, float64(census.Transactions))
	gauge(snatWaiting, census.PortsWithoutSNAT)
	gauge(secretsKeyUp, truth[!census.LacksSecretsKey])
	for _, c := range census.Certificates {
		if !c.Expires.IsZero() {
			gauge(expiry, int(c.Expires.Unix()), c.BalancerID, c.UserID, c.SourceID, string(c.Use))
		}
	}
	for group, count := range census.Agents {
		gauge(agentCount, count, string(group.Type), group.State)
	}
	for resource, count := range census.Objects {
		gauge(objectCount, count, resource)
	}
	for resource, count := range census.Unscheduled {
		gauge(unscheduled, count, resource)
	}
}
