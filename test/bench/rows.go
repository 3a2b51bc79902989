package main

import (
	"fmt"

	"neutrino/test/lab"
)

const (
	linuxBaseline = "the Linux baseline"
	nftIntoVXLAN  = "nftables DNAT into VXLAN"
)

func init() {
	register(packetSection, inLabs("edge",
		row{
			name: "vip-edge", work: "external link to tunnel, through a SOURCE_IP_PORT VIP", against: nftIntoVXLAN, target: 12,
			compare: atEdge(udp4, neutrinoVIP(udp4, sourceIPPort), linuxVIP(udp4, sourceIPPort)),
		},
		row{
			name: "nat-edge", work: "external link to tunnel, to a floating IP", against: "nftables one-to-one NAT into VXLAN", target: 12,
			compare: atEdge(udp4, neutrinoFloatingIP, linuxFloatingIP),
		},
		row{
			name: "wire-to-port", work: "as vip-edge, and on through the member's host to its port", against: linuxBaseline, target: 4,
			compare: atPort(turns(neutrinoVIPToPorts), turns(linuxVIPToPorts)),
		},
		row{
			name: "round-robin", work: "as vip-edge, through a ROUND_ROBIN VIP", against: nftIntoVXLAN,
			compare: atEdge(udp4, neutrinoVIP(udp4, roundRobin), linuxVIP(udp4, roundRobin)),
		},
		row{
			name: "ipv6-edge", work: "as vip-edge, with IPv6 clients and members", against: nftIntoVXLAN,
			compare: atEdge(udp6, neutrinoVIP(udp6, sourceIPPort), linuxVIP(udp6, sourceIPPort)),
		},
		row{
			name: "tcp-edge", work: "as vip-edge, with TCP segments", against: nftIntoVXLAN,
			compare: atEdge(tcp4, neutrinoVIP(tcp4, sourceIPPort), linuxVIP(tcp4, sourceIPPort)),
		},
		row{
			name: "snat-return", work: "answers to SNAT flows, from the gateway's external link to the port", against: linuxBaseline,
			compare: atPort(turns(neutrinoSNAT), turns(linuxSNAT)),
		},
		row{
			name: "new-flows", work: "as wire-to-port, with every packet a new flow", against: linuxBaseline,
			compare: atPort(turns(neutrinoNewFlows), linuxNewFlows),
		},
		row{
			name: "junk-tunnel", work: "dropping tunnel packets from a stranger", against: "an nftables ingress rule",
			compare: comparison{per: "packet", subject: neutrinoJunk, reference: linuxJunk, rig: junkAlone},
		},
	)...)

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

func turns(setUp func(lab.T) *rig) func(lab.T) load {
	return func(t lab.T) load { return setUp(t).turn }
}

// sharedTurns is for a rig that has a lab to itself, and serves many rows.
func sharedTurns(key string, s shape, setUp func(lab.T) *rig) func(lab.T) load {
	return func(t lab.T) load { return shared(t, fmt.Sprint(key, s.id), setUp).turn }
}

func packetCost(s shape, subject, reference func(lab.T) load) comparison {
	return comparison{per: "packet", subject: subject, reference: reference, rig: sharedTurns("alone", s, rigAlone(s))}
}

func atEdge(s shape, subject, reference func(lab.T) *rig) comparison {
	c := packetCost(s, turns(subject), turns(reference))
	c.ceiling = sharedTurns("edge ceiling", s, edgeCeiling(s))
	return c
}

func atPort(subject, reference func(lab.T) load) comparison {
	c := packetCost(udp4, subject, reference)
	c.ceiling = sharedTurns("port ceiling", udp4, portCeiling)
	return c
}
