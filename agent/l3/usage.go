package l3

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/loader"
)

var (
	snatPortsMetric = prometheus.NewDesc("neutrino_snat_ports",
		"Source ports that are leased to a port of this host.", []string{"port", "router"}, nil)
	snatFlowsMetric = prometheus.NewDesc("neutrino_snat_flows",
		"Established flows that used those source ports, at the last sweep.", []string{"port", "router"}, nil)
)

type leased struct {
	key      loader.SNATLeaseKey
	routerID string
	ports    int
}

// usage exports how much of SNAT this host's ports use.
type usage struct {
	reports manager.Reports

	mu     sync.Mutex
	leases map[string][]leased // by port
}

func newUsage(env manager.Env) *usage {
	u := &usage{reports: env.Reports, leases: map[string][]leased{}}
	env.Metrics.MustRegister(u)
	return u
}

func (u *usage) portApplied(p planner, portID string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.leases, portID)
	port := p.Ports.Get(nil, portID)
	if port == nil || port.Host != p.Self {
		return
	}
	for _, lease := range port.SNAT {
		if router := p.Routers.Get(nil, lease.RouterID); router != nil {
			key := loader.SNATLeaseKey{Port: port.Number, Router: router.Number}
			u.leases[portID] = append(u.leases[portID], leased{key, router.ID, len(lease.Blocks) * model.SNATBlockSize})
		}
	}
}

func (u *usage) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- snatPortsMetric
	descriptions <- snatFlowsMetric
}

func (u *usage) Collect(metrics chan<- prometheus.Metric) {
	flows := u.reports.SNATFlows()
	u.mu.Lock()
	defer u.mu.Unlock()
	for portID, leases := range u.leases {
		for _, l := range leases {
			metrics <- prometheus.MustNewConstMetric(snatPortsMetric, prometheus.GaugeValue, float64(l.ports), portID, l.routerID)
			metrics <- prometheus.MustNewConstMetric(snatFlowsMetric, prometheus.GaugeValue, float64(flows[l.key]), portID, l.routerID)
		}
	}
}
