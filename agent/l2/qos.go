package l2

import (
	"neutrino/agent/apply"
	"neutrino/agent/qos"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// setQoS gives a port's entry its limits and its mark. While a policy has yet to arrive, a new port
// stays closed, and one that is open keeps what it had.
func (p planner) setQoS(entry *loader.Port, port *model.Port, network *model.Network, device *state.Device) {
	// It carries the health checks of every load balancer on its subnet.
	if port.DeviceOwner == model.OwnerProbe {
		return
	}
	terms, err := qos.Of(p.Replica, p.View, port.QoSPolicyID, port.QoSImposed, network)
	terms.Tighten(device.Sent, device.Received)
	entry.Bits, entry.Packets, entry.Received, entry.Marking = terms.Sent.Bits, terms.Sent.Packets, terms.Received, terms.Marking
	if err == nil {
		return
	}
	p.Fail(err)
	tables.Ports.PutFallback(p.Entries, device.Ifindex, func(old loader.Port, _ apply.Written) loader.Port {
		kept := *entry
		kept.Bits, kept.Packets, kept.Received, kept.Marking = old.Bits, old.Packets, old.Received, old.Marking
		return kept
	})
}
