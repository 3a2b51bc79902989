package qos

import (
	"net/netip"

	"neutrino/agent/plan"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// PublicAddress is a floating IP, a router's gateway, or a VIP on an external network.
type PublicAddress struct {
	Number   model.Number
	PolicyID string
	Imposed  bool
	Network  *model.Network
	Address  netip.Addr
	// Table is the routing table whose route to Address names the host that keeps the limits. It is zero if the traffic ends at one port.
	Table model.Number
}

// Put returns the flags by which packets find its entry, if it needs one. While a policy has yet to
// arrive, a new address stays out of service, and one that is in service keeps the entry that it had.
func (a PublicAddress) Put(d plan.Draft) (flags uint8) {
	terms, err := Of(d.Replica, d.View, a.PolicyID, a.Imposed, a.Network)
	d.Fail(err)
	if terms == (Terms{}) && err == nil {
		return 0
	}
	tables.PublicQoS.Put(d.Entries, a.Number, loader.PublicQoS{
		Sent: terms.Sent, Received: terms.Received, Marking: terms.Marking, Router: a.Table, Outside: loader.NewAddressKey(a.Network.VNI, a.Address),
	})
	tables.Counters.Put(d.Entries, loader.CounterKey{Object: a.Number}, loader.Present{})
	if a.Table != 0 && (terms.Received != loader.Limits{} || err != nil) {
		return loader.QoSAtPort | loader.QoSOnArrival
	}
	return loader.QoSAtPort
}
