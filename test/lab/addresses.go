package lab

import (
	"fmt"
	"net/netip"
	"slices"
)

// Addresses that every lab has.
var (
	// ServerAddr is the server on the underlay.
	ServerAddr = netip.MustParseAddr("10.99.0.1")
	// PublicPrefix and PublicPrefix6 are the subnets of the external network "public".
	PublicPrefix  = netip.MustParsePrefix("203.0.113.0/24")
	PublicPrefix6 = netip.MustParsePrefix("2001:db8:1::/64")
	// GatewayAddr and GatewayAddr6 are the node "outside" on that network.
	GatewayAddr  = netip.MustParseAddr("203.0.113.1")
	GatewayAddr6 = netip.MustParseAddr("2001:db8:1::1")
	// RemoteAddr and RemoteAddr6 are also in "outside", but beyond the gateway.
	RemoteAddr  = netip.MustParseAddr("198.51.100.7")
	RemoteAddr6 = netip.MustParseAddr("2001:db8:2::7")
)

// The tags on a bond.
const (
	UnderlayVLAN = 99
	PublicVLAN   = 100
)

// The last part of an underlay address: h1 is 11.
const (
	serverOctet   = 1
	hostOctetBase = 10
	routerOctet   = 254
)

// underlayPrefixes returns the IPv4 and IPv6 addresses that end in octet, on an underlay subnet.
func underlayPrefixes(subnet, octet int) []netip.Prefix {
	bits, bits6 := 24, 64
	if subnet == loopbackSubnet {
		bits, bits6 = 32, 128
	}
	return []netip.Prefix{
		netip.MustParsePrefix(fmt.Sprintf("10.99.%d.%d/%d", subnet, octet, bits)),
		netip.MustParsePrefix(fmt.Sprintf("fd00:99:%d::%d/%d", subnet, octet, bits6)),
	}
}

// underlayPlace returns where a host or a node of the control plane is on the underlay.
func (n *Node) underlayPlace() (subnet, octet int) {
	if !n.isHost() {
		return 0, serverOctet + max(n.indexIn(n.lab.controlNodes()), 0)
	}
	if slices.Contains(n.lab.Options.Routed, n.Name) {
		subnet = 1
	} else if n.lab.Options.BGP {
		subnet = loopbackSubnet
	}
	return subnet, hostOctetBase + n.lab.Options.hostNumber(n.Name)
}

// TunnelAddr is where a host's tunnels end.
func (n *Node) TunnelAddr() netip.Addr {
	prefixes := underlayPrefixes(n.underlayPlace())
	if n.lab.Options.IPv6Underlay {
		return prefixes[1].Addr()
	}
	return prefixes[0].Addr()
}

// UnderlayLink names the device that holds a host's TunnelAddr or, under Options.BGP, its first uplink.
func (n *Node) UnderlayLink() string {
	if n.lab.Options.Bond {
		return vlanName(bondName, UnderlayVLAN)
	} else if n.lab.Options.BGP {
		return RoutedUplinks[0]
	}
	return "ul0"
}

// ExternalLink names a host's device on the public network. It is empty if there is none.
func (n *Node) ExternalLink() string {
	switch {
	case slices.Contains(n.lab.Options.NoExternal, n.Name):
		return ""
	case n.lab.Options.Bond:
		return bondName
	case n.lab.Options.BGP:
		return RoutedUplinks[0]
	}
	return "ext0"
}

// UnderlayAddr is the IPv4 address of a host, a server, a NATS node or PostgreSQL.
func (n *Node) UnderlayAddr() netip.Addr { return underlayPrefixes(n.underlayPlace())[0].Addr() }

func (n *Node) endpoint(port uint16) string {
	return netip.AddrPortFrom(n.UnderlayAddr(), port).String()
}
