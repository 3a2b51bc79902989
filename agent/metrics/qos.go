package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

var policedPackets = prometheus.NewDesc("neutrino_qos_dropped_packets_total",
	"Packets that this host dropped because a port, a floating IP, a router's gateway or a VIP was over a limit.", []string{"kind", "id", "direction"}, nil)

// policedObject can have limits. Its series start with its policy or, failing that, with its first drop.
type policedObject struct {
	kind, id  string
	hasPolicy bool
}

type policedObjects map[model.Number]policedObject

func namePoliced(replica *state.Replica) policedObjects {
	objects := policedObjects{}
	add := func(number model.Number, kind, id, policyID, networkID string) {
		network := replica.Networks.Get(nil, networkID)
		objects[number] = policedObject{kind, id, policyID != "" || network != nil && network.QoSPolicyID != ""}
	}
	addFloating := func(port *model.Port) {
		for i := 0; port != nil && i < len(port.FloatingIPs); i++ {
			floating := &port.FloatingIPs[i]
			add(floating.Number, "floating_ip", floating.ID, floating.QoSPolicyID, floating.NetworkID)
		}
	}
	for _, id := range replica.Devices.IDs() {
		if port := replica.Ports.Get(nil, id); port != nil {
			add(port.Number, "port", id, port.QoSPolicyID, port.NetworkID)
			addFloating(port)
		}
	}
	for _, id := range replica.Balancers.IDs() {
		balancer := replica.Balancers.Get(nil, id)
		add(balancer.Number, "load_balancer", id, "", balancer.VIPNetworkID)
		addFloating(replica.Ports.Get(nil, balancer.VIPPortID))
	}
	for _, id := range replica.Routers.IDs() {
		if router := replica.Routers.Get(nil, id); router.Gateway != nil {
			add(router.Number, "router", id, router.Gateway.QoSPolicyID, router.Gateway.NetworkID)
			for _, forwarded := range router.ForwardedIPs {
				add(forwarded.Number, "floating_ip", forwarded.ID, forwarded.QoSPolicyID, router.Gateway.NetworkID)
			}
		}
	}
	return objects
}

func (objects policedObjects) collect(out chan<- prometheus.Metric, counters map[loader.CounterKey]loader.Counter) {
	for number, object := range objects {
		if counter, counted := counters[loader.CounterKey{Object: number}]; counted && (object.hasPolicy || counter.PolicedIn+counter.PolicedOut > 0) {
			out <- prometheus.MustNewConstMetric(policedPackets, prometheus.CounterValue, float64(counter.PolicedIn), object.kind, object.id, string(model.Ingress))
			out <- prometheus.MustNewConstMetric(policedPackets, prometheus.CounterValue, float64(counter.PolicedOut), object.kind, object.id, string(model.Egress))
		}
	}
}
