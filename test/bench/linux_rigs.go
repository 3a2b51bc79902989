package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

func nftFamily(s shape) string {
	if s == udp6 {
		return "ip6"
	}
	return "ip"
}

// balanceChain shares flows between two workloads, as the algorithm of that name would.
func balanceChain(s shape, algorithm string) string {
	family, protocol := nftFamily(s), strings.ToLower(s.protocol)
	pick := fmt.Sprintf("jhash %s saddr . %s sport", family, protocol)
	if algorithm == roundRobin {
		pick = "numgen inc"
	}
	return fmt.Sprintf(`chain prerouting {
		type nat hook prerouting priority dstnat
		%s daddr %s %s dport %d dnat to %s mod 2 map { 0 : %s, 1 : %s }
	}`, family, linuxPublic(s), protocol, servicePort, pick, linuxWorkloadAddr(s, 0), linuxWorkloadAddr(s, 1))
}

func snatChain() string {
	return fmt.Sprintf(`chain postrouting {
		type nat hook postrouting priority srcnat
		ip saddr %s snat to %s
	}`, linuxWorkloadAddr(udp4, 0), linuxPublic(udp4))
}

func linuxVIP(s shape, algorithm string) func(lab.T) *rig {
	return func(t lab.T) *rig {
		return newBaseline(t, lab.Options{}).toTunnel(t, s, 2, balanceChain(s, algorithm)).established(t, 1)
	}
}

// linuxFloatingIP translates one address to another.
func linuxFloatingIP(t lab.T) *rig {
	chains := fmt.Sprintf(`chain prerouting {
		type nat hook prerouting priority dstnat
		ip daddr %s dnat to %s
	}
	%s`, linuxPublic(udp4), linuxWorkloadAddr(udp4, 0), snatChain())
	return newBaseline(t, lab.Options{}).toTunnel(t, udp4, 1, chains).established(t, 1)
}

func admitClients() string {
	return fmt.Sprintf("ip saddr %s udp dport %d accept", udp4.clients, servicePort)
}

func (b *baseline) vipToPorts(t lab.T) *rig {
	return b.toPorts(t, 2, admitClients(), balanceChain(udp4, sourceIPPort))
}

func linuxVIPToPorts(t lab.T) *rig {
	b := newBaseline(t, lab.Options{})
	r := b.vipToPorts(t).established(t, 1)
	b.admitNoMore(t)
	return r
}

// linuxNewFlows empties conntrack between turns, since only the machine's owner can enlarge it.
func linuxNewFlows(t lab.T) load {
	b := newBaseline(t, lab.Options{})
	r := b.vipToPorts(t).alwaysNew(t)
	return func() (float64, error) {
		cost, err := r.turn()
		for _, host := range b.Hosts() {
			err = errors.Join(err, host.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		}
		return cost, err
	}
}

func linuxSNAT(t lab.T) *rig {
	b := newBaseline(t, lab.Options{})
	r := b.toPorts(t, 1, "ip saddr 10.0.0.0/24 accept", snatChain())
	r.establishOutbound(t, 0)
	b.admitNoMore(t)
	return r
}
