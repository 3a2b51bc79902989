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
			compare: junk, measure: junk.measure, // Every round, though it has no target: its cost is close to the rig's noise.
		},
	)...)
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
