package metrics

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

type series struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
	value       func(reading) uint64
}

// reading is what the kernel has for one object.
type reading struct {
	loader.Counter
	refused uint64
	flows   uint32
}

// subject is a kind of counted object, with its metrics.
type subject struct {
	prefix string
	labels []string
	series []series
}

func (s subject) with(name string, kind prometheus.ValueType, help string, value func(reading) uint64) subject {
	s.series = append(s.series, series{prometheus.NewDesc(s.prefix+name, help, s.labels, nil), kind, value})
	return s
}

func newSubject(prefix, noun string, labels ...string) subject {
	const total = prometheus.CounterValue
	return subject{prefix: prefix, labels: labels}.
		with("received_packets_total", total, "Packets that "+noun+" received.", func(r reading) uint64 { return r.PacketsIn }).
		with("received_bytes_total", total, "Bytes of the IP packets that "+noun+" received.", func(r reading) uint64 { return r.BytesIn }).
		with("sent_packets_total", total, "Packets that "+noun+" sent.", func(r reading) uint64 { return r.PacketsOut }).
		with("sent_bytes_total", total, "Bytes of the IP packets that "+noun+" sent.", func(r reading) uint64 { return r.BytesOut })
}

func (s subject) withConnections() subject {
	return s.with("connections_total", prometheus.CounterValue, "Connections accepted.", func(r reading) uint64 { return r.Connections }).
		with("active_connections", prometheus.GaugeValue, "Open connections.", func(r reading) uint64 { return uint64(max(r.Active, 0)) })
}

func (s subject) withFlows() subject {
	return s.with("flows", prometheus.GaugeValue, "Entries in the map flows that count against the quota.", func(r reading) uint64 { return uint64(r.flows) })
}

func (s subject) collect(out chan<- prometheus.Metric, r reading, labels ...string) {
	for _, one := range s.series {
		out <- prometheus.MustNewConstMetric(one.description, one.kind, float64(one.value(r)), labels...)
	}
}

var (
	portTraffic      = newSubject("neutrino_port_", "a port's workload", "network", "port").withFlows()
	floatingTraffic  = newSubject("neutrino_floating_ip_", "a floating IP", "address", "floating_ip", "port")
	forwardedTraffic = newSubject("neutrino_port_forwarding_", "a port forwarding", "floating_ip", "port", "port_forwarding")
	memberTraffic    = newSubject("neutrino_lb_member_", "a member on this host", "loadbalancer", "listener", "member").withConnections()
	listenerTraffic  = newSubject("neutrino_lb_listener_", "a listener's members on this host", "loadbalancer", "listener", "vip").
				withConnections().withFlows().
				with("refused_total", prometheus.CounterValue, "Clients that this host turned away.", func(r reading) uint64 { return r.refused })
)

var (
	portInfo   = prometheus.NewDesc("neutrino_port_info", "Always 1. It names a port of this host.", []string{"port", "name", "address", "project"}, nil)
	memberInfo = prometheus.NewDesc("neutrino_lb_member_info", "Always 1. It names a member that this host serves or may check.",
		[]string{"member", "name", "address", "loadbalancer", "loadbalancer_name"}, nil)
)

// counterNames gives the labels of the objects that the programs count, by their numbers.
type counterNames struct {
	ports, floatingIPs, forwardings, listeners map[model.Number][]string
	members                                    map[model.Number]string
	// portInfos and memberInfos have the labels of the info metrics. checked are the members that this host may check.
	portInfos, memberInfos map[model.Number][]string
	checked                map[model.Number]bool
	policed                policedObjects
}

