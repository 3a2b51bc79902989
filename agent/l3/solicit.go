package l3

import (
	"net/netip"

	"neutrino/agent/hostnet"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

const ethernetHeaderSize = 14

// isPort reports whether the address is a bound port's, which the programs reach without asking.
func (r *resolver) isPort(key loader.AddressKey) bool {
	replica := r.env.Replica
	for _, id := range replica.AddressPorts.Get(nil, state.AddressID(r.network(key.Vni).ID, key.Ip.Addr())) {
		if replica.Ports.Get(nil, id).Host != "" {
			return true
		}
	}
	return false
}

// isShared reports whether ports have the address as a pair, or one reserves it.
func (r *resolver) isShared(key loader.AddressKey) bool {
	replica, network := r.env.Replica, r.network(key.Vni)
	if network == nil {
		return false
	}
	id := state.AddressID(network.ID, key.Ip.Addr())
	return len(replica.PairPorts.Get(nil, id))+len(replica.AddressPorts.Get(nil, id)) > 0
}

// solicitation returns the frame that asks for the address, or nil if no answer could
// reach this host: it has no bridged link to the physical network, or no router on the tunnelled one.
func (r *resolver) solicitation(key loader.AddressKey) []byte {
	p, target := planner{plan.Draft{Replica: r.env.Replica}}, key.Ip.Addr()
	network := r.network(key.Vni)
	if network == nil {
		return nil
	}
	if network.Type.IsPhysical() {
		self := p.Hosts.Get(nil, p.Self)
		if !self.HasLink(network) || p.Routes(network) {
			return nil
		}
		return solicit(self.MAC, netip.IPv4Unspecified(), target)
	}
	routerIDs := network.RouterIDs
	if network.External {
		routerIDs = p.Routers.IDs()
	}
	// A neighbour's router asks only where no other is, since its project can take it away before the answer.
	var frame []byte
	best := model.Stranger
	for _, id := range routerIDs {
		router := p.Routers.Get(nil, id)
		if router == nil {
			continue
		}
		for _, port := range p.attachments(router) {
			if port.network != network {
				continue
			}
			for _, subnet := range port.subnets() {
				source := port.sourceFor(subnet)
				if onLink := subnet.CIDR.Contains(target) || subnet.GatewayIP == target; !onLink || !source.IsValid() {
					continue
				}
				standing := network.StandingOf(router.ProjectID, model.FixedIP{SubnetID: subnet.ID, Address: source}, network.ProjectID)
				if frame == nil || standing > best {
					frame, best = solicit(port.MAC, source, target), standing
				}
			}
		}
	}
	return frame
}

// solicit uses source for IPv4. IPv6 is always asked from mac's link-local address.
func solicit(mac model.MAC, source, target netip.Addr) []byte {
	if target.Is6() {
		return hostnet.NeighbourSolicitation(mac, target)
	}
	return hostnet.ARPRequest(mac, source, target, 0)
}
