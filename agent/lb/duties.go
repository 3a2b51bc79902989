package lb

import (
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

// onDuty returns the host that does the work for the member now.
func (t topology) onDuty(balancer *model.LoadBalancer, member *model.Member, work duty) string {
	group, hosts := election.Group{NeedsAgent: work != dutyRelay}, t.candidates(balancer, member)
	if work == dutyCheckLeader {
		slices.Reverse(hosts)
	}
	// No address has VNI 0.
	group.Link, group.VLAN = t.linkTo(member)
	group.Key.Ip.Bytes[0] = byte(work)
	binary.BigEndian.PutUint32(group.Key.Ip.Bytes[1:], balancer.Number)
	binary.BigEndian.PutUint32(group.Key.Ip.Bytes[5:], group.Link)
	return t.Elect(group, hosts...)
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
	if port := t.probePort(host, member.SubnetID); port != nil {
		return port
	}
	return t.probePort(leader(balancer), member.SubnetID)
}
