// Package dhcp tells workloads their configuration: DHCPv4, router advertisements and
// DHCPv6. It holds no leases, since a port's addresses are settled before it asks.
package dhcp

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// A workload learns of a changed subnet when it renews.
const (
	leaseTime  = 24 * time.Hour
	renewTime  = leaseTime / 2
	rebindTime = leaseTime * 7 / 8
)

// ipxeClass is the user class by which iPXE makes itself known.
const ipxeClass = "iPXE"

// serverMAC is the source of answers that no router stands behind.
var serverMAC = model.MAC{0x02, 0x4e, 0x54, 0, 0, 0x43}

// Routers holds the MAC of each router interface on the network, by its address.
type Routers map[netip.Addr]model.MAC

// workload is a port, with its network and routers.
type workload struct {
	port    model.Port
	network model.Network
	routers Routers
}

// Reply returns the frames that answer one that a port sent, to be sent to that port
// alone. There are none unless it is a well-formed request from the port's own MAC that
// the port's subnets have us answer. The request's checksums may be unfinished.
func Reply(frame []byte, port model.Port, network model.Network, routers Routers) [][]byte {
	var (
		ethernet layers.Ethernet
		ipv4     layers.IPv4
		ipv6     layers.IPv6
		udp      layers.UDP
		icmp     layers.ICMPv6
		found    []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &ethernet, &ipv4, &ipv6, &udp, &icmp)
	parser.IgnoreUnsupported = true
	const depth = 3
	if parser.DecodeLayers(frame, &found) != nil || parser.Truncated || len(found) != depth || model.MAC(ethernet.SrcMAC) != port.MAC {
		return nil
	}
	w := workload{port, network, routers}
	switch [2]gopacket.LayerType(found[1:]) {
	case [2]gopacket.LayerType{layers.LayerTypeIPv4, layers.LayerTypeUDP}:
		if udp.DstPort == dhcpv4.ServerPort {
			return w.replyV4(udp.Payload)
		}
	case [2]gopacket.LayerType{layers.LayerTypeIPv6, layers.LayerTypeUDP}:
		if client, _ := netip.AddrFromSlice(ipv6.SrcIP); udp.DstPort == dhcpv6.DefaultServerPort && client.IsLinkLocalUnicast() {
			return w.replyV6(udp.Payload, client)
		}
	case [2]gopacket.LayerType{layers.LayerTypeIPv6, layers.LayerTypeICMPv6}:
		if icmp.TypeCode == layers.CreateICMPv6TypeCode(layers.ICMPv6TypeRouterSolicitation, 0) && ipv6.HopLimit == hostnet.OnLinkHopLimit {
			return Advertisements(port, network, routers).Frames()
		}
	}
	return nil
}

// binding is one of the port's addresses with its subnet.
type binding struct {
	address netip.Addr
	model.Subnet
}

// bindings returns the port's addresses that pass a test, in the port's order.
func (w workload) bindings(wanted func(binding) bool) []binding {
	var bindings []binding
	for _, fixed := range w.port.FixedIPs {
		for _, subnet := range w.network.Subnets {
			if b := (binding{fixed.Address, subnet}); subnet.ID == fixed.SubnetID && wanted(b) {
				bindings = append(bindings, b)
			}
		}
	}
	return bindings
}

// extraOptions returns the port's own options by code. Empty data withholds an option.
func (w workload) extraOptions(ipVersion int) map[uint16][]byte {
	options := map[uint16][]byte{}
	for _, option := range w.port.DHCPOptions {
		// The API refuses what does not encode.
		if code, data, err := option.Encode(); err == nil && option.IPVersion == ipVersion {
			options[code] = data
		}
	}
	return options
}

// nameServers returns the bindings' DNS servers that are of their own family. The
// unspecified address is Neutron's way to ask for none.
func nameServers(bindings ...binding) []netip.Addr {
	var servers []netip.Addr
	for _, b := range bindings {
		for _, server := range b.DNSNameservers {
			if server.Is4() == b.address.Is4() && !server.IsUnspecified() && !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

func packAddresses(addresses []netip.Addr) (data []byte) {
	for _, address := range addresses {
		data = append(data, address.AsSlice()...)
	}
	return data
}

// need says how soon an option is given up. A workload can do least without its routes.
type need int

const (
	needToRoute need = iota
	needAsked
	needNone
)

// fit sheds options until the rest take at most room bytes, since a larger answer would never arrive. The first to go
// are the least needed, and of those the longest.
func fit(options map[uint16][]byte, room, optionHeader int, needOf func(code uint16) need) {
	maps.DeleteFunc(options, func(_ uint16, data []byte) bool { return len(data) == 0 })
	for _, code := range slices.SortedFunc(maps.Keys(options), func(a, b uint16) int {
		return cmp.Or(cmp.Compare(needOf(a), needOf(b)), cmp.Compare(len(options[a]), len(options[b])), cmp.Compare(a, b))
	}) {
		// A long DHCPv4 option is sent in pieces, each with a header (RFC 3396).
		const piece = 255
		if size := len(options[code]) + optionHeader*((len(options[code])+piece-1)/piece); size <= room {
			room -= size
		} else {
			delete(options, code)
		}
	}
}

// Answers says which of a port's requests Reply answers. The rest are another server's.
func Answers(port model.Port, network model.Network, routers Routers) (v4, v6, solicitations bool) {
	w := workload{port, network, routers}
	has := func(wanted func(binding) bool) bool { return len(w.bindings(wanted)) > 0 }
	return has(func(b binding) bool { return b.address.Is4() && b.EnableDHCP }),
		has(func(b binding) bool { return b.dhcpMode() != "" }),
		has(func(b binding) bool { return w.raMode(b) != "" })
}
