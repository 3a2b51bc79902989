package lb

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// putGroups has the VIP's security groups filter its clients. One that has yet to arrive allows nothing.
func (p planner) putGroups(vip loader.AddressKey) {
	if len(p.balancer.SecurityGroupIDs) == 0 {
		return
	}
	var numbers []model.Number
	for _, id := range p.balancer.SecurityGroupIDs {
		if number := p.GroupNumber(p.View, id); number != 0 {
			numbers = append(numbers, number)
		}
	}
	var list loader.GroupList
	copy(list.Groups[:], numbers) // the server allows a port no more
	tables.VIPGroups.Put(p.Entries, vip, list)
}

// admitProbes lets what probe ports send to the member pass the groups of the port that has its
// address, provided that this port is the load balancer's project's, or of one that was chosen for the member.
func (p planner) admitProbes(pool *model.Pool, member placedMember) {
	network := p.Networks.Get(p.View, member.NetworkID)
	if network == nil {
		return
	}
	admit := func(end model.End, address netip.Addr, protocol uint8, port uint16) {
		project := p.balancer.ProjectID
		if slices.Contains(member.Owners, end.Owner) {
			project = end.Owner
		}
		tables.ProbeTargets.Put(p.Entries, loader.ProbeTarget{
			Vni: network.VNI, Project: loader.ProjectDigest(project), Address: loader.IPOf(address), Protocol: protocol, Port: port,
		}, true)
	}
	// A relayed member may be an address pair. Behind proxies, its groups decide.
	for _, listener := range p.balancer.Listeners {
		if member.entry.Relayed && listener.PoolID == pool.ID && p.balancer.Provider != model.ProviderHAProxy {
			admit(member.served, member.Address, listener.IPProtocol, member.Port)
		}
	}
	address, port := cmp.Or(member.MonitorAddress, member.Address), cmp.Or(member.MonitorPort, member.Port)
	elsewhere := !member.entry.Relayed && member.port != nil && address == member.Address && member.entry.Place.Ifindex == 0
	if pool.Monitor == nil || elsewhere {
		return
	}
	switch pool.Monitor.Type {
	case "UDP-CONNECT":
		admit(member.probed, address, unix.IPPROTO_UDP, port)
		fallthrough // it pings too
	case "PING":
		const echo4, echo6 = 8 << 8, 128 << 8
		if address.Is4() {
			admit(member.probed, address, unix.IPPROTO_ICMP, echo4)
		} else {
			admit(member.probed, address, unix.IPPROTO_ICMPV6, echo6)
		}
	default:
		admit(member.probed, address, unix.IPPROTO_TCP, port)
	}
}
