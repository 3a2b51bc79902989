package main

import (
	"fmt"
	"net/netip"

	"neutrino/test/lab"
)

func init() {
	// Offloads make veth carry bulk TCP as a NIC would, but XDP on a veth cannot have them.
	register(socketSection, inLabs("tc", socketRows(lab.Options{Hook: "tc", Offloads: true})...)...)
	onXDP := socketRows(lab.Options{Hook: "xdp"})
	for i, r := range onXDP {
		onXDP[i].name, onXDP[i].target = r.name+"-xdp", 0
		onXDP[i].work = fmt.Sprintf("as %s, on the XDP hook, with no offloads for either side", r.name)
	}
	register(socketSection, inLabs("xdp", onXDP...)...)
	register(socketSection, wireRow("tcp-stream-wire", "tc"), wireRow("tcp-stream-wire-xdp", "xdp"))
}

func socketRows(options lab.Options) []row {
	on := func(key string, setUp func(lab.T, lab.Options) website, work func(lab.T, website) load) func(lab.T) load {
		return func(t lab.T) load {
			return work(t, shared(t, key, func(t lab.T) website { return setUp(t, options) }))
		}
	}
	compare := func(per string, work func(lab.T, website) load) comparison {
		return comparison{
			per: per, subject: on("neutrino", neutrinoWebsite, work), reference: on("linux", linuxWebsite, work), ceiling: on("veth", vethWebsite, work),
		}
	}
	direct := func(e exchange) func(lab.T, website) load {
		return func(t lab.T, w website) load { return e.over(t, w.client, w.servers[0]) }
	}
	requests := func(header string) func(lab.T, website) load {
		return func(t lab.T, w website) load { return w.wrk(t, header) }
	}
	outbound := func(t lab.T, w website) load { return w.atFirstTry(w.wrk(t, "Connection: close")) }
	const haproxy = "HAProxy in TCP mode, over the Linux baseline"
	return []row{
		{
			name: "round-trip", work: "TCP ping-pong between workloads on two hosts", against: linuxBaseline, target: 1.45,
			compare: compare("round trip", direct(pingPong)),
		},
		{
			name: "tcp-stream", work: "one TCP stream between them", against: linuxBaseline, target: 1.3,
			compare: compare("MiB", direct(bulkStream)),
		},
		{
			name: "http", work: "wrk with keep-alive, through a VIP to nginx", against: haproxy, target: 2,
			compare: compare("request", requests("Connection: keep-alive")),
		},
		{
			name: "connections", work: "the same, with a connection for each request", against: haproxy, target: 2.1,
			compare: compare("connection", requests("Connection: close")),
		},
		{
			name: "http-proxy", work: "wrk with keep-alive, through a VIP of the provider haproxy to nginx", against: "the same HAProxy in HTTP mode, over the Linux baseline", target: 1.1,
			compare: comparison{
				per: "request", subject: on("neutrino proxy", neutrinoProxy, requests("Connection: keep-alive")),
				reference: on("linux proxy", linuxProxy, requests("Connection: keep-alive")), ceiling: on("veth", vethWebsite, requests("Connection: keep-alive")),
			},
		},
		{
			name: "snat-connections", work: "the same through SNAT and a gateway host, to nginx outside, which closes first; no SYN may be sent twice",
			against: "nftables masquerade, over the Linux baseline", target: 1.2,
			compare: comparison{
				per: "connection", subject: on("neutrino outbound", neutrinoOutbound, outbound), reference: on("linux outbound", linuxOutbound, outbound),
				ceiling: on("veth", vethWebsite, requests("Connection: close")),
			},
		},
	}
}

func newWebsite(t lab.T, client *lab.Node, front netip.Addr, servers ...receiver) website {
	for _, server := range servers {
		startNginx(t, server)
	}
	reuseSourcePorts(t, client)
	return website{client: client, front: netip.AddrPortFrom(front, webPort), servers: servers}
}

func neutrinoWebsite(t lab.T, options lab.Options) website {
	site, _, _ := deployWebsite(t, options, "ebpf", "TCP")
	return site
}

