//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// realPacket is what a trace describes, sent in earnest. The source port tells it from all others.
type realPacket struct {
	protocol string
	from, to netip.AddrPort
	size     int
}

// tag begins the payload, and survives translation.
func (p realPacket) tag() []byte { return fmt.Appendf(nil, "trace%05d", p.from.Port()) }

// send leaves routing and neighbour discovery to the node's own kernel.
func (p realPacket) send(t *testing.T, node *lab.Node) {
	t.Helper()
	source, destination, ipv4 := p.from.Addr().AsSlice(), p.to.Addr().AsSlice(), p.to.Addr().Is4()
	var transport []gopacket.SerializableLayer
	var protocol layers.IPProtocol
	switch {
	case p.protocol == "tcp":
		protocol, transport = layers.IPProtocolTCP, append(transport, &layers.TCP{SrcPort: layers.TCPPort(p.from.Port()), DstPort: layers.TCPPort(p.to.Port()), SYN: true})
	case p.protocol == "udp":
		protocol, transport = layers.IPProtocolUDP, append(transport, &layers.UDP{SrcPort: layers.UDPPort(p.from.Port()), DstPort: layers.UDPPort(p.to.Port())})
	case ipv4:
		protocol, transport = layers.IPProtocolICMPv4, append(transport, &layers.ICMPv4{TypeCode: layers.ICMPv4TypeEchoRequest << 8, Id: p.from.Port()})
	default:
		protocol, transport = layers.IPProtocolICMPv6, append(transport, &layers.ICMPv6{TypeCode: layers.ICMPv6TypeEchoRequest << 8}, &layers.ICMPv6Echo{Identifier: p.from.Port()})
	}
	var ip gopacket.SerializableLayer = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: source, DstIP: destination}
	family, target := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: p.to.Addr().As16()})
	if ipv4 {
		ip = &layers.IPv4{Version: 4, Flags: layers.IPv4DontFragment, TTL: 64, Protocol: protocol, SrcIP: source, DstIP: destination}
		family, target = unix.AF_INET, &unix.SockaddrInet4{Addr: p.to.Addr().As4()}
	}
	headers := append([]gopacket.SerializableLayer{ip}, transport...)
	payload := make([]byte, p.size-len(lab.Serialize(t, headers...)))
	copy(payload, p.tag())
	packet := lab.Serialize(t, append(headers, gopacket.Payload(payload))...)
	lab.Must(t, node.Do(func() error {
		socket, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		// An MTU that an earlier packet taught the node must not stop this one.
		if ipv4 {
			err = unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
		} else {
			err = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE)
		}
		return errors.Join(err, unix.Sendto(socket, packet, 0, target))
	}))
}
