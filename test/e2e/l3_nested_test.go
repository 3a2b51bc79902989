//go:build root

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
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
		s.ExpectDrops(t, "ttl_exceeded")
		route := workload.Run(t, "traceroute", "-n", "-I", "-q1", "-N1", "-w", patienceInSeconds(), lab.GatewayAddr.String())
		if hops := regexp.MustCompile(`(?m)^ \d  (\S+)`).FindAllString(route, -1); fmt.Sprint(hops) != "[ 1  10.0.5.1  2  10.0.1.1  3  203.0.113.1]" {
			t.Errorf("traceroute shows:\n%s", route)
		}
		setSNAT := func(on bool) {
			s.cloud.AsAdmin().Update(s.routerPath(), lab.Fields{"external_gateway_info": lab.Fields{"network_id": s.cloud.Public().ID, "enable_snat": on}})
			s.CatchUp(t)
		}
		setSNAT(false)
		echoAs(t, s.two.Node, floating, s.two.V4())
		setSNAT(true)
	}
	err := s.cloud.Request(t.Context(), http.MethodPut, inner+"/remove_router_interface", lab.Fields{"subnet_id": network.Subnets[0]}, nil)
	if !strings.Contains(fmt.Sprint(err), "needs this interface for floating IP") {
		t.Errorf("removing the inner router's interface gave the error %v", err)
	}
}

func (s *routedFixture) testNewInterface(t *testing.T) {
	network := s.cloud.Network("renewed", "10.0.6.0/24")
	subnet := lab.Fields{"subnet_id": network.Subnets[0]}
	s.cloud.Put(s.routerPath()+"/add_router_interface", subnet)
	workload := s.serving(t, "renewed", "h3", network)
	s.CatchUp(t)
	echoAs(t, workload.Node, s.one.V4(), workload.V4())
	s.cloud.Put(s.routerPath()+"/remove_router_interface", subnet)
	s.CatchUp(t)
	link := workload.Capture(t, "eth0")
	s.cloud.Put(s.routerPath()+"/add_router_interface", subnet)
	mac := s.cloud.Get("ports/" + s.routerPort(t, network.Subnets[0]))["mac_address"].(string)
	lab.Eventually(t, "the workload, which sends nothing, to learn the router's new MAC", func() error {
		if known := workload.Run(t, "ip", "neighbour", "show", "10.0.6.1"); !strings.Contains(known, mac) {
			return errors.New(known)
		}
		return nil
	})
	announcements := func() int {
		return len(link.Frames(func(frame lab.Frame) bool {
			arp := lab.Layer[*layers.ARP](frame)
			return arp != nil && bytes.Equal(arp.SourceProtAddress, arp.DstProtAddress)
		}))
	}
	lab.Eventually(t, "the last announcement", func() error { return atLeast(announcements(), 5) })
	workload.Run(t, "ping", "-c3", "-i0.2", "10.0.6.1") // Long enough for one that never ends to show.
	lab.Must(t, exactly(announcements(), 5))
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
	// It dies without its port's knowledge, and returns.
	s.ExpectDrops(t, "no_flow")
	for _, ignore := range []string{"8", "0"} {
		lab.Must(t, s.deep.Sysctl("net/ipv4/conf/eth0/arp_ignore", ignore))
		lab.Eventually(t, "the flows to move", func() error {
			shares := map[string]int{}
			for range 30 {
				reply, err := s.one.Echo(call, 16)
				if err != nil {
					return err // It has moved in the middle of this one.
				}
				shares[reply.Server]++
			}
			if (shares[s.deep.Name] == 0) != (ignore == "8") {
				return fmt.Errorf("they are shared as %v", shares)
			}
			return nil
		})
	}
	s.ExpectDrops(t, "port_disabled", "unknown_port")
	iproute(t, s.deep.Node, "link set eth0 down") // It would go on asking for its gateway, into later tests.
	s.cloud.Update("ports/"+s.deep.ID, lab.Fields{"admin_state_up": false})
	s.CatchUp(t)
	checkShares(t, s.one.Node, call, map[string]int{s.two.Name: 20})
}
