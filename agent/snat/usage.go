package snat

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/loader"
)

var (
	byPort      = []string{"port", "router"}
	portsMetric = prometheus.NewDesc("neutrino_snat_ports", "Public ports that a port of this host holds.", byPort, nil)
	flowsMetric = prometheus.NewDesc("neutrino_snat_flows", "Established flows that used those public ports, at the last sweep.", byPort, nil)
	earlyMetric = prometheus.NewDesc("neutrino_snat_early_reuses_total",
		"Flows that got a public port before it had rested, because no other was left.", byPort, nil)
	spareMetric = prometheus.NewDesc("neutrino_snat_spare_ports", "Public ports that this host can give out without asking the server.", []string{"router"}, nil)
)

type portUsage struct {
	key              loader.SNATLeaseKey
	portID, routerID string
	ports            int
	earlyReuses      uint64
}

type reading struct {
	ports []portUsage
	spare map[string]int
}

// usage exports the last round's measurements.
type usage struct {
	reports manager.Reports
	last    atomic.Pointer[reading]
}

func newUsage(env manager.Env) *usage {
	u := &usage{reports: env.Reports}
	u.last.Store(&reading{})
	env.Metrics.MustRegister(u)
	return u
}

func (u *usage) publish(stakes map[model.Number]*stake) {
	next := &reading{spare: map[string]int{}}
	for _, s := range stakes {
		routerID := s.routerIDs[s.router]
		if routerID == "" {
			continue
		}
		for number, port := range s.workloads {
			key := loader.SNATLeaseKey{Port: number, Router: s.router}
			next.ports = append(next.ports, portUsage{key, port.ID, routerID, s.slicesOf(number).Len() * model.SliceSize, s.holdings[number].EarlyReuses})
			next.spare[routerID] = s.spare * model.SliceSize
		}
	}
	u.last.Store(next)
}

func (u *usage) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{portsMetric, flowsMetric, earlyMetric, spareMetric} {
		descriptions <- description
	}
}

func (u *usage) Collect(metrics chan<- prometheus.Metric) {
	last, flows := u.last.Load(), u.reports.SNATFlows()
	for _, p := range last.ports {
		metrics <- prometheus.MustNewConstMetric(portsMetric, prometheus.GaugeValue, float64(p.ports), p.portID, p.routerID)
		metrics <- prometheus.MustNewConstMetric(flowsMetric, prometheus.GaugeValue, float64(flows[p.key]), p.portID, p.routerID)
		metrics <- prometheus.MustNewConstMetric(earlyMetric, prometheus.CounterValue, float64(p.earlyReuses), p.portID, p.routerID)
	}
	for routerID, spare := range last.spare {
		metrics <- prometheus.MustNewConstMetric(spareMetric, prometheus.GaugeValue, float64(spare), routerID)
	}
}
