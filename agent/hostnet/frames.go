package hostnet

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/control/model"
)

const (
	ethernetHeaderSize = 14
	minimumFrameSize   = 60

	icmpNeighbourSolicitation  = 135
	icmpNeighbourAdvertisement = 136
	optionSourceMAC            = 1
	optionTargetMAC            = 2
)

var broadcastMAC = model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// GratuitousARP announces that an IPv4 address is at mac. In every builder a vlan of 0
// means untagged.
func GratuitousARP(mac model.MAC, address netip.Addr, vlan uint16) []byte {
	return arpRequest(mac, address, address, vlan)
}

// ARPProbe asks for an IPv4 address's MAC from 0.0.0.0, so that it claims no address.
func ARPProbe(mac model.MAC, target netip.Addr, vlan uint16) []byte {
	return arpRequest(mac, netip.IPv4Unspecified(), target, vlan)
}

// UnsolicitedNA announces that an IPv6 address is at mac, and whether it is a router's.
func UnsolicitedNA(mac model.MAC, address netip.Addr, router bool, vlan uint16) []byte {
	const routerFlag, overrideFlag = 0x80, 0x20
	flags := byte(overrideFlag)
	if router {
		flags |= routerFlag
	}
	message := slices.Concat([]byte{icmpNeighbourAdvertisement, 0, 0, 0, flags, 0, 0, 0},
		address.AsSlice(), []byte{optionTargetMAC, 1}, mac[:])
	return neighbourFrame(mac, address, netip.IPv6LinkLocalAllNodes(), message, vlan)
}

// NeighbourSolicitation asks for an IPv6 address's MAC from mac's link-local address.
func NeighbourSolicitation(mac model.MAC, target netip.Addr, vlan uint16) []byte {
	bytes := target.As16()
	group := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: bytes[13], 14: bytes[14], 15: bytes[15]})
	message := slices.Concat([]byte{icmpNeighbourSolicitation, 0, 0, 0, 0, 0, 0, 0},
		bytes[:], []byte{optionSourceMAC, 1}, mac[:])
	return neighbourFrame(mac, LinkLocal(mac), group, message, vlan)
}

// LinkLocal returns a MAC's EUI-64 link-local address.
func LinkLocal(mac model.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 0x02, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

func arpRequest(mac model.MAC, sender, target netip.Addr, vlan uint16) []byte {
	requestForIPv4OverEthernet := []byte{0, 1, 0x08, 0x00, 6, 4, 0, 1}
	var unknown model.MAC
	return EthernetFrame(mac, broadcastMAC, vlan, unix.ETH_P_ARP,
		slices.Concat(requestForIPv4OverEthernet, mac[:], sender.AsSlice(), unknown[:], target.AsSlice()))
}

func neighbourFrame(mac model.MAC, source, group netip.Addr, message []byte, vlan uint16) []byte {
	const hopLimit = 255
	from, to, size := source.As16(), group.As16(), byte(len(message))
	pseudoHeader := slices.Concat(from[:], to[:], []byte{0, size, 0, unix.IPPROTO_ICMPV6})
	binary.BigEndian.PutUint16(message[2:], checksum(append(pseudoHeader, message...)))
	packet := slices.Concat([]byte{0x60, 0, 0, 0, 0, size, unix.IPPROTO_ICMPV6, hopLimit}, from[:], to[:], message)
	return EthernetFrame(mac, model.MAC{0x33, 0x33, to[12], to[13], to[14], to[15]}, vlan, unix.ETH_P_IPV6, packet)
}

// EthernetFrame wraps a payload, with a tag unless vlan is 0.
func EthernetFrame(source, destination model.MAC, vlan, etherType uint16, payload []byte) []byte {
	frame := slices.Concat(destination[:], source[:])
	if vlan != 0 {
		frame = binary.BigEndian.AppendUint16(frame, unix.ETH_P_8021Q)
		frame = binary.BigEndian.AppendUint16(frame, vlan)
	}
	frame = append(binary.BigEndian.AppendUint16(frame, etherType), payload...)
	return append(frame, make([]byte, max(0, minimumFrameSize-len(frame)))...)
}
