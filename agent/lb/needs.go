package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/agent/probe"
	"neutrino/agent/state"
	"neutrino/control/model"
)

// needs is what a load balancer asks of this host.
type needs struct {
	// subnets need a probe port.
	subnets map[string]bool
	probed  []checkedMember
	// lacksRelay means that some member cannot be reached until its probe port is up.
	lacksRelay bool
	// invalid is why a monitor cannot be run.
	invalid error
}

// checkedMember is a target but for its namespace. Its Health is the server's.
type checkedMember struct {
	probe.Target
	number   model.Number
	subnetID string
	link     election.Link
	// secondOpinion means that the other host checks it, and finds it failing. Only a pass counts then, and the server is not told.
	secondOpinion bool
}

func needsOf(replica *state.Replica, balancer *model.LoadBalancer) needs {
	t, found := newTopology(plan.Draft{Replica: replica}), needs{subnets: map[string]bool{}}
	if !slices.Contains(balancer.Hosts, replica.Self) {
		return found
	}
	for _, pool := range balancer.Pools {
		if !balancer.AdminStateUp || !pool.AdminStateUp {
			continue
		}
		if pool.Monitor != nil {
			if err := probe.Validate(*pool.Monitor); err != nil {
				found.invalid, pool.Monitor = fmt.Errorf("health monitor %s: %w", pool.Monitor.ID, err), nil
			}
		}
		for _, member := range pool.Members {
			if !member.AdminStateUp {
				continue
			}
			placed, reachable := t.locate(balancer, &member)
			if placed.astray || !slices.Contains(t.candidates(balancer, &member), replica.Self) {
				continue
			}
			// The standby needs its port now, since it may have to take over without the server.
			if placed.entry.Relayed || pool.Monitor != nil {
				found.subnets[member.SubnetID], found.lacksRelay = true, found.lacksRelay || placed.entry.Relayed && !reachable
			}
			if pool.Monitor == nil {
				continue
			}
			if onDuty := t.checks(balancer, placed); onDuty || *cmp.Or(replica.HeardHealth.Get(nil, member.ID), &member.Health) == model.StatusError {
				address := netip.AddrPortFrom(cmp.Or(member.MonitorAddress, member.Address), cmp.Or(member.MonitorPort, member.Port))
				target := probe.Target{MemberID: member.ID, Address: address, Health: member.Health, Monitor: *pool.Monitor}
				if placed.probed.Port != nil {
					target.PortID = placed.probed.Port.ID
				}
				link, _ := t.linkTo(&member)
				found.probed = append(found.probed, checkedMember{target, member.Number, member.SubnetID, link, !onDuty})
			}
		}
	}
	return found
}

// checkersOf returns the numbers of the other hosts that may check the load balancer's members.
func checkersOf(replica *state.Replica, balancer *model.LoadBalancer) (hosts []uint16) {
	t, networks := newTopology(plan.Draft{Replica: replica}), map[string]bool{}
	for _, pool := range balancer.Pools {
		for _, member := range pool.Members {
			if pool.Monitor == nil || networks[member.NetworkID] {
				continue
			}
			networks[member.NetworkID] = true
			for _, name := range t.candidates(balancer, &member) {
				if host := replica.Hosts.Get(nil, name); host != nil && name != replica.Self && !slices.Contains(hosts, host.Number) {
					hosts = append(hosts, host.Number)
				}
			}
		}
	}
	return hosts
}
