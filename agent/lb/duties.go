package lb

import (
	"cmp"
	"encoding/binary"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/control/model"
)

// duty is work that one of a load balancer's first two hosts does, and the other takes over as it would a gateway.
type duty byte

const (
	dutyCheck duty = iota + 1
	// dutyCheckLeader is for the members on the leader, which could not report its own loss.
	dutyCheckLeader
	dutyRelay
	// dutyFinish is for the connections that a host relayed while it was on duty.
	dutyFinish
)

// leader is the host that reports the load balancer's status and, while it is fit, checks most members and relays.
func leader(balancer *model.LoadBalancer) string {
	if len(balancer.Hosts) == 0 {
		return ""
	}
	return balancer.Hosts[0]
}

// linkTo returns the link that a probe port on the member's network depends on.
func (t topology) linkTo(member *model.Member) (link election.Link, vlan uint16) {
	if network := t.Networks.Get(t.View, member.NetworkID); network != nil && network.Type.IsPhysical() {
		return election.LinkOf(network.PhysicalNetwork), network.VLAN
	}
	return 0, 0
}

// candidates are the hosts that keep a probe port for the member: the leader, and the next that reaches its network.
func (t topology) candidates(balancer *model.LoadBalancer, member *model.Member) (hosts []string) {
	network := t.Networks.Get(t.View, member.NetworkID)
	for i, name := range balancer.Hosts {
		if i == 0 || len(hosts) < 2 && network != nil && (!network.Type.IsPhysical() || t.Hosts.Get(t.View, name).HasLink(network)) {
			hosts = append(hosts, name)
		}
	}
	return hosts
}

// group is that of the work for the members on one link. It has no VNI, unlike that of any address.
func (t topology) group(balancer *model.LoadBalancer, member *model.Member, work duty) election.Group {
	group := election.Group{NeedsAgent: work == dutyCheck || work == dutyCheckLeader}
	group.Link, group.VLAN = t.linkTo(member)
	group.Key.Ip.Bytes[0] = byte(work)
	binary.BigEndian.PutUint32(group.Key.Ip.Bytes[1:], balancer.Number)
	binary.BigEndian.PutUint32(group.Key.Ip.Bytes[5:], group.Link)
	return group
}

// onDuty returns the host that does the work for the member now.
func (t topology) onDuty(balancer *model.LoadBalancer, member *model.Member, work duty) string {
	hosts := t.candidates(balancer, member)
	if work == dutyCheckLeader {
		slices.Reverse(hosts)
	}
	return t.Elect(t.group(balancer, member, work), hosts...)
}

// checks reports whether this host checks the member now.
func (t topology) checks(balancer *model.LoadBalancer, member placedMember) bool {
	work := dutyCheck
	if !member.entry.Relayed && member.port != nil && member.port.Host == leader(balancer) {
		work = dutyCheckLeader
	}
	return slices.Contains(t.candidates(balancer, member.Member), t.Self) && t.onDuty(balancer, member.Member, work) == t.Self
}

// relayPort returns the probe port that relays to the member now, or nil.
func (t topology) relayPort(balancer *model.LoadBalancer, member *model.Member) *model.Port {
	host := t.onDuty(balancer, member, dutyRelay)
	// Without a witness, both can be fit and yet have no tunnel between them.
	if t.LostHosts.Get(t.View, host) != nil && slices.Contains(t.candidates(balancer, member), t.Self) {
		host = t.Self
	}
	port := cmp.Or(t.probePort(host, member.SubnetID), t.probePort(leader(balancer), member.SubnetID))
	if port == nil || port.Status == model.StatusDown {
		// A host that has just got the duty has yet to plug its port.
		for _, other := range t.relays(balancer, member) {
			if t.LostHosts.Get(t.View, other.Name) == nil {
				return t.probePort(other.Name, member.SubnetID)
			}
		}
	}
	return port
}

// relays returns the hosts that may have connections to a relayed member, in the order of their numbers.
func (t topology) relays(balancer *model.LoadBalancer, member *model.Member) (hosts []*model.Host) {
	for _, name := range slices.Concat(balancer.Hosts, balancer.FormerHosts) {
		host, port := t.Hosts.Get(t.View, name), t.probePort(name, member.SubnetID)
		if host != nil && host.KeepsRelaying && port != nil && port.Status == model.StatusActive {
			hosts = append(hosts, host)
		}
	}
	slices.SortFunc(hosts, func(a, b *model.Host) int { return cmp.Compare(a.Number, b.Number) })
	return hosts
}

// nextRelay returns the host that this one asks about a connection which it does not know, or 0. One that is less
// fit than this one is passed over, or it would keep the datagrams that it can no longer deliver.
func (t topology) nextRelay(balancer *model.LoadBalancer, member *model.Member, onDuty string) uint16 {
	hosts := t.relays(balancer, member)
	if onDuty != t.Self {
		own := slices.IndexFunc(hosts, func(host *model.Host) bool { return host.Name == t.Self })
		if own < 0 {
			return 0
		}
		hosts = hosts[own+1:]
	}
	for _, host := range hosts {
		group := t.group(balancer, member, dutyFinish)
		binary.BigEndian.PutUint16(group.Key.Ip.Bytes[9:], host.Number)
		if host.Name != onDuty && t.LostHosts.Get(t.View, host.Name) == nil && t.Elect(group, host.Name, t.Self) == host.Name {
			return host.Number
		}
	}
	return 0
}
