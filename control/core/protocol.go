package core

import (
	"fmt"
	"strconv"
	"strings"

	"neutrino/control/engine"
)

// Protocol is an IP protocol's name or number, as the client wrote it, or empty for any.
type Protocol string

const (
	protocolICMP   = 1
	protocolTCP    = 6
	protocolUDP    = 17
	protocolICMPv6 = 58
	protocolSCTP   = 132
)

var protocolNumbers = map[Protocol]uint8{
	"": 0, "ip": 0, "hopopt": 0, "icmp": protocolICMP, "igmp": 2, "ipip": 4, "tcp": protocolTCP, "egp": 8,
	"udp": protocolUDP, "dccp": 33, "ipv6-encap": 41, "ipv6-route": 43, "ipv6-frag": 44, "rsvp": 46, "gre": 47,
	"esp": 50, "ah": 51, "icmpv6": protocolICMPv6, "ipv6-icmp": protocolICMPv6, "ipv6-nonxt": 59, "ipv6-opts": 60,
	"ospf": 89, "vrrp": 112, "pgm": 113, "sctp": protocolSCTP, "udplite": 136,
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Protocol) UnmarshalText(text []byte) error {
	*p = Protocol(strings.ToLower(string(text)))
	if *p == "any" {
		*p = ""
	}
	if _, named := protocolNumbers[*p]; named {
		return nil
	}
	if _, err := strconv.ParseUint(string(*p), 10, 8); err != nil {
		return fmt.Errorf("protocol %s not supported: use a name such as tcp, or a number from 0 to 255", engine.Quote(string(text)))
	}
	return nil
}

// number is zero for any. ICMP in an IPv6 rule means ICMPv6.
func (p Protocol) number(ipVersion int) uint8 {
	number, named := protocolNumbers[p]
	if !named {
		parsed, _ := strconv.ParseUint(string(p), 10, 8) // checked by UnmarshalText
		number = uint8(parsed)
	}
	if number == protocolICMP && ipVersion == 6 {
		return protocolICMPv6
	}
	return number
}

func (p Protocol) needsIPv6() bool {
	for name, number := range protocolNumbers {
		if strings.HasPrefix(string(name), "ipv6-") && number == p.number(4) {
			return true
		}
	}
	return false
}

func hasPorts(protocol uint8) bool {
	return protocol == protocolTCP || protocol == protocolUDP || protocol == protocolSCTP
}

func isICMP(protocol uint8) bool { return protocol == protocolICMP || protocol == protocolICMPv6 }
