package main

import "neutrino/test/lab"

func init() { register(packetSection, packetRows...) }

var packetRows = []row{
	{
		name:    "vip-edge",
		work:    "external link to tunnel, through a SOURCE_IP_PORT VIP",
		against: "nftables DNAT into VXLAN",
		target:  12,
		measure: packetCost(oneListenerOfTwo.setUp, linuxVIP),
	},
	{
		name:    "nat-edge",
		work:    "external link to tunnel, to a floating IP",
		against: "nftables one-to-one NAT into VXLAN",
		target:  12,
		measure: packetCost(neutrinoFloatingIP, linuxFloatingIP),
	},
	{
		name:    "rules-established",
		work:    "external link to port, established flows, 10,000 rules on the host and 1,000 on the port",
		against: "the same with 10 rules",
		target:  1 / 1.1,
		measure: packetCost(
			filtering{ports: 10, rulesEach: 1000}.setUp,
			filtering{ports: 1, rulesEach: 10}.setUp,
		),
	},
	{
		name:    "rules-new-flow",
		work:    "external link to port, all new flows, 10,000 rules on the host and 1,000 on the port",
		against: "the same with 10 rules",
		target:  1 / 2.0,
		measure: packetCost(
			filtering{ports: 10, rulesEach: 1000, newFlows: true}.setUp,
			filtering{ports: 1, rulesEach: 10, newFlows: true}.setUp,
		),
	},
	{
		name:    "listeners",
		work:    "as vip-edge, over 10,000 listeners with a pool each",
		against: "one listener of two members",
		target:  1 / 1.2,
		measure: packetCost(
			balancing{balancers: 100, listenersEach: 100, membersEach: 2, workloads: 2}.setUp,
			oneListenerOfTwo.setUp,
		),
	},
	{
		name:    "pool-size",
		work:    "as vip-edge, to a pool of 1,000 members on 100 ports",
		against: "one listener of two members",
		target:  1 / 1.2,
		measure: packetCost(
			balancing{balancers: 1, listenersEach: 1, membersEach: 1000, workloads: 100}.setUp,
			oneListenerOfTwo.setUp,
		),
	},
	{
		name:    "probes",
		work:    "an HTTP health check of each of 5,000 members every 5 seconds",
		against: "half a core",
		target:  1,
		measure: probing,
	},
}

// packetCost sets every contender up at once, each in a lab of its own, and measures them in turn.
func packetCost(subject, reference func(lab.T) *rig) func(lab.T, int) result {
	return func(t lab.T, rounds int) result {
		t.Logf("  setting up")
		all := contenders{alone: rigAlone(t), reference: reference(t), subject: subject(t)}
		t.Logf("  measuring %d rounds", rounds)
		summary, err := summarize(all.measure(t, rounds))
		lab.Must(t, err)
		summary.MapMiB = mapMemory(t, all.subject.lab.Node("h1"))
		return summary
	}
}
