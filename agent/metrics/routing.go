package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/hostnet"
)

var nextHopsMetric = prometheus.NewDesc("neutrino_gateway_default_next_hops",
	"Working next hops of the default route, on a host with routed networks.", []string{"ip_version"}, nil)

// routingCollector reads the host's routes at each scrape, since the loop must not wait for the kernel's lock on them.
type routingCollector struct{ routed atomic.Bool }

func (*routingCollector) Describe(out chan<- *prometheus.Desc) { out <- nextHopsMetric }

func (c *routingCollector) Collect(out chan<- prometheus.Metric) {
	var defaults hostnet.DefaultRoutes
	if c.routed.Load() {
		var err error
		if defaults, err = hostnet.ReadDefaultRoutes(); err != nil {
			out <- prometheus.NewInvalidMetric(nextHopsMetric, err)
			return
		}
	}
	out <- prometheus.MustNewConstMetric(nextHopsMetric, prometheus.GaugeValue, float64(len(defaults.IPv4)), "4")
	out <- prometheus.MustNewConstMetric(nextHopsMetric, prometheus.GaugeValue, float64(len(defaults.IPv6)), "6")
}
