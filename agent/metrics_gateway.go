package agent

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/gateway"
)

var ownerMetric = prometheus.NewDesc("neutrino_gateway_owner",
	"1 on the host that announces a router's or a VIP's address.", []string{"address", "kind", "vni"}, nil)

// ownerCollector leaves out floating IPs, which mostly just follow their ports.
type ownerCollector struct{ watcher *gateway.Watcher }

func (ownerCollector) Describe(out chan<- *prometheus.Desc) { out <- ownerMetric }

func (c ownerCollector) Collect(out chan<- prometheus.Metric) {
	for _, held := range c.watcher.Status().Addresses {
		if held.Announced && held.Kind != "floating_ip" {
			out <- prometheus.MustNewConstMetric(ownerMetric, prometheus.GaugeValue, 1, held.Address.String(), held.Kind, strconv.Itoa(int(held.VNI)))
		}
	}
}
