//go:build root && long

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/loader"
	"neutrino/test/lab"
)

func TestUnderlays(t *testing.T) {
	t.Parallel()
	for _, underlay := range []struct {
		name    string
		options lab.Options
		mtu     int
	}{
		{"vxlan", lab.Options{}, 1450},
		{"vxlan over IPv6 at TC", lab.Options{IPv6Underlay: true, Hook: "tc"}, 1430},
		{"geneve over routed IPv6", lab.Options{TunnelType: "geneve", IPv6Underlay: true, Routed: []string{"h2"}}, 1430},
		{"gre over routed IPv4", lab.Options{TunnelType: "gre", Routed: []string{"h2"}}, 1458},
		{"vxlan with jumbo frames", lab.Options{UnderlayMTU: 9000}, 8950},
	} {
		t.Run(underlay.name, func(t *testing.T) {
			underlay.options.Hosts = 2
			s := newL2Lab(t, underlay.options)
			s.run("the status names the hook", hookInStatus)
			s.run("the host keeps its own traffic", hostTraffic)
			s.run("hosts exchange full frames", func(t *testing.T, c *l2Case) {
				ends := c.tunnelEnds()
				if ends.network.MTU != underlay.mtu {
					t.Errorf("the network's MTU is %d, not %d", ends.network.MTU, underlay.mtu)
				}
				ends.checkFullFrames(t, c)
				if c.lab.Options.TunnelType != "gre" {
					ends.checkSourcePorts(t)
				}
				if c.lab.Options.TunnelType == "vxlan" {
					ends.checkKernelPeer(t, c)
				}
			})
		})
	}
}

func hookInStatus(t *testing.T, c *l2Case) {
	h1, options := c.lab.Node("h1"), c.lab.Options
	wantXDP, printed := options.Hook == "xdp", h1.Run(t, "sh", "-c", "neutrino status || true")
	for _, uplink := range agentStatus(t, h1).Uplinks {
		if uplink.Name != h1.UnderlayLink() {
			continue
		}
		if (uplink.Hook == loader.HookXDP) != wantXDP || (uplink.WhyNotXDP == "") != wantXDP || !strings.Contains(printed, uplink.WhyNotXDP) {
			t.Errorf("the uplink is %+v, and the command prints:\n%s", uplink, printed)
		}
		return
	}
	t.Errorf("the status lacks the underlay's link:\n%s", printed)
}

func hostTraffic(t *testing.T, c *l2Case) {
	h1, server := c.lab.Node("h1"), c.lab.Server()
	spare := netip.MustParseAddr("10.99.0.111")
	iproute(t, h1, "address add "+spare.String()+"/24 dev "+h1.UnderlayLink())
	h1.Serve(t, echoPort)
	for _, to := range []netip.Addr{netip.MustParseAddr("10.99.0.11"), netip.MustParseAddr("fd00:99::11")} {
		server.MustEcho(t, lab.TCP(to, echoPort), 100_000)
		server.MustEcho(t, lab.UDP(to, echoPort), 20_000)
	}
	// Only the tunnel address gives up the tunnels' ports, unless the kernel merges by a socket.
	for port, kind := range map[uint16]string{4789: "vxlan", 6081: "geneve"} {
		if strings.Contains(iproute(t, h1, "link show type", kind), "nt-socket") {
			continue
		}
		h1.Serve(t, port)
		server.MustEcho(t, lab.UDP(spare, port), 100)
	}
}

func (e tunnelEnds) checkFullFrames(t *testing.T, c *l2Case) {
	const ethernetHeader = 14
	wire := e.a.Host.Wire(t, e.a.Host.UnderlayLink())
	for _, to := range []netip.Addr{e.b.V4(), e.b.V6()} {
		wire.Reset()
		e.a.MustEcho(t, lab.TCP(to, echoPort), megabyte)
		longest := 0
		for _, frame := range wire.Frames(func(f lab.Frame) bool { return isTunnelled(f, c.lab.Options.TunnelType) }) {
			longest = max(longest, len(frame.Data())-ethernetHeader)
		}
		if longest != c.lab.Options.UnderlayMTU {
			t.Errorf("the longest tunnel packet for %s has %d bytes, which is not the underlay's MTU", to, longest)
		}
	}
}

