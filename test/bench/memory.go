package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"neutrino/test/lab"
)

const (
	flowByteLimit  = 256
	idleHostLimit  = 150
	idleProxyLimit = 25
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

// idleProxy charges each proxy all its resident pages, although most are the program's and its libraries', which they share.
func idleProxy(t lab.T, _ int) result {
	const count = 10
	d := deploy(t, lab.Options{Hosts: 1})
	key, bundle := d.host.Path("site.pem"), d.host.Path("site.p12")
	d.host.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=site", "-keyout", key, "-out", key)
	d.host.Run(t, "openssl", "pkcs12", "-export", "-in", key, "-passout", "pass:", "-out", bundle)
	certificate, err := os.ReadFile(bundle)
	pids, pidsErr := d.PIDs(d.host.Name + "/agent")
	lab.Must(t, errors.Join(err, pidsErr))
	listener := lab.Fields{"protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": d.cloud.Secret(certificate), "default_pool": lab.Fields{
		"protocol": "HTTP", "lb_algorithm": roundRobin, "members": []lab.Fields{{"address": "10.0.9.1", "protocol_port": 80}, {"address": "10.0.9.2", "protocol_port": 80}},
	}}
	resident := func(pid int) float64 { return procBytes(t, fmt.Sprintf("/proc/%d/status", pid), "VmRSS") / mebibyte }
	rest := func() float64 { return resident(pids[0]) + procBytes(t, "/proc/meminfo", "SUnreclaim")/mebibyte }
	before, process := rest(), 0.0
	for range count {
		balancer := d.cloud.LoadBalancer("idle", d.network.Subnets[0], lab.Fields{"provider": "haproxy", "listeners": []lab.Fields{listener}})
		process += resident(d.host.SoleProxy(t, balancer.ID)) / count
	}
	other := max(0, rest()-before) / count
	return result{Rounds: 1, Figures: []figure{
		newFigure("in all", "MiB", process+other).atMost(idleProxyLimit), newFigure("HAProxy", "MiB", process), newFigure("agent and kernel", "MiB", other),
	}}
}

// flowBytes adds what the table reserves for a flow to what memory grows by as it is established.
func flowBytes(t lab.T, rounds int) result {
	const further = 1_000_000
	e := deployEdge(t, 2, "--map-size", "flows=500000", "--flow-quota", "500000")
	larger := deployEdge(t, 2, "--map-size", fmt.Sprint("flows=", 500_000+further))
	reserved := (mapMemory(t, larger.host) - mapMemory(t, e.host)) * mebibyte / further
	summary := result{Rounds: min(rounds, memorySamples)}
	watch := func(name string, r *rig, establish func(*rig, lab.T, int)) {
		var sizes []float64
		kept(t, r, summary.Rounds*flowCount, func() {
			for client := range summary.Rounds {
				before := procBytes(t, "/proc/meminfo", "SUnreclaim")
				establish(r, t, client)
				sizes = append(sizes, reserved+max(0, procBytes(t, "/proc/meminfo", "SUnreclaim")-before)/flowCount)
			}
		})
		summary.Figures = append(summary.Figures, newFigure(name, "bytes", sizes...).atMost(flowByteLimit))
	}

	public := e.cloud.AsAdmin().Workload("public", e.host.Name, e.cloud.Public(), lab.Groups(e.group))
	watch("a plain flow", e.toPorts(t, netip.AddrPortFrom(public.V4(), servicePort), public), (*rig).establish)
	watch("a VIP's flow", e.toPorts(t, e.vip(udp4, sourceIPPort, e.members), e.members...), (*rig).establish)
	floating := e.workload("h2", e.network)
	watch("a floating IP's flow", e.toPorts(t, e.floating(floating.ID), floating), (*rig).establish)
	watch("an SNAT flow", e.snatToPort(t), (*rig).establishOutbound)
	return summary
}
