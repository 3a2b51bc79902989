package gateway

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/loader"
)

var (
	ownerMetric     = prometheus.NewDesc("neutrino_gateway_owner", "1 on each host that announces a router's or a VIP's address.", []string{"address", "kind", "vni"}, nil)
	announcedMetric = prometheus.NewDesc("neutrino_gateway_announced_addresses", "Addresses that this host announces on physical networks.", nil, nil)
	takeoversMetric = prometheus.NewDesc("neutrino_gateway_takeovers_total", "Router ports, VIPs and floating IPs that this host has taken from another.", nil, nil)
	unfitMetric     = prometheus.NewDesc("neutrino_gateway_unfit_links", "Physical networks on which this host is not fit to be a gateway.", nil, nil)
	peersMetric     = prometheus.NewDesc("neutrino_gateway_peers", "Probed peers, once for each physical network, by their standing.", []string{"standing"}, nil)
	copiedMetric    = prometheus.NewDesc("neutrino_gateway_copied_choices_total", "Changes to connection entries that were copied from other hosts.", nil, nil)
	failuresMetric  = prometheus.NewDesc("neutrino_gateway_copy_failures_total", "Failed attempts to copy connection entries from another host.", nil, nil)
)

// Describe implements prometheus.Collector.
func (w *Watcher) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- ownerMetric
	prometheus.DescribeByCollect(w, descriptions)
}

// Collect implements prometheus.Collector.
func (w *Watcher) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(metric *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
	}
	var announced, unfit float64
	status, peers := w.Status(), map[string]float64{}
	for _, host := range status.Standings {
		if host.Host != w.fabric.Load().Self.Name {
			peers[host.Standing]++
		} else if host.Standing != loader.StateFit.String() {
			unfit++
		}
	}
	for _, address := range status.Addresses {
		if !address.Announced {
			continue
		}
		// Floating IPs are left out, since most just follow their ports.
		if announced++; address.Kind != kindNames[loader.AddressFloating] {
			gauge(ownerMetric, 1, address.Address.String(), address.Kind, strconv.Itoa(int(address.VNI)))
		}
	}
	gauge(announcedMetric, announced)
	gauge(unfitMetric, unfit)
	metrics <- prometheus.MustNewConstMetric(takeoversMetric, prometheus.CounterValue, float64(w.takeovers.Load()))
	metrics <- prometheus.MustNewConstMetric(copiedMetric, prometheus.CounterValue, float64(w.Exchange.Learnt.Load()))
	metrics <- prometheus.MustNewConstMetric(failuresMetric, prometheus.CounterValue, float64(w.Exchange.Failures.Load()))
	for standing := range loader.StateFit + 1 {
		gauge(peersMetric, peers[standing.String()], standing.String())
	}
}
