package move

import (
	"errors"
	"net/netip"
	"slices"

	"neutrino/agent/connsync"
	"neutrino/control/model"
	"neutrino/loader"
)

func (m *Mover) affinities() loader.Table[loader.AffinityKey, loader.Affinity] {
	return loader.TableOf[loader.AffinityKey, loader.Affinity](m.env.Tables, "affinities")
}

// pack fills the parcel, and returns the flows as they are stored here.
func (m *Mover) pack(port *model.Port, parcel *packing) ([]loader.StoredFlow, error) {
	stored, flowsErr := m.edges.Dataplane.FlowsOf(port.Number)
	parcel.Outcome = connsync.LetGo
	for _, flow := range stored {
		parcel.Flows = append(parcel.Flows, flow.Flow)
	}
	holdings, err := m.env.Tables.Holdings().All()
	parcel.Slices = map[model.Number]model.SliceSet{}
	for lease, holding := range holdings {
		if lease.Port == port.Number {
			parcel.Slices[lease.Router] = holding.Slices.Words
		}
	}
	parcel.Affinities = map[loader.AffinityKey]loader.Affinity{}
	for _, key := range m.clientKeys(port) {
		if affinity := loader.Read[loader.Affinity](m.env.Tables, "affinities", key); affinity.Member != 0 {
			parcel.Affinities[key] = affinity
		}
	}
	return stored, errors.Join(flowsErr, err)
}

// clientKeys returns those under which pools may remember the port's own addresses.
func (m *Mover) clientKeys(port *model.Port) (keys []loader.AffinityKey) {
	var addresses []netip.Addr
	for _, fixed := range port.FixedIPs {
		addresses = append(addresses, fixed.Address)
	}
	for _, floating := range port.FloatingIPs {
		addresses = append(addresses, floating.Address)
	}
	balancers := m.env.Replica.Balancers
	for _, id := range balancers.IDs() {
		for _, pool := range balancers.Get(nil, id).Pools {
			for i := 0; pool.Persistence != nil && i < len(addresses); i++ {
				client := netip.PrefixFrom(addresses[i], min(pool.Persistence.PrefixBits, addresses[i].BitLen())).Masked()
				keys = append(keys, loader.AffinityKey{Pool: pool.Number, Client: loader.IPOf(client.Addr())})
			}
		}
	}
	return keys
}

// aged returns a copy whose times count from now, since hosts share no clock.
func (p *packing) aged() connsync.Parcel {
	parcel, now := p.Parcel, loader.Now()
	parcel.Flows, parcel.Affinities = slices.Clone(p.Flows), map[loader.AffinityKey]loader.Affinity{}
	for i := range parcel.Flows {
		parcel.Flows[i].LastSeen -= now
	}
	for key, affinity := range p.Affinities {
		affinity.LastSeen -= now
		parcel.Affinities[key] = affinity
	}
	return parcel
}

// unpack stores what the port's former host knew.
func (m *Mover) unpack(port *model.Port, parcel connsync.Parcel) error {
	m.edges.Moving(port.Number)
	var orders []loader.SliceOrder
	for router, set := range parcel.Slices {
		for slice := range set.All() {
			// This host may still have it from an earlier stay, with the sockets of that time.
			for _, verb := range []loader.SliceVerb{loader.SliceDrop, loader.SliceGive} {
				orders = append(orders, loader.SliceOrder{Verb: verb, Lease: loader.SNATLeaseKey{Port: port.Number, Router: router}, Slice: uint32(slice)})
			}
		}
	}
	flows := slices.DeleteFunc(parcel.Flows, func(flow loader.Flow) bool { return flow.Owner != port.Number })
	err := errors.Join(m.env.Reports.TendSlices(orders), m.edges.Dataplane.AdoptPortFlows(flows))
	for key, affinity := range parcel.Affinities {
		affinity.LastSeen += loader.Now()
		err = errors.Join(err, m.affinities().Put(key, affinity))
	}
	return err
}
