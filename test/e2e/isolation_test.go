//go:build root

package e2e

import (
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

type tenant struct {
	name           string
	network        *lab.Network
	vni            uint32
	client, server *lab.Workload
	vip            netip.Addr
}

// newTenant gives every tenant the same addresses, and even the same MACs.
func newTenant(t *testing.T, l *lab.Lab, name string) *tenant {
	cloud := l.Project(t, name)
	n := &tenant{name: name, network: cloud.Network(name, "10.0.0.0/24")}
	n.vni = cloud.SegmentationID(n.network)
	cloud.Router(name, n.network)
	open := lab.Groups(cloud.OpenGroup())
	n.client = cloud.Workload(name+"-client", "h1", n.network, open, lab.At("10.0.0.11"), lab.Fields{"mac_address": "fa:16:3e:00:00:11"})
	n.server = cloud.Workload(name+"-server", "h2", n.network, open, lab.At("10.0.0.12"), lab.Fields{"mac_address": "fa:16:3e:00:00:12"})
	n.server.Serve(t, memberPort)
	balancer := cloud.LoadBalancer(name, n.network.Subnets[0], lab.Fields{"vip_address": "10.0.0.100"})
	balancer.Listen("TCP", vipPort, "SOURCE_IP_PORT").Add(n.server, memberPort)
	n.vip = balancer.VIP
	return n
}

// datagram builds a UDP frame from the tenant's client that carries text.
func (n *tenant) datagram(t *testing.T, mac model.MAC, to netip.Addr, text string) []byte {
	return textFrame(t, 0, endpoint{n.client.MAC, n.client.V4(), 5000}, endpoint{mac, to, 5000}, text)
}

func TestTenantsWithTheSameAddresses(t *testing.T) { testTenants(t, lab.Options{}) }

func testTenants(t *testing.T, options lab.Options) {
	t.Parallel()
	options.Hosts = 2
	l := newLab(t, options)
	tenants := []*tenant{newTenant(t, l, "red"), newTenant(t, l, "blue")}
	l.CatchUp(t)
	seen := map[*lab.Workload]*lab.Capture{}
	for _, n := range tenants {
		seen[n.client], seen[n.server] = n.client.Capture(t, "eth0"), n.server.Capture(t, "eth0")
	}
	for _, n := range tenants {
		for _, call := range []lab.Call{
			lab.TCP(n.server.V4(), memberPort).Via(netip.Addr{}, 40000),
			lab.UDP(n.server.V4(), memberPort).Via(netip.Addr{}, 40000),
			lab.TCP(n.vip, vipPort).Via(netip.Addr{}, 40001),
		} {
			if reply := n.client.MustEcho(t, call, 100); reply.Server != n.server.Name {
				t.Errorf("%v from %s was answered by %s", call, n.client.Name, reply.Server)
			}
		}
		seen[n.client].Inject(n.datagram(t, n.server.MAC, n.server.V4(), n.name+" unicast"))
		seen[n.client].Inject(n.datagram(t, broadcastMAC, netip.MustParseAddr("10.0.0.255"), n.name+" broadcast"))
		seen[n.server].Await("its own unicast", containing(n.name+" unicast"))
		seen[n.server].Await("its own broadcast", containing(n.name+" broadcast"))
	}
	for i, n := range tenants {
		other := tenants[1-i]
		for _, workload := range []*lab.Workload{n.client, n.server} {
			if leaked := seen[workload].Frames(containing(other.name)); len(leaked) > 0 {
				t.Errorf("%s saw %s's frames: %v", workload.Name, other.name, leaked)
			}
		}
	}

	t.Run("tunnel packets", func(t *testing.T) {
		red, h1, h2 := tenants[0], l.Node("h1"), l.Node("h2")
		link, err := h2.Link(h2.UnderlayLink())
		lab.Must(t, err)
		wire := h2.Wire(t, h2.UnderlayLink())
		send := func(from netip.Addr, vni uint32, text string) {
			wire.Inject(lab.Serialize(t,
				&layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: link.HardwareAddr, EthernetType: layers.EthernetTypeIPv4},
				&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: from.AsSlice(), DstIP: h2.TunnelAddr().AsSlice()},
				&layers.UDP{SrcPort: 50000, DstPort: 4789}, &layers.VXLAN{ValidIDFlag: true, VNI: vni},
				gopacket.Payload(red.datagram(t, red.server.MAC, red.server.V4(), text))))
		}
		h2.AwaitDrop(t, "unknown_peer", func() { send(netip.MustParseAddr("10.99.0.200"), red.vni, "forged") })
		h2.AwaitDrop(t, "unknown_vni", func() { send(h1.TunnelAddr(), 999999, "forged") })
		send(h1.TunnelAddr(), red.vni, "genuine")
		seen[red.server].Await("the same packet from a known peer and VNI", containing("genuine"))
		if frames := seen[red.server].Frames(containing("forged")); len(frames) > 0 {
			t.Errorf("dropped packets arrived: %v", frames)
		}
	})
}
