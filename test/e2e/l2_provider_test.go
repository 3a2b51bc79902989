//go:build root

package e2e

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

func TestProviderNetworks(t *testing.T) { testProviderNetworks(t, "xdp") }

func testProviderNetworks(t *testing.T, hook string) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 2, Hook: hook})
	// First, or the next case's closed port would count this one's broadcasts as denied.
	s.run("VLANs", taggedNetworks)
	s.run("flat", flatNetwork)
	s.run("the physical switch follows a port that moves", providerPortMoves)
	s.run("a host without the physical network says so", unmappedNetwork)
}

func (c *l2Case) vlanNetwork(vlan uint16) *lab.Network {
	c.t.Helper()
	return c.AsAdmin().NetworkWith(lab.Fields{
		"provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": vlan,
	}, "192.0.2.0/24")
}

func flatNetwork(t *testing.T, c *l2Case) {
	outside, h1 := c.lab.Outside(), c.lab.Node("h1")
	a := c.publicServer("a", "h1", lab.Groups(c.OpenGroup()))
	b := c.publicServer("b", "h2", lab.Groups(c.Group("closed")))
	outside.Serve(t, echoPort)
	c.settle()
	for _, to := range []netip.Addr{a.V4(), a.V6()} {
		outside.MustEcho(t, lab.TCP(to, echoPort), megabyte)
		b.MustEcho(t, lab.TCP(to, echoPort), megabyte)
	}
	if seen := b.MustEcho(t, lab.TCP(lab.RemoteAddr, echoPort), 100).Peer.Addr(); seen != b.V4() {
		t.Errorf("the world saw %v, not the port's own address", seen)
	}
	b.Host.AwaitDrop(t, "ingress_denied", func() { outside.Blocked(t, lab.UDP(b.V4(), echoPort)) })

	// The host may have an address on the same wire.
	own := netip.MustParseAddr("203.0.113.254")
	iproute(t, h1, "address add "+own.String()+"/24 dev "+h1.ExternalLink())
	h1.Serve(t, echoPort)
	outside.MustEcho(t, lab.TCP(own, echoPort), megabyte)
}

// taggedNetworks plays a machine on a VLAN with hand-made frames, which any kernel can send.
func taggedNetworks(t *testing.T, c *l2Case) {
	const red, blue, unused = 101, 102, 103
	open, redNetwork := lab.Groups(c.OpenGroup()), c.vlanNetwork(red)
	a, b := c.server("a", "h1", redNetwork, open, lab.At("192.0.2.10")), c.server("b", "h2", redNetwork, open)
	twin := c.server("twin", "h1", c.vlanNetwork(blue), withoutPortSecurity, lab.At("192.0.2.10"))
	flat := c.publicServer("flat", "h1", withoutPortSecurity)
	c.settle()
	wire, seen := c.machine("wire", lab.External).Capture(t, "eth0"), a.Capture(t, "eth0")
	others := map[uint16]*lab.Capture{blue: twin.Capture(t, "eth0"), 0: flat.Capture(t, "eth0")}
	machine := endpoint{model.MAC{2, 0, 0, 0, 0, 0x50}, netip.MustParseAddr("192.0.2.50"), 5000}
	fromA := func(frame lab.Frame) bool { return bytes.Equal(lab.Layer[*layers.Ethernet](frame).SrcMAC, a.MAC[:]) }

	wire.Inject(arpFrame(t, red, machine, a.V4(), "red"))
	wire.Await("the answer to ARP", func(frame lab.Frame) bool {
		arp := lab.Layer[*layers.ARP](frame)
		return fromA(frame) && arp != nil && arp.Operation == layers.ARPReply
	})
	for _, vlan := range []uint16{0, blue, unused} {
		wire.Inject(textFrame(t, vlan, machine, endpoint{a.MAC, a.V4(), echoPort}, "astray"))
		wire.Inject(textFrame(t, vlan, machine, wholeLink, "astray"))
	}
	wire.Inject(textFrame(t, red, machine, endpoint{a.MAC, a.V4(), echoPort}, "red unicast"))
	wire.Await("the echo", arriving("red unicast"))
	seen.Inject(textFrame(t, 0, endpointOf(a.Port), wholeLink, "red broadcast"))
	wire.Await("the broadcast", arriving("red broadcast"))

	heardNone(t, "the red VLAN's port", seen, containing("astray"))
	heardNone(t, "the wire outside the red VLAN", wire, func(frame lab.Frame) bool {
		tag := lab.Layer[*layers.Dot1Q](frame)
		return fromA(frame) && (tag == nil || tag.VLANIdentifier != red)
	})
	for vlan, other := range others {
		wire.Inject(textFrame(t, vlan, machine, wholeLink, "its own"))
		other.Await("a frame of its own network", arriving("its own"))
		heardNone(t, "another network's port", other, containing("red "))
		heardNone(t, "another network's port", other, fromA)
	}
	if reply := b.MustEcho(t, lab.TCP(a.V4(), echoPort), megabyte); reply.Server != a.Name {
		t.Errorf("%s answered from another VLAN", reply.Server)
	}
}

func providerPortMoves(t *testing.T, c *l2Case) {
	// With no IPv6 the workload says nothing by itself, as a guest that has been migrated does not.
	w := c.publicServer("w", "h1", lab.Groups(c.OpenGroup()), lab.Fields{"fixed_ips": []lab.Fields{{"subnet_id": c.Public().Subnets[0]}}})
	lab.Must(t, w.Sysctl("net/ipv6/conf/default/disable_ipv6", "1"))
	call := lab.UDP(w.V4(), echoPort)
	c.lab.Outside().MustEcho(t, call, 100)
	// Nor may the outside ask again where it is.
	iproute(t, c.lab.Outside(), "neighbour replace "+w.V4().String()+" dev eth0 lladdr "+w.MAC.String())
	c.move(w, "h2")
	c.lab.Outside().Reach(t, call)
}

func unmappedNetwork(t *testing.T, c *l2Case) {
	h1, port := c.lab.Node("h1"), c.Port(c.AsAdmin().NetworkWith(lab.Fields{"provider:network_type": "flat", "provider:physical_network": "elsewhere"}))
	h1.Run(t, "neutrino", "plug", port.ID, "--tap", "stranded", "--no-wait")
	c.Await("ports/"+port.ID, "status", "ERROR")
	if status := neutrinoFails(t, h1, "status"); !strings.Contains(status, `no link to physical network "elsewhere"`) {
		t.Errorf("the status does not give the reason:\n%s", status)
	}
}
