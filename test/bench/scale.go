package main

import (
	"fmt"
	"net/netip"

	"neutrino/test/lab"
)

func init() {
	manyRules, fewRules := filtering{ports: 10, rulesEach: 1000}, filtering{ports: 1, rulesEach: 10}
	register(growthSection, inLabs("rules",
		row{
			name: "rules-established", work: "external link to port, established flows, 10,000 rules on the host and 1,000 on the port",
			against: "the same with 10 rules", target: 1 / 1.1,
			compare: packetCost(udp4, turns(manyRules.established), turns(fewRules.established)),
		},
		row{
			name: "rules-new-flow", work: "the same, with every packet a new flow", against: "the same with 10 rules", target: 1 / 2.0,
			compare: packetCost(udp4, turns(manyRules.newFlows), turns(fewRules.newFlows)),
		},
	)...)
	register(growthSection,
		balancingRow("listeners", "as vip-edge, over 10,000 listeners with a pool each",
			balancing{balancers: 100, listenersEach: 100, membersEach: 2, workloads: 2}, 256),
		balancingRow("pool-size", "as vip-edge, to a pool of 1,000 members on 100 ports",
			balancing{balancers: 1, listenersEach: 1, membersEach: 1000, workloads: 100}, 0),
		row{
			name: "probes", work: "an HTTP health check of each of 5,000 members every 5 seconds", against: "half a core", target: 1,
			measure: probing,
		},
	)
}

// balancingRow reports the maps' size too, if they have a limit in MiB.
func balancingRow(name, work string, size balancing, mapLimit float64) row {
	large := func(t lab.T) *rig { return shared(t, name, size.setUp) }
	compare := packetCost(udp4, turns(large), turns(neutrinoVIP(udp4, sourceIPPort)))
	return row{
		name: name, work: work, against: "one listener of two members", target: 1 / 1.2, compare: compare,
		measure: func(t lab.T, rounds int) result {
			summary := compare.measure(t, rounds)
			if mapLimit > 0 {
				summary.Figures = []figure{newFigure("maps", "MiB", mapMemory(t, large(t).lab.Node("h1"))).atMost(mapLimit)}
			}
			return summary
		},
	}
}

// balancing is the size of a deployment's load balancers. Every listener has its own pool,
// and a pool's members are spread evenly over the workloads, on as many ports as that takes.
type balancing struct{ balancers, listenersEach, membersEach, workloads int }

// setUp spreads the flows over all the listeners.
func (b balancing) setUp(t lab.T) *rig {
	e := deployEdge(t, b.workloads)
	members := make([]lab.Fields, b.membersEach)
	for i := range members {
		members[i] = lab.Fields{
			"address":       e.members[i%b.workloads].V4(),
			"subnet_id":     e.network.Subnets[0],
			"protocol_port": servicePort + i/b.workloads,
		}
	}
	listeners := make([]lab.Fields, b.listenersEach)
	for i := range listeners {
		listeners[i] = lab.Fields{"protocol": "UDP", "protocol_port": servicePort + i, "default_pool": lab.Fields{
			"name": fmt.Sprint("pool", i), "protocol": "UDP", "lb_algorithm": sourceIPPort, "members": members,
		}}
	}
	var fronts []netip.AddrPort
	for i := range b.balancers {
		balancer := e.cloud.LoadBalancer(fmt.Sprint("bench", i), e.network.Subnets[0], lab.Fields{"listeners": listeners})
		public := e.cloud.FloatingIP(balancer.PortID).Addr
		for listener := range b.listenersEach {
			fronts = append(fronts, netip.AddrPortFrom(public, uint16(servicePort+listener)))
		}
	}
	return e.toTunnel(t, udp4, e.members, fronts...).allKept(t, 1)
}

// filtering is the size of a host's policy. Each port has a security group of its own.
type filtering struct{ ports, rulesEach int }

// rules are ingress rules that differ in both source and port. Only the last admits the rig.
func (f filtering) rules(port int) []lab.Fields {
	rules := make([]lab.Fields, f.rulesEach)
	last := len(rules) - 1
	for i := range last {
		source := netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(64 + port), byte(i / 4), byte(i % 4 * 64)}), 26+i%5)
		rules[i] = lab.Allow("udp", uint16(servicePort-f.rulesEach+2*i), source.String())
	}
	rules[last] = lab.Allow("udp", servicePort, udp4.clients.String())
	return rules
}

// rig sends through a floating IP to the first port, whose own host announces it.
func (f filtering) rig(t lab.T) *rig {
	return shared(t, fmt.Sprint("filtering", f), func(t lab.T) *rig {
		d := deploy(t, lab.Options{Hosts: 1})
		workloads := make([]*lab.Workload, f.ports)
		for i := range workloads {
			name := fmt.Sprint("port", i)
			workloads[i] = d.cloud.Workload(name, d.host.Name, d.network, lab.Groups(d.cloud.Group(name, f.rules(i)...)))
		}
		return d.toPorts(t, d.floating(workloads[0].ID), workloads[0])
	})
}

func (f filtering) established(t lab.T) *rig { return f.rig(t).allKept(t, 1) }

func (f filtering) newFlows(t lab.T) *rig { return f.rig(t).alwaysNew(t) }
