package main

import (
	"fmt"
	"net/netip"
	"strings"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// servicePort is where the rig's packets go, before and after translation.
const servicePort = 7000

var linuxPublic = netip.MustParseAddr("203.0.113.10")

// rigAlone has the sink directly behind the wire.
func rigAlone(t lab.T) *rig {
	l := lab.New(t, lab.Options{Hosts: 1, Bare: true})
	host := l.Node("h1")
	mac := linkMAC(t, host, host.ExternalLink())
	r := newRig(t, l, host, host.ExternalLink(), []destination{{netip.AddrPortFrom(linuxPublic, servicePort), mac}})
	attachXDP(t, host, host.ExternalLink(), r.objects.WireSink)
	r.verify(t, outcome{receivers: map[model.MAC]netip.Addr{mac: {}}})
	return r
}

// linuxVIP balances over two members with nftables.
func linuxVIP(t lab.T) *rig {
	return linuxEdge(t, 2, fmt.Sprintf(`chain prerouting {
		type nat hook prerouting priority dstnat
		ip daddr %s udp dport %d dnat to jhash ip saddr . udp sport mod 2 map { 0 : 10.0.0.11, 1 : 10.0.0.12 }
	}`, linuxPublic, servicePort))
}

// linuxFloatingIP translates one address to another with nftables.
func linuxFloatingIP(t lab.T) *rig {
	return linuxEdge(t, 1, fmt.Sprintf(`chain prerouting {
		type nat hook prerouting priority dstnat
		ip daddr %[1]s dnat to 10.0.0.11
	}
	chain postrouting {
		type nat hook postrouting priority srcnat
		ip saddr 10.0.0.11 snat to %[1]s
	}`, linuxPublic))
}

// linuxEdge routes from the public network, through the NAT chains, into a kernel VXLAN
// device. Its receivers are 10.0.0.11 and up.
func linuxEdge(t lab.T, receivers int, chains string) *rig {
	const vni = 100
	l := lab.New(t, lab.Options{Hosts: 2, Bare: true})
	edge, far := l.Node("h1"), l.Node("h2")
	external := edge.ExternalLink()
	ip := func(format string, args ...any) {
		edge.Run(t, strings.Fields("ip "+fmt.Sprintf(format, args...))...)
	}
	lab.Must(t, edge.Sysctl("net/ipv4/ip_forward", "1"))
	// A veth takes frames from XDP only if it has GRO, as a NIC would, or XDP of its own.
	lab.Must(t, edge.SetFeatures(external, map[string]bool{"rx-gro": true}))
	ip("address add %s/24 dev %s", linuxPublic, external)
	ip("route add default via %s", lab.GatewayAddr)
	ip("link add vxlan0 up type vxlan id %d local %s remote %s dstport %d noudpcsum nolearning",
		vni, edge.TunnelAddr(), far.TunnelAddr(), vxlanPort)
	ip("address add 10.0.0.1/24 dev vxlan0")
	want := outcome{tunnel: tunnelBetween(t, edge, far, vni), receivers: map[model.MAC]netip.Addr{}}
	for i := range byte(receivers) {
		mac, address := model.MAC{0xfa, 0x16, 0x3e, 0, 0, 11 + i}, netip.AddrFrom4([4]byte{10, 0, 0, 11 + i})
		ip("neighbour add %s lladdr %s dev vxlan0", address, mac)
		want.receivers[mac] = address
	}
	edge.Run(t, "nft", "table ip edge {\n"+chains+"\n}")

	r := newRig(t, l, edge, external, []destination{{netip.AddrPortFrom(linuxPublic, servicePort), linkMAC(t, edge, external)}})
	r.sinkOnWire(t, edge, edge.UnderlayLink())
	r.verify(t, want)
	return r
}