// checkSourcePorts shows that the underlay can spread flows over its paths, and keeps each on one.
func (e tunnelEnds) checkSourcePorts(t *testing.T) {
	const flows = 16
	wire, link := e.a.Host.Wire(t, e.a.Host.UnderlayLink()), e.a.Capture(t, "eth0")
	used := map[layers.UDPPort]bool{}
	for flow := range uint16(flows) {
		var ports [2]layers.UDPPort
		for i := range ports {
			text := fmt.Sprintf("flow %d packet %d", flow, i)
			link.Inject(textFrame(t, 0, endpoint{e.a.MAC, e.a.V4(), 5000 + flow}, endpoint{e.b.MAC, e.b.V4(), echoPort}, text))
			ports[i] = lab.Layer[*layers.UDP](wire.Await(text, arriving(text))).SrcPort
		}
		if used[ports[0]] = true; ports[0] != ports[1] {
			t.Errorf("one flow left from the ports %v", ports)
		}
	}
	if len(used) < flows/2 {
		t.Errorf("%d flows left from only %v", flows, used)
	}
}

// checkKernelPeer puts plain Linux, with the kernel's own tunnel device, in the place of h2 and b.
func (e tunnelEnds) checkKernelPeer(t *testing.T, c *l2Case) {
	h1, h2, options := e.a.Host, e.b.Host, c.lab.Options
	// Its agent must not be left to report on a host that has been cut off.
	lab.Must(t, c.lab.Kill("h2/agent"))
	lab.Must(t, c.lab.Cut("h2"))
	uplink, err := h2.Link(h2.UnderlayLink())
	lab.Must(t, err)
	segment, underlay, bits := lab.Underlay, "eth0", map[bool]int{false: 24, true: 64}[options.IPv6Underlay]
	if options.Bond {
		segment, underlay = lab.Trunk, "underlay"
	}
	peer := c.machine("linux", segment)
	commands := []string{"link set eth0 address " + uplink.HardwareAddr.String()}
	if options.Bond {
		commands = append(commands, fmt.Sprintf("link add link eth0 name underlay up type vlan id %d", lab.UnderlayVLAN))
	}
	device := map[model.TunnelType]string{
		model.TunnelVXLAN:  "vxlan id %d dstport 4789 udp6zerocsumrx",
		model.TunnelGeneve: "geneve id %d",
		model.TunnelGRE:    "gretap key %d",
	}[model.TunnelType(options.TunnelType)]
	for _, command := range append(commands,
		fmt.Sprintf("address add %s/%d dev %s nodad", h2.TunnelAddr(), bits, underlay),
		fmt.Sprintf("link add tunnel address %s mtu %d up type "+device+" remote %s", e.b.MAC, e.network.MTU, c.SegmentationID(e.network), h1.TunnelAddr()),
		fmt.Sprintf("address add %s/24 dev tunnel", e.b.V4()),
		fmt.Sprintf("address add %s/64 dev tunnel nodad", e.b.V6()),
	) {
		iproute(t, peer, command)
	}
	peer.Serve(t, echoPort)
	for _, family := range []func(lab.Addresses) netip.Addr{lab.Addresses.V4, lab.Addresses.V6} {
		peer.MustEcho(t, lab.TCP(family(e.a.Addresses), echoPort), 200_000)
		if reply := e.a.MustEcho(t, lab.TCP(family(e.b.Addresses), echoPort), 200_000); reply.Server != peer.Name {
			t.Errorf("%s answered, not the kernel's tunnel", reply.Server)
		}
	}
}
