package state

import (
	"net/netip"

	"neutrino/control/model"
)

// Topology is the replica as a model.Topology. View notes what is read, and may be nil.
type Topology struct {
	Replica *Replica
	View    *View
}

// Network implements model.Topology.
func (t Topology) Network(id string) *model.Network { return t.Replica.Networks.Get(t.View, id) }

// Router implements model.Topology.
func (t Topology) Router(id string) *model.Router { return t.Replica.Routers.Get(t.View, id) }

// PortAt implements model.Topology.
func (t Topology) PortAt(networkID string, address netip.Addr) *model.Port {
	if ids := t.Replica.AddressPorts.Get(t.View, AddressID(networkID, address)); len(ids) > 0 {
		return t.Replica.Ports.Get(t.View, ids[0])
	}
	return nil
}
