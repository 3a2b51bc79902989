package lb

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	memberLabels = []string{"loadbalancer", "listener", "member"}

	receivedBytes = prometheus.NewDesc("neutrino_lb_member_received_bytes_total",
		"Bytes of the IP packets that a listener has sent to a member on this host.", memberLabels, nil)
	sentBytes = prometheus.NewDesc("neutrino_lb_member_sent_bytes_total",
		"Bytes of the IP packets that a member on this host has sent to a listener's clients.", memberLabels, nil)
	connections = prometheus.NewDesc("neutrino_lb_member_connections_total",
		"Connections that a listener has given to a member on this host.", memberLabels, nil)
	activeConnections = prometheus.NewDesc("neutrino_lb_member_active_connections",
		"Open connections that a listener has given to a member on this host.", memberLabels, nil)
)

// memberMetrics serves the latest reading, so that a scrape never waits for the loop.
type memberMetrics struct{ members atomic.Pointer[[]MemberStats] }

func (m *memberMetrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{receivedBytes, sentBytes, connections, activeConnections} {
		out <- desc
	}
}

func (m *memberMetrics) Collect(out chan<- prometheus.Metric) {
	members := m.members.Load()
	if members == nil {
		return
	}
	for _, member := range *members {
		labels := []string{member.BalancerID, member.ListenerID, member.MemberID}
		out <- prometheus.MustNewConstMetric(receivedBytes, prometheus.CounterValue, float64(member.BytesIn), labels...)
		out <- prometheus.MustNewConstMetric(sentBytes, prometheus.CounterValue, float64(member.BytesOut), labels...)
		out <- prometheus.MustNewConstMetric(connections, prometheus.CounterValue, float64(member.TotalConnections), labels...)
		out <- prometheus.MustNewConstMetric(activeConnections, prometheus.GaugeValue, float64(member.ActiveConnections), labels...)
	}
}
