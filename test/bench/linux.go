package main

import (
	"fmt"
	"net/netip"

	"neutrino/control/model"
	"neutrino/test/lab"
)

const (
	linuxVNI   = 100
	overlayMTU = 1450
)

// baseline is the kernel's own way: hosts h1 and h2, joined by VXLAN devices. Its workloads
// are 10.0.0.11 and up.
type baseline struct {
	*lab.Lab
	h1, h2    *lab.Node
	workloads int
}

func newBaseline(t lab.T, options lab.Options) *baseline {
	options.Hosts, options.Bare = 2, true
	l := lab.New(t, options)
	b := &baseline{Lab: l, h1: l.Node("h1"), h2: l.Node("h2")}
	for host, peer := range map[*lab.Node]*lab.Node{b.h1: b.h2, b.h2: b.h1} {
		ip(t, host, "link add vxlan0 up mtu %d type vxlan id %d local %s remote %s dstport %d noudpcsum nolearning",
			overlayMTU, linuxVNI, host.TunnelAddr(), peer.TunnelAddr(), vxlanPort)
		if !options.Offloads {
			underlayOf(host).receiveAsNIC(t)
		}
	}
	return b
}

// bridge gives each host a bridge on the tunnel and a stateful filter, which judges new flows
// by these rules.
func (b *baseline) bridge(t lab.T, admit string) {
	for _, host := range b.Hosts() {
		ip(t, host, "link add br0 up mtu %d type bridge", overlayMTU)
		ip(t, host, "link set vxlan0 master br0")
		if err := host.Sysctl("net/bridge/bridge-nf-call-iptables", "1"); err != nil {
			t.Fatalf("%v: the baseline's filter needs `modprobe br_netfilter`", err)
		}
		host.Run(t, "nft", `table ip filter {
			chain admit { `+admit+`; }
			chain forward {
				type filter hook forward priority filter; policy drop
				ct state established,related accept
				ct state new jump admit
			}
		}`)
		for _, timeout := range []string{"udp_timeout", "udp_timeout_stream"} {
			lab.Must(t, host.Sysctl("net/netfilter/nf_conntrack_"+timeout, "3600"))
		}
	}
}

// admitNoMore proves that the flows are established: any that is not is lost from now on.
func (b *baseline) admitNoMore(t lab.T) {
	for _, host := range b.Hosts() {
		host.Run(t, "nft", "flush chain ip filter admit")
	}
}

func linuxWorkloadAddr(s shape, index int) netip.Addr {
	if s == udp6 {
		return netip.MustParseAddr(fmt.Sprint("fd00::", 11+index))
	}
	return netip.AddrFrom4([4]byte{10, 0, 0, byte(11 + index)})
}

// plug adds a workload to a host's bridge.
func (b *baseline) plug(t lab.T, host *lab.Node) receiver {
	node, port := addVethNode(t, b.Lab, host, fmt.Sprint("work", b.workloads))
	address := linuxWorkloadAddr(udp4, b.workloads)
	b.workloads++
	ip(t, host, "link set %s master br0", port.name)
	ip(t, node, "address add %s/24 dev eth0", address)
	ip(t, node, "route add default via 10.0.0.1")
	return receiver{node, linkMAC(t, node, "eth0"), address}
}

func linuxPublic(s shape) netip.Addr {
	if s == udp6 {
		return netip.MustParseAddr("2001:db8:1::10")
	}
	return netip.MustParseAddr("203.0.113.10")
}

// forward has h1 forward between the public network and an inner device, through the NAT chains.
func (b *baseline) forward(t lab.T, s shape, inner, chains string) {
	in := externalOf(b.h1)
	if !b.Options.Offloads {
		in.receiveAsNIC(t)
	}
	if s == udp6 {
		lab.Must(t, b.h1.Sysctl("net/ipv6/conf/all/forwarding", "1"))
		ip(t, b.h1, "address add %s/64 dev %s", linuxPublic(s), in.name)
		ip(t, b.h1, "address add fd00::1/64 dev %s", inner)
		ip(t, b.h1, "route add default via %s", lab.GatewayAddr6)
	} else {
		lab.Must(t, b.h1.Sysctl("net/ipv4/ip_forward", "1"))
		ip(t, b.h1, "address add %s/24 dev %s", linuxPublic(s), in.name)
		ip(t, b.h1, "address add 10.0.0.1/24 dev %s", inner)
		ip(t, b.h1, "route add default via %s", lab.GatewayAddr)
	}
	b.h1.Run(t, "nft", fmt.Sprintf("table %s edge {\n%s\n}", nftFamily(s), chains))
}

// route is forward, and returns a rig that is aimed at the public address.
func (b *baseline) route(t lab.T, s shape, inner, chains string) *rig {
	b.forward(t, s, inner, chains)
	in := externalOf(b.h1)
	return newRig(t, b.Lab, in, s, destination{netip.AddrPortFrom(linuxPublic(s), servicePort), in.mac(t)})
}

// toTunnel is an edge with no bridge and no filter. Its packets are counted as they leave it.
func (b *baseline) toTunnel(t lab.T, s shape, receivers int, chains string) *rig {
	r := b.route(t, s, "vxlan0", chains)
	r.want = outcome{tunnel: tunnelBetween(t, b.h1, b.h2, linuxVNI), receivers: map[model.MAC]netip.Addr{}}
	for i := range receivers {
		mac, address := model.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(11 + i)}, linuxWorkloadAddr(s, i)
		ip(t, b.h1, "neighbour add %s lladdr %s dev vxlan0", address, mac)
		r.want.receivers[mac] = address
	}
	r.sinkOnWire(t, underlayOf(b.h1))
	return r
}

// toPorts takes the packets on to workloads on h2.
func (b *baseline) toPorts(t lab.T, receivers int, admit, chains string) *rig {
	b.bridge(t, admit)
	r := b.route(t, udp4, "br0", chains)
	workloads := make([]receiver, receivers)
	for i := range workloads {
		workloads[i] = b.plug(t, b.h2)
		// The rig's sink speaks for no workload, so without this its entry would go stale.
		ip(t, b.h1, "neighbour add %s lladdr %s dev br0", workloads[i].address, workloads[i].mac)
		// The bridges learn where it is.
		ip(t, workloads[i].node, "neighbour replace 10.0.0.1 dev eth0 use")
	}
	r.cable(t, b.h1, b.h2)
	r.sinkInWorkloads(t, workloads...)
	return r
}
