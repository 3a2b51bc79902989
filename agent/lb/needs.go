package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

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
	subnetID string
}

// prober is the host that checks a member. That is the leader, except for the members on the
// leader itself, whose loss it could not report.
func prober(balancer *model.LoadBalancer, member placedMember) string {
	if len(balancer.Hosts) > 1 && !member.entry.Relayed && member.port != nil && member.port.Host == leader(balancer) {
		return balancer.Hosts[1]
	}
	return leader(balancer)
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
			if placed.astray || prober(balancer, placed) != replica.Self {
				continue
			}
			if placed.entry.Relayed {
				found.subnets[member.SubnetID], found.lacksRelay = true, found.lacksRelay || !reachable
			}
			if pool.Monitor != nil {
				address := netip.AddrPortFrom(cmp.Or(member.MonitorAddress, member.Address), cmp.Or(member.MonitorPort, member.Port))
				target := probe.Target{MemberID: member.ID, Address: address, Health: member.Health, Monitor: *pool.Monitor}
				if placed.probed.Port != nil {
					target.PortID = placed.probed.Port.ID
				}
				found.subnets[member.SubnetID], found.probed = true, append(found.probed, checkedMember{target, member.SubnetID})
			}
		}
	}
	return found
}
