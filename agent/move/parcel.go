package move

import (
	"errors"
	"net/netip"

	"neutrino/agent/connsync"
	"neutrino/control/model"
	"neutrino/loader"
)

func (m *Mover) affinities() loader.Table[loader.AffinityKey, loader.Affinity] {
	return loader.TableOf[loader.AffinityKey, loader.Affinity](m.env.Tables, "affinities")
}

func (m *Mover) pack(port *model.Port, parcel *packing) error {
	var flowsErr error
	if parcel.Outcome = connsync.LetGo; !parcel.read {
		parcel.flows, flowsErr = m.edges.Dataplane.FlowsOf(port.Number)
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
	return errors.Join(flowsErr, err)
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
	parcel.Flows, parcel.Affinities = loader.PackFlows(p.flows), map[loader.AffinityKey]loader.Affinity{}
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
	slicesErr := m.env.Reports.TendSlices(orders)
	flows, err := m.edges.Dataplane.AdoptPortFlows(port.Number, parcel.Flows)
	for key, affinity := range parcel.Affinities {
		affinity.LastSeen += loader.Now()
		err = errors.Join(err, m.affinities().Put(key, affinity))
	}
	m.env.Log.Info("taking a port over", "port", port.ID, "flows", flows)
	return errors.Join(slicesErr, err)
}