// neutrinoProxy has its one proxy where the baseline's is: beside the servers, with one thread on the measuring CPU.
func neutrinoProxy(t lab.T, options lab.Options) website {
	options.HostFlags = map[string][]string{"h1": {"--haproxy="}, "h2": {"--proxy-threads=1"}}
	site, d, balancer := deployWebsite(t, options, "haproxy", "HTTP")
	pinProcess(t, d.Node("h2").SoleProxy(t, balancer.ID))
	return site
}

func deployWebsite(t lab.T, options lab.Options, provider, protocol string) (website, deployment, *lab.LoadBalancer) {
	options.Hosts = 2
	d := deploy(t, options)
	if options.Offloads {
		cableHosts(t, d.Lab)
	}
	group := lab.Groups(d.cloud.Group("web", lab.Allow("tcp", 0, "10.0.0.0/16")))
	client := d.cloud.Workload("client", "h1", d.network, group)
	balancer := d.cloud.LoadBalancer("web", d.network.Subnets[0], lab.Fields{"provider": provider})
	pool := balancer.Listen(protocol, webPort, roundRobin)
	var servers []receiver
	for _, name := range []string{"web1", "web2"} {
		server := d.cloud.Workload(name, "h2", d.network, group)
		pool.Add(server, webPort)
		servers = append(servers, receiver{server.Node, server.MAC, server.V4()})
	}
	d.CatchUp(t)
	return newWebsite(t, client.Node, balancer.VIP, servers...), d, balancer
}

func linuxWebsite(t lab.T, options lab.Options) website { return baselineWebsite(t, options, "tcp") }
func linuxProxy(t lab.T, options lab.Options) website   { return baselineWebsite(t, options, "http") }

// baselineWebsite has HAProxy beside the servers, so that a request crosses the tunnel once, as Neutrino's does.
func baselineWebsite(t lab.T, options lab.Options, mode string) website {
	b := newBaseline(t, options)
	if options.Offloads {
		cableHosts(t, b.Lab)
	}
	b.bridge(t, "ip saddr 10.0.0.0/16 meta l4proto tcp accept")
	client, proxy := b.plug(t, b.h1), b.plug(t, b.h2)
	servers := []receiver{b.plug(t, b.h2), b.plug(t, b.h2)}
	startHAProxy(t, mode, proxy, servers)
	return newWebsite(t, client.node, proxy.address, servers...)
}

// vethWebsite is the ceiling: one bare veth to one server.
func vethWebsite(t lab.T, _ lab.Options) website {
	l := lab.New(t, lab.Options{Hosts: 1, Bare: true})
	client := l.Node("h1")
	node, port := addVethNode(t, l, client, "web")
	server := receiver{node: node, address: linuxWorkloadAddr(udp4, 0)}
	ip(t, client, "address add 10.0.0.1/24 dev %s", port.name)
	ip(t, node, "address add %s/24 dev eth0", server.address)
	return newWebsite(t, client, server.address, server)
}

// outsideWebsite leaves the client Linux's default range of source ports.
func outsideWebsite(t lab.T, l *lab.Lab, client *lab.Node) website {
	server := receiver{node: l.Outside(), address: lab.RemoteAddr}
	startNginx(t, server)
	lab.Must(t, client.Sysctl("net/ipv4/tcp_tw_reuse", "1"))
	return website{client: client, front: netip.AddrPortFrom(server.address, webPort), servers: []receiver{server}}
}

func neutrinoOutbound(t lab.T, options lab.Options) website {
	options.Hosts, options.NoExternal = 2, []string{"h2"}
	d := deploy(t, options)
	if options.Offloads {
		cableHosts(t, d.Lab)
	}
	client := d.cloud.Workload("client", "h2", d.network)
	d.CatchUp(t)
	return outsideWebsite(t, d.Lab, client.Node)
}

func linuxOutbound(t lab.T, options lab.Options) website {
	b := newBaseline(t, options)
	if options.Offloads {
		cableHosts(t, b.Lab)
	}
	b.bridge(t, "ip saddr 10.0.0.0/16 accept")
	b.forward(t, udp4, "br0", fmt.Sprintf("chain postrouting { type nat hook postrouting priority srcnat; oifname %q masquerade; }", externalOf(b.h1).name))
	return outsideWebsite(t, b.Lab, b.plug(t, b.h2).node)
}
