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
	junk := comparison{per: "packet", subject: neutrinoJunk, reference: linuxJunk, rig: junkAlone}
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
			name: "wire-to-port", work: "as vip-edge, and on through the member's host to its port", against: linuxBaseline, target: 7,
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
			name: "snat-return", work: "answers to SNAT flows, from the gateway's external link to the port", against: linuxBaseline, target: 5,
			compare: atPort(turns(neutrinoSNAT), turns(linuxSNAT)),
		},
		row{
			name: "new-flows", work: "as wire-to-port, with every packet a new flow", against: linuxBaseline, target: 4.5,
			compare: atPort(turns(neutrinoNewFlows), linuxNewFlows),
		},
		row{
			name: "wire-to-tap", work: "as wire-to-port, with taps in place of veths", against: linuxBaseline,
			compare: packetCost(udp4, turns(neutrinoVIPToTaps), turns(linuxVIPToTaps)),
		},
		row{
			name: "port-to-wire", work: "a member's replies, from its port to the external link", against: linuxBaseline, target: 2.8,
			compare: comparison{per: "packet", subject: neutrinoReplies, reference: linuxReplies, rig: repliesAlone},
		},
		row{
			name: "routed-edge", work: "as vip-edge, on a routed network with two uplinks", against: "vip-edge", target: 0.7,
			compare: packetCost(udp4, turns(neutrinoRoutedVIP), turns(neutrinoVIP(udp4, sourceIPPort))),
		},
		newAtEdge("edge-new", sourceIPPort, 0.62),
		newAtEdge("edge-new-rr", roundRobin, 0.5),
		churnRow("edge-churn", "as vip-edge, with another project's floating IP changed before every pass", "h1",
			neutrinoVIP(udp4, sourceIPPort), neighbour.movesFloatingIP),
		churnRow("port-churn", "as wire-to-port, with another project's rule changed before every pass", "h2",
			neutrinoVIPToPorts, neighbour.changesRule),
		row{
			name: "junk-tunnel", work: "dropping tunnel packets from a stranger", against: "an nftables ingress rule",
			compare: junk, measure: junk.measure, // Every round, though it has no target: its cost is close to the rig's noise.
		},
	)...)
}

func newAtEdge(name, algorithm string, target float64) row {
	// A link has one sink, so the reference needs another lab.
	fresh := func(t lab.T) *rig { return deployEdge(t, 2).vipToTunnel(t, udp4, algorithm).alwaysNew(t) }
	return row{
		name: name, work: "external link to tunnel, through a " + algorithm + " VIP, with every packet a new flow", against: "vip-edge", target: target,
		compare: packetCost(udp4, turns(fresh), turns(neutrinoVIP(udp4, sourceIPPort))),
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
