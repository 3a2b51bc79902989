package main

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"neutrino/test/lab"
)

const (
	flowByteLimit = 256
	idleHostLimit = 150
	// memorySamples are clients, of flowCount flows each.
	memorySamples = 5
)

// procBytes reads a size from a file such as /proc/meminfo.
func procBytes(t lab.T, path, field string) float64 {
	text, err := os.ReadFile(path)
	lab.Must(t, err)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		t.Fatalf("%s has no %s: %v", path, field, err)
	}
	return kibibytes * 1024
}

func idleHost(t lab.T, _ int) result {
	d := deploy(t, lab.Options{Hosts: 1})
	d.cloud.Workload("idle", d.host.Name, d.network)
	d.CatchUp(t)
	pids, err := d.PIDs(d.host.Name + "/agent")
	lab.Must(t, err)
	agent, maps := procBytes(t, fmt.Sprintf("/proc/%d/status", pids[0]), "VmRSS")/mebibyte, mapMemory(t, d.host)
	return result{Rounds: 1, Figures: []figure{
		newFigure("agent and maps", "MiB", agent+maps).atMost(idleHostLimit), newFigure("agent", "MiB", agent), newFigure("maps", "MiB", maps),
	}}
}

// flowBytes watches memory grow while flows are established. The maps' own account leaves out
// the allocator's rounding, and the machine's slab can reuse freed room, so the greater counts.
func flowBytes(t lab.T, rounds int) result {
	e := largeEdge(t)
	summary := result{Rounds: min(rounds, memorySamples)}
	usage := func() (slab, maps float64) {
		return procBytes(t, "/proc/meminfo", "SUnreclaim"), (mapMemory(t, e.host) + mapMemory(t, e.Node("h2"))) * mebibyte
	}
	watch := func(name string, r *rig, establish func(*rig, lab.T, int)) {
		var slabs, accounts []float64
		kept(t, r, summary.Rounds*flowCount, func() {
			for client := range summary.Rounds {
				slabBefore, mapsBefore := usage()
				establish(r, t, client)
				slab, maps := usage()
				slabs, accounts = append(slabs, (slab-slabBefore)/flowCount), append(accounts, (maps-mapsBefore)/flowCount)
			}
		})
		if quantile(slabs, 0.5) < quantile(accounts, 0.5) {
			slabs = accounts
		}
		summary.Figures = append(summary.Figures, newFigure(name, "bytes", slabs...).atMost(flowByteLimit))
	}

	public := e.cloud.AsAdmin().Workload("public", e.host.Name, e.cloud.Public(), lab.Groups(e.group))
	watch("a plain flow", e.toPorts(t, netip.AddrPortFrom(public.V4(), servicePort), public), (*rig).establish)
	// The edge has its choices by the time that the same flows reach the members.
	vip := e.vip(udp4, sourceIPPort, e.members)
	watch("a remembered choice", e.toTunnel(t, udp4, e.members, vip), (*rig).establish)
	watch("a VIP's flow", e.toPorts(t, vip, e.members...), (*rig).establish)
	floating := e.workload("h2", e.network)
	watch("a floating IP's flow", e.toPorts(t, e.floating(floating.ID), floating), (*rig).establish)
	// A lab of their own: the rig cannot open these again, should a full recent_flows evict one before its answer.
	e = deployEdge(t, 0)
	watch("an SNAT flow", e.snatToPort(t), (*rig).establishOutbound)
	return summary
}
