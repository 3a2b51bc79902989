package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/haproxy"
	"neutrino/agent/plan"
	"neutrino/agent/probe"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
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

func needsOf(replica *state.Replica, balancer *model.LoadBalancer, proxies *haproxy.Host) needs {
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
			placed, _ := t.locate(balancer, &pool, &member)
			if placed.astray || !slices.Contains(t.candidates(balancer, &member), replica.Self) {
				continue
			}
			// The standby needs its port now, since it may have to take over without the server.
			if placed.entry.Relayed || pool.Monitor != nil {
				found.subnets[member.SubnetID], found.lacksRelay = true, found.lacksRelay || placed.lacksRelay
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
				// A port of the monitor's own need not speak as the member's does.
				if pool.Backend != nil && address == netip.AddrPortFrom(member.Address, member.Port) {
					speakAsProxy(&target, pool.Backend, balancer.ID, proxies)
				}
				link, _ := t.linkTo(&member)
				found.probed = append(found.probed, checkedMember{target, member.Number, member.SubnetID, link, !onDuty})
			}
		}
	}
	return found
}

func speakAsProxy(target *probe.Target, backend *model.Backend, balancerID string, proxies *haproxy.Host) {
	target.ProxyProtocol, target.TLS = backend.ProxyProtocol, backend.TLS != nil
	if target.TLS && len(backend.TLS.CertificateIDs) > 0 && proxies != nil {
		target.CertificateFile = proxies.CertificatePath(balancerID, backend.TLS.CertificateIDs[0])
	}
}

// checkersOf returns the numbers of the other hosts that may check the load balancer's members, or that run its proxies.
func checkersOf(replica *state.Replica, balancer *model.LoadBalancer) (hosts []uint16) {
	t, networks := newTopology(plan.Draft{Replica: replica}), map[string]bool{}
	add := func(names ...string) {
		for _, name := range names {
			if host := replica.Hosts.Get(nil, name); host != nil && name != replica.Self && !slices.Contains(hosts, host.Number) {
				hosts = append(hosts, host.Number)
			}
		}
	}
	for _, proxy := range balancer.Proxies {
		add(proxy.Host)
	}
	for _, pool := range balancer.Pools {
		for _, member := range pool.Members {
			if pool.Monitor != nil && !networks[member.NetworkID] {
				networks[member.NetworkID] = true
				add(t.candidates(balancer, &member)...)
			}
		}
	}
	return hosts
}

// relaysOf returns the numbers of the hosts that may have connections to the relayed members among those planned. This host is zero.
func relaysOf(replica *state.Replica, balancer *model.LoadBalancer, planned map[uint32]loader.Member) (hosts []uint16) {
	t, subnets := newTopology(plan.Draft{Replica: replica}), map[string]bool{}
	for _, pool := range balancer.Pools {
		for _, member := range pool.Members {
			if !planned[member.Number].Relayed || subnets[member.SubnetID] {
				continue
			}
			subnets[member.SubnetID] = true
			for _, host := range t.relays(balancer, &member) {
				if host.Name == replica.Self {
					hosts = append(hosts, 0)
				} else {
					hosts = append(hosts, host.Number)
				}
			}
		}
	}
	return hosts
}
