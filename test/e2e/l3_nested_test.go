//go:build root

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/control/model"
	"neutrino/test/lab"
)

func routeTo(destination string, nextHop netip.Addr) lab.Fields {
	return lab.Fields{"destination": destination, "nexthop": nextHop}
}

func (s *routedFixture) testNestedRouter(t *testing.T) {
	watchForTenantAddresses(t, s.Lab)
	network, link := s.cloud.Network("inner", "10.0.5.0/24"), s.cloud.Port(s.back, lab.At("10.0.1.200"))
	inner := "routers/" + s.cloud.RouterWith(lab.Fields{"name": "inner"}, network).ID
	s.cloud.Put(inner+"/add_router_interface", lab.Fields{"port_id": link.ID})
	s.cloud.Update(inner, lab.Fields{"routes": []lab.Fields{routeTo("0.0.0.0/0", backGateway)}})
	s.cloud.Update(s.routerPath(), lab.Fields{"routes": []lab.Fields{routeTo("10.0.5.0/24", link.V4())}})
	for _, host := range []string{"h1", "h3"} {
		workload := s.serving(t, "nested-"+host, host, network)
		s.CatchUp(t)
		echoAs(t, workload.Node, lab.RemoteAddr, s.snatIP())
		echoAs(t, workload.Node, s.one.V4(), workload.V4())
		floating := s.cloud.FloatingIP(workload.ID).Addr
		s.CatchUp(t)
		echoAs(t, workload.Node, lab.RemoteAddr, floating)
		echoAs(t, s.Outside(), floating, lab.GatewayAddr)
		s.Outside().MustEcho(t, lab.TCP(floating, memberPort), megabyte)
	}
}

func (s *routedFixture) testOwnTunnel(t *testing.T) {
	type end struct {
		*lab.Node
		address netip.Addr
	}
	near, deep := end{s.near.Node, s.nearIP}, end{s.deep.Node, s.deepIP}
	for i, ends := range [][2]end{
		{{s.one.Node, s.one.V4()}, {s.three.Node, s.three.V4()}}, {{s.one.Node, s.one.V6()}, {s.two.Node, s.two.V6()}},
		{near, deep}, {deep, {s.Outside(), lab.GatewayAddr}},
	} {
		device := fmt.Sprint("vx", i)
		inner := func(side int) netip.Addr { return netip.AddrFrom4([4]byte{172, 21, byte(i), byte(1 + side)}) }
		for side, e := range ends {
			iproute(t, e.Node, fmt.Sprint("link add ", device, " mtu 1350 up type vxlan id ", 1+i, " remote ", ends[1-side].address, " dstport ", 8472+i, " udpcsum"))
			iproute(t, e.Node, "address add", inner(side).String()+"/24", "dev", device)
			// As on a virtio NIC that offers it.
			lab.Must(t, e.SetFeatures("eth0", map[string]bool{"tx-udp_tnl-segmentation": e.Node != s.Outside(), "tx-udp_tnl-csum-segmentation": e.Node != s.Outside()}))
		}
		// Each end has said that it is there before the other listened.
		s.ExpectDrops(t, "no_flow")
		ends[0].Reach(t, lab.TCP(inner(1), memberPort))
		ends[0].MustEcho(t, lab.TCP(inner(1), memberPort), 4*megabyte)
		for _, e := range ends {
			iproute(t, e.Node, "link del", device)
		}
	}
}

// fragmentsOf cuts a UDP datagram into frames.
func fragmentsOf(t *testing.T, from, to endpoint, id uint16, payload []byte) (frames [][]byte) {
	t.Helper()
	const size = 1200
	header := &layers.IPv4{Version: 4, TTL: 64, Id: id, Protocol: layers.IPProtocolUDP, SrcIP: from.ip.AsSlice(), DstIP: to.ip.AsSlice()}
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.port), DstPort: layers.UDPPort(to.port)}
	datagram := lab.Serialize(t, header, udp, gopacket.Payload(payload))[20:]
	for offset := 0; offset < len(datagram); offset += size {
		if header.FragOffset, header.Flags = uint16(offset/8), 0; offset+size < len(datagram) {
			header.Flags = layers.IPv4MoreFragments
		}
		frames = append(frames, etherFrame(t, 0, from, to, layers.EthernetTypeIPv4, header, gopacket.Payload(datagram[offset:min(offset+size, len(datagram))])))
	}
	return frames
}

func (s *routedFixture) testOvertakingFragments(t *testing.T) {
	const port = 7002
	payload, socket := bytes.Repeat([]byte("overtaken "), 500), sink(t, s.Lab, port)
	var router model.MAC
	lab.Must(t, router.UnmarshalText([]byte(s.cloud.Get("ports/" + s.routerPort(t, s.front.Subnets[0]))["mac_address"].(string))))
	link := s.three.Capture(t, "eth0")
	frames := fragmentsOf(t, endpointOf(s.three.Port), endpoint{router, lab.RemoteAddr, port}, 1, payload)
	for _, frame := range slices.Backward(frames) {
		link.Inject(frame)
	}
	received := make([]byte, 2*len(payload))
	size, err := 0, socket.SetDeadline(time.Now().Add(lab.Patience()))
	if err == nil {
		size, err = socket.Read(received)
	}
	if err != nil || !bytes.Equal(received[:size], payload) {
		t.Errorf("%d of %d bytes arrived, with the error %v", size, len(payload), err)
	}
	s.three.Host.AwaitDrop(t, "fragment_out_of_order", func() {
		link.Inject(fragmentsOf(t, endpointOf(s.three.Port), endpoint{router, lab.RemoteAddr, port}, 2, payload)[1])
	})
}

func (s *routedFixture) testSeveralRoutes(t *testing.T) {
	anycast := netip.MustParseAddr("172.16.0.7")
	var routes []lab.Fields
	for _, hop := range []*lab.Workload{s.two, s.deep} {
		iproute(t, hop.Node, "address add", anycast.String(), "dev lo")
		s.cloud.Update("ports/"+hop.ID, addressPairs(anycast))
		routes = append(routes, routeTo("172.16.0.0/24", hop.V4()))
	}
	s.cloud.Update(s.routerPath(), lab.Fields{"routes": routes})
	s.CatchUp(t)
	call := lab.TCP(anycast, memberPort)
	shares := s.one.Spread(t, call, 60)
	lab.Must(t, errors.Join(atLeast(shares[s.two.Name], 10), atLeast(shares[s.deep.Name], 10)))
	s.cloud.Update("ports/"+s.deep.ID, lab.Fields{"admin_state_up": false})
	s.CatchUp(t)
	s.ExpectDrops(t, "port_disabled")
	checkShares(t, s.one.Node, call, map[string]int{s.two.Name: 20})
}
