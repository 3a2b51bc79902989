package agent

import (
	"net/netip"

	"neutrino/agent/apply"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// inherit keeps in force the old entries of the objects that this agent has never been able to plan.
// It returns their plans.
func (p *plans) inherit() (heirs []*plan) {
	estates := map[string]*apply.Estate{}
	for name, failed := range p.byName {
		if failed.planErr != nil && !failed.claims && p.replica.Has(failed.object) {
			estates[name], heirs = estateOf(p.replica, failed.task), append(heirs, failed)
		}
	}
	if len(estates) > 0 {
		p.applier.Inherit(estates)
	}
	return heirs
}

func estateOf(replica *state.Replica, of task) *apply.Estate {
	estate := &apply.Estate{}
	switch id := of.object.ID; of.object.Kind {
	case state.KindWiring:
		estate.Host = true
		for _, link := range replica.Wiring.Get(nil, id).Physical {
			estate.Devices = append(estate.Devices, link.Ifindex)
		}
	case state.KindNetwork:
		network := replica.Networks.Get(nil, id)
		estate.Numbers, estate.VNI = []uint32{network.Number}, network.VNI
		if self := replica.Hosts.Get(nil, replica.Self); self != nil {
			estate.Endpoints = []loader.EndpointKey{loader.NewEndpointKey(network.VNI, self.MAC)}
		}
	case state.KindGroup:
		estate.RuleOwners = []uint32{replica.Groups.Get(nil, id).Number}
	case state.KindRouter:
		estate.Numbers = []uint32{replica.Routers.Get(nil, id).Number}
	case state.KindPort:
		if of.by.name == "l3" {
			return translationEstate(replica, replica.Ports.Get(nil, id))
		}
		return portEstate(replica, replica.Ports.Get(nil, id))
	case state.KindBalancer:
		return balancerEstate(replica, replica.Balancers.Get(nil, id))
	}
	return estate
}

func vniOf(replica *state.Replica, port *model.Port) uint32 {
	if network := replica.Networks.Get(nil, port.NetworkID); network != nil {
		return network.VNI
	}
	return 0
}

func portEstate(replica *state.Replica, port *model.Port) *apply.Estate {
	vni := vniOf(replica, port)
	estate := &apply.Estate{Numbers: []uint32{port.Number}, Endpoints: []loader.EndpointKey{loader.NewEndpointKey(vni, port.MAC)}}
	if device := replica.Devices.Get(nil, port.ID); device != nil {
		estate.Devices = []uint32{device.Ifindex}
	}
	var sources []netip.Prefix
	for _, fixed := range port.FixedIPs {
		sources = append(sources, netip.PrefixFrom(fixed.Address, fixed.Address.BitLen()))
	}
	for _, pair := range port.AddressPairs {
		sources = append(sources, pair.Prefix)
		estate.Endpoints = append(estate.Endpoints, loader.NewEndpointKey(vni, pair.MAC))
		estate.Addresses = append(estate.Addresses, loader.NewAddressKey(vni, pair.Prefix.Addr()))
	}
	for _, group := range port.SecurityGroupIDs {
		for _, source := range sources {
			estate.Memberships = append(estate.Memberships, loader.NewPrefixKey(replica.GroupNumber(nil, group), source))
		}
	}
	return estate
}

func translationEstate(replica *state.Replica, port *model.Port) *apply.Estate {
	estate := &apply.Estate{Lessee: port.Number, LesseeAt: loader.NewEndpointKey(vniOf(replica, port), port.MAC)}
	for _, floating := range port.FloatingIPs {
		estate.Numbers = append(estate.Numbers, floating.Number)
	}
	return estate
}

func balancerEstate(replica *state.Replica, balancer *model.LoadBalancer) *apply.Estate {
	estate := &apply.Estate{Numbers: []uint32{balancer.Number}}
	for _, listener := range balancer.Listeners {
		estate.Numbers = append(estate.Numbers, listener.Number)
	}
	for _, pool := range balancer.Pools {
		estate.Numbers = append(estate.Numbers, pool.Number)
	}
	if port := replica.Ports.Get(nil, balancer.VIPPortID); port != nil {
		estate.Endpoints = []loader.EndpointKey{loader.NewEndpointKey(vniOf(replica, port), port.MAC)}
	}
	return estate
}