func nameCounters(replica *state.Replica) *counterNames {
	type labels = map[model.Number][]string
	names := &counterNames{labels{}, labels{}, labels{}, labels{}, map[model.Number]string{}, labels{}, labels{}, map[model.Number]bool{}, namePoliced(replica)}
	for _, id := range replica.Devices.IDs() {
		if port := replica.Ports.Get(nil, id); port != nil {
			names.ports[port.Number] = []string{port.NetworkID, id}
			address := ""
			if len(port.FixedIPs) > 0 {
				address = port.FixedIPs[0].Address.String()
			}
			names.portInfos[port.Number] = []string{id, cmp.Or(port.Name, address, id), address, port.ProjectID}
			for _, floating := range port.FloatingIPs {
				names.floatingIPs[floating.Number] = []string{floating.Address.String(), floating.ID, id}
			}
			for _, forwarding := range port.Forwardings {
				names.forwardings[forwarding.Number] = []string{forwarding.FloatingIPID, id, forwarding.ID}
			}
		}
	}
	for _, id := range replica.Balancers.IDs() {
		balancer := replica.Balancers.Get(nil, id)
		for _, listener := range balancer.Listeners {
			names.listeners[listener.Number] = []string{id, listener.ID, balancer.VIP.String()}
		}
		// The programs know a load balancer's proxies as its members.
		for _, proxy := range balancer.Proxies {
			if entry := replica.Ports.Get(nil, proxy.PortID); entry != nil {
				names.members[entry.Number] = entry.ID
				names.memberInfos[entry.Number] = []string{entry.ID, "proxy on " + proxy.Host, balancer.VIP.String(), id, cmp.Or(balancer.Name, id)}
			}
		}
		for _, pool := range balancer.Pools {
			for _, member := range pool.Members {
				address := netip.AddrPortFrom(member.Address, member.Port).String()
				names.members[member.Number] = member.ID
				names.memberInfos[member.Number] = []string{member.ID, cmp.Or(member.Name, address), address, id, cmp.Or(balancer.Name, id)}
				if slices.Contains(balancer.Hosts, replica.Self) {
					names.checked[member.Number] = true
				}
			}
		}
	}
	return names
}

// trafficCollector reads the programs' counters at each scrape. A series lasts as long as its object is on this host.
type trafficCollector struct {
	meters Meters
	names  atomic.Pointer[counterNames]
}

func (*trafficCollector) Describe(out chan<- *prometheus.Desc) {
	for _, one := range slices.Concat(portTraffic.series, floatingTraffic.series, forwardedTraffic.series, memberTraffic.series, listenerTraffic.series) {
		out <- one.description
	}
	out <- portInfo
	out <- memberInfo
	out <- policedPackets
}

func (c *trafficCollector) Collect(out chan<- prometheus.Metric) {
	names := c.names.Load()
	if names == nil {
		return
	}
	counters, countersErr := c.meters.ReadCounters()
	flows, flowsErr := c.meters.FlowCounts()
	if err := errors.Join(countersErr, flowsErr); err != nil {
		out <- prometheus.NewInvalidMetric(portTraffic.series[0].description, err)
		return
	}
	names.policed.collect(out, counters)
	listeners, served, members := map[model.Number]reading{}, map[model.Number]bool{}, maps.Clone(names.checked)
	for key, counter := range counters {
		if labels := names.ports[key.Object]; labels != nil {
			portTraffic.collect(out, reading{Counter: counter, flows: flows[key.Object]}, labels...)
		} else if labels := names.floatingIPs[key.Object]; labels != nil {
			floatingTraffic.collect(out, reading{Counter: counter}, labels...)
		} else if labels := names.forwardings[key.Object]; labels != nil {
			forwardedTraffic.collect(out, reading{Counter: counter}, labels...)
		} else if labels := names.listeners[key.Object]; labels != nil {
			sum := listeners[key.Object]
			if sum.flows = flows[key.Object]; key.Member == 0 {
				sum.refused = counter.Connections
			} else {
				sum.Add(counter)
			}
			listeners[key.Object] = sum
			if member := names.members[key.Member]; member != "" {
				served[key.Object], members[key.Member] = true, true
				memberTraffic.collect(out, reading{Counter: counter}, labels[0], labels[1], member)
			}
		}
	}
	for _, labels := range names.portInfos {
		out <- prometheus.MustNewConstMetric(portInfo, prometheus.GaugeValue, 1, labels...)
	}
	for number := range members {
		out <- prometheus.MustNewConstMetric(memberInfo, prometheus.GaugeValue, 1, names.memberInfos[number]...)
	}
	for number, sum := range listeners {
		// Every host that can reach a listener has its counters. Most have nothing to say.
		if served[number] || sum != (reading{}) {
			listenerTraffic.collect(out, sum, names.listeners[number]...)
		}
	}
}
