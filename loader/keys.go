package loader

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"math"
	"math/bits"
	"net/netip"
)

// Capacities of the tables' fixed-size values.
const (
	MaxFloodHosts = len(FloodList{}.Hosts)
	MaxRules      = 64 * len(RuleBits{}.Words)
	SlotsPerPage  = len(SchedulePage{}.Members)
)

// NoConnectionLimit is the Service.ConnectionLimit of a listener that has none.
const NoConnectionLimit = math.MaxUint32

// DefaultTimeouts keep a silent TCP connection for a day, and a UDP exchange for three minutes.
var DefaultTimeouts = Timeouts{
	TcpOpening: 60, TcpEstablished: 86400, TcpClosing: 120, TcpClosed: 10,
	DatagramOpening: 30, DatagramEstablished: 180,
}

// IPOf converts an address of either family. The zero netip.Addr gives the zero IP.
func IPOf(address netip.Addr) IP { return IP{Bytes: address.As16()} }

// Addr is the inverse of IPOf.
func (ip bpfIp) Addr() netip.Addr { return netip.AddrFrom16(ip.Bytes).Unmap() }

// MACOf converts an Ethernet address.
func MACOf(mac [6]byte) MAC { return MAC{Bytes: mac} }

// NewAddressKey names an address on a network.
func NewAddressKey(vni uint32, address netip.Addr) AddressKey {
	return AddressKey{Vni: vni, Ip: IPOf(address)}
}

// Compare orders keys.
func (k bpfAddressKey) Compare(other AddressKey) int {
	return cmp.Or(cmp.Compare(k.Vni, other.Vni), bytes.Compare(k.Ip.Bytes[:], other.Ip.Bytes[:]))
}

// NewEndpointKey names a MAC on a network.
func NewEndpointKey(vni uint32, mac [6]byte) EndpointKey {
	return EndpointKey{Vni: vni, Mac: MACOf(mac)}
}

// prefixFixedBits covers a PrefixKey's table and IP version.
const prefixFixedBits = 64

// NewPrefixKey names a prefix in a routing table or a prefix set.
func NewPrefixKey(table uint32, prefix netip.Prefix) PrefixKey {
	version, bits, address := splitPrefix(prefix)
	return PrefixKey{Bits: prefixFixedBits + bits, Table: table, IpVersion: uint32(version), Address: address}
}

// Prefix is the inverse of NewPrefixKey.
func (k bpfPrefixKey) Prefix() netip.Prefix {
	address := k.Address.Addr()
	return netip.PrefixFrom(address, int(k.Bits)-prefixFixedBits-128+address.BitLen())
}

// FabricTable is the routing table of the routed networks; see bpf/tables/router.h.
const FabricTable = 0

// NewSourceKey names a MAC and prefix that a port may send from.
func NewSourceKey(port uint32, mac [6]byte, prefix netip.Prefix) SourceKey {
	const fixedBits = 96 // port, MAC and version
	version, bits, address := splitPrefix(prefix)
	return SourceKey{Bits: fixedBits + bits, Port: port, Mac: MACOf(mac), IpVersion: uint16(version), Address: address}
}

// NewPairKey names an address pair of a group's member, at a MAC on a network.
func NewPairKey(group, vni uint32, mac [6]byte, prefix netip.Prefix) PairKey {
	const fixedBits = 128 // group, VNI, MAC and version
	version, bits, address := splitPrefix(prefix)
	return PairKey{Bits: fixedBits + bits, Group: group, Vni: vni, Mac: MACOf(mac), IpVersion: uint16(version), Address: address}
}

// ForwardingKeys splits a range of a floating IP's ports into prefixes.
func ForwardingKeys(floatingIP uint32, protocol uint8, first, last uint16) (keys []ForwardingKey) {
	const wholeKey = 64
	for port := int(first); port <= int(last); {
		free := min(bits.TrailingZeros16(uint16(port)), bits.Len(uint(int(last)-port+1))-1)
		keys = append(keys, ForwardingKey{
			Bits: uint32(wholeKey - free), FloatingIp: floatingIP, Protocol: uint16(protocol), Port: [2]uint8{uint8(port >> 8), uint8(port)},
		})
		port += 1 << free
	}
	return keys
}

// ProjectDigest stands for a project in the maps. It is zero only for no project.
// The server draws the ids, so nobody can pick one that collides.
func ProjectDigest(id string) uint32 {
	if id == "" {
		return 0
	}
	return max(1, crc32.ChecksumIEEE([]byte(id)))
}

// matchFixedBits covers a MatchKey's owner, version and field.
const matchFixedBits = 72

// NewAddressMatch names a prefix in an address field of a rule set.
func NewAddressMatch(owner, version uint32, field MatchField, prefix netip.Prefix) MatchKey {
	const familyAndPortBits = 24
	family, bits, address := splitPrefix(prefix)
	return MatchKey{
		Bits: matchFixedBits + familyAndPortBits + bits, Owner: owner, Version: version, Field: field,
		Family: family, Address: address,
	}
}

// NewPortMatch names, in a port field of a rule set, the values that share their first
// bits with the 24-bit number protocol<<16 | port.
func NewPortMatch(owner, version uint32, field MatchField, protocolAndPort uint32, bits int) MatchKey {
	value := protocolAndPort &^ (1<<(24-bits) - 1)
	return MatchKey{
		Bits: matchFixedBits + uint32(bits), Owner: owner, Version: version, Field: field,
		Family: uint8(value >> 16), Port: [2]uint8{uint8(value >> 8), uint8(value)},
	}
}

func splitPrefix(prefix netip.Prefix) (version uint8, bits uint32, address IP) {
	address = IPOf(prefix.Masked().Addr())
	if prefix.Addr().Is4() {
		return 4, 96 + uint32(prefix.Bits()), address
	}
	return 6, uint32(prefix.Bits()), address
}
