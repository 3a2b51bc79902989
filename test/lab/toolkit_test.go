//go:build root

package lab_test

import (
	"bytes"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

func TestEchoNamesBothEnds(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true, Hosts: 1})
	client, err := l.AddNode("client")
	lab.Must(t, err)
	v4, v6 := netip.MustParsePrefix("203.0.113.9/24"), netip.MustParsePrefix("2001:db8:1::9/64")
	lab.Must(t, client.Connect("eth0", lab.External, v4, v6))
	lab.Must(t, client.AddRoute(netip.PrefixFrom(lab.RemoteAddr, 32), lab.GatewayAddr))
	lab.Must(t, client.AddRoute(netip.PrefixFrom(lab.RemoteAddr6, 128), lab.GatewayAddr6))
	stop := l.Outside().Serve(t, 7)

	for to, from := range map[netip.Addr]netip.Addr{lab.RemoteAddr: v4.Addr(), lab.RemoteAddr6: v6.Addr()} {
		for call, size := range map[lab.Call]int{lab.TCP(to, 7): 1 << 20, lab.UDP(to, 7): 4000} {
			want := lab.Reply{Server: "outside", Peer: netip.AddrPortFrom(from, 4000)}
			if got := client.MustEcho(t, call.Via(netip.Addr{}, 4000), size); got != want {
				t.Errorf("%s: got %v, want %v", call, got, want)
			}
		}
	}
	stop()
	client.Blocked(t, lab.TCP(lab.RemoteAddr, 7))
}

func TestUnderlayShapes(t *testing.T) {
	for name, options := range map[string]lab.Options{
		"jumbo":       {UnderlayMTU: 9000},
		"routed":      {Routed: []string{"h2"}},
		"routed IPv6": {Routed: []string{"h2"}, IPv6Underlay: true},
		"offloads":    {Offloads: true, Hook: "tc"},
	} {
		t.Run(name, func(t *testing.T) {
			options.Bare, options.Hosts = true, 2
			l := lab.New(t, options)
			h1, h2 := l.Node("h1"), l.Node("h2")
			h2.Serve(t, 7)
			h1.Reach(t, lab.TCP(h2.TunnelAddr(), 7))
			wire := h2.Wire(t, h2.UnderlayLink())
			if got := h1.MustEcho(t, lab.TCP(h2.TunnelAddr(), 7), 1<<18); got.Peer.Addr() != h1.TunnelAddr() {
				t.Errorf("h2 saw %s, not h1", got.Peer)
			}

			largest := 0
			for _, frame := range wire.Frames(func(f lab.Frame) bool { return f.Outgoing }) {
				largest = max(largest, len(frame.Data())-14)
			}
			if mtu := l.Options.UnderlayMTU; options.Offloads && largest <= mtu || !options.Offloads && largest != mtu {
				t.Errorf("the largest packet had %d bytes, with an MTU of %d", largest, mtu)
			}
			route := h1.Run(t, "ip", "route", "get", h2.TunnelAddr().String())
			if strings.Contains(route, " via ") != (options.Routed != nil) {
				t.Errorf("the route to h2 is %q", route)
			}
		})
	}
}

func TestCutAndMend(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true, Hosts: 11})
	for _, host := range l.Hosts() {
		host.Serve(t, 7)
	}
	h1 := l.Node("h1")
	lab.Must(t, l.Cut("h1"))
	l.Server().Blocked(t, lab.TCP(h1.TunnelAddr(), 7))
	l.Server().MustEcho(t, lab.TCP(l.Node("h11").TunnelAddr(), 7), 16)
	if carrier := h1.Run(t, "cat", "/sys/class/net/ext0/carrier"); carrier != "0" {
		t.Errorf("the external link's carrier is %s", carrier)
	}
	lab.Must(t, l.Mend("h1"))
	l.Server().Reach(t, lab.TCP(h1.TunnelAddr(), 7))
}

func TestInjectedFrameIsCapturedWithItsTag(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true, Hosts: 1})
	frame := lab.Serialize(t,
		&layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeDot1Q},
		&layers.Dot1Q{VLANIdentifier: 42, Type: layers.EthernetTypeIPv4},
		&layers.IPv4{Version: 4, TTL: 1, Protocol: layers.IPProtocolUDP, SrcIP: lab.GatewayAddr.AsSlice(), DstIP: net.IPv4bcast},
		&layers.UDP{SrcPort: 9, DstPort: 9},
		gopacket.Payload("a payload that needs no padding"))
	capture := l.Node("h1").Capture(t, "ext0")
	l.Outside().Capture(t, "eth0").Inject(frame)
	got := capture.Await("the datagram", func(f lab.Frame) bool { return lab.Layer[*layers.UDP](f) != nil })
	if got.Outgoing || !bytes.Equal(got.Data(), frame) {
		t.Errorf("sent %x, captured %x (outgoing: %v)", frame, got.Data(), got.Outgoing)
	}
}

func TestLabsAreApart(t *testing.T) {
	options := lab.Options{Bare: true, Hosts: 1}
	first, second := lab.New(t, options), lab.New(t, options)
	call := lab.TCP(lab.ServerAddr, 7)
	second.Server().Serve(t, 7)
	first.Node("h1").Blocked(t, call)
	lab.Must(t, lab.Down(first.Name))
	second.Node("h1").MustEcho(t, call, 16)
}
