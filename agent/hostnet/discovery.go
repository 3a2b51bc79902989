package hostnet

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
)

// OnLinkHopLimit shows that a neighbour discovery packet has crossed no router.
const OnLinkHopLimit = 255

// GratuitousARP announces that an IPv4 address is at mac. A vlan of 0 means untagged.
func GratuitousARP(mac model.MAC, address netip.Addr, vlan uint16) []byte {
	return ARPRequest(mac, address, address, vlan)
}

// ARPRequest asks for an IPv4 address's MAC. A sender of 0.0.0.0 claims no address.
func ARPRequest(mac model.MAC, sender, target netip.Addr, vlan uint16) []byte {
	return EthernetFrame(mac, model.MAC(layers.EthernetBroadcast), vlan, uint16(layers.EthernetTypeARP), serialize(&layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: mac[:], SourceProtAddress: sender.AsSlice(),
		DstHwAddress: make([]byte, len(mac)), DstProtAddress: target.AsSlice(),
	}))
}

// UnsolicitedNA announces that an IPv6 address is at mac, and whether it is a router's.
func UnsolicitedNA(mac model.MAC, address netip.Addr, router bool) []byte {
	const routerFlag, overrideFlag = 0x80, 0x20
	message := &layers.ICMPv6NeighborAdvertisement{
		Flags: overrideFlag, TargetAddress: address.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: mac[:]}},
	}
	if router {
		message.Flags |= routerFlag
	}
	return neighbourFrame(mac, address, netip.IPv6LinkLocalAllNodes(), layers.ICMPv6TypeNeighborAdvertisement, message)
}

// NeighbourSolicitation asks for an IPv6 address's MAC from mac's link-local address.
func NeighbourSolicitation(mac model.MAC, target netip.Addr) []byte {
	bytes := target.As16()
	group := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: bytes[13], 14: bytes[14], 15: bytes[15]})
	return neighbourFrame(mac, LinkLocal(mac), group, layers.ICMPv6TypeNeighborSolicitation, &layers.ICMPv6NeighborSolicitation{
		TargetAddress: bytes[:], Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: mac[:]}},
	})
}

// LinkLocal returns a MAC's EUI-64 link-local address.
func LinkLocal(mac model.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 0x02, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

func neighbourFrame(mac model.MAC, source, group netip.Addr, kind uint8, message gopacket.SerializableLayer) []byte {
	ip, to := IPHeader{Source: source, Destination: group, Protocol: layers.IPProtocolICMPv6, HopLimit: OnLinkHopLimit}, group.As16()
	return ip.Frame(mac, model.MAC{0x33, 0x33, to[12], to[13], to[14], to[15]}, &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}, message)
}
