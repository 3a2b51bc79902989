//go:build root && long

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
	"neutrino/test/lab"
)

func (s *inspectedFixture) testJourneys(t *testing.T) {
	t.Run("routed, from the wrong host", func(t *testing.T) {
		wantWords(t, s.traceByCommand(t, "h2", "--from web --to [%s]:5432 --source :4000", s.db.V6()),
			"port web is on h1", "allows it by egress rule", "firewall group guard allows it", "router edge reaches it directly, on network back",
			"in a tunnel to h3", "from host h1", fmt.Sprintf("port db gets tcp [%s]:4000 > [%s]:5432", s.web.V6(), s.db.V6()))
	})
	t.Run("from outside to a load balancer", func(t *testing.T) {
		member := s.Outside().MustEcho(t, lab.UDP(s.shopPublic, vipPort).Via(lab.RemoteAddr, 0), 8).Server
		wantWords(t, s.traceByCommand(t, "h3", "--from outside --source %s --to %s:80 --protocol udp", lab.RemoteAddr, s.shopPublic),
			"outside, on network public", "of load balancer shop", "listener udp/80 of shop picks member", "port "+member+" gets udp", ":8080")
	})
	t.Run("from outside to a name", func(t *testing.T) {
		wantWords(t, s.traceByCommand(t, "h1", "--from outside --to web:80"), "sent to the floating IP "+s.webPublic.String(), "port web gets tcp")
		wantWords(t, s.traceByCommand(t, "h1", "--from outside --to shop:80"), "sent to the floating IP "+s.shopPublic.String(), "picks member")
	})
	t.Run("SNAT through a gateway host", func(t *testing.T) {
		wantWords(t, s.traceByCommand(t, "h3", "--from db --to %s", lab.RemoteAddr),
			"with SNAT", "router edge sends it to 203.0.113.1", fmt.Sprintf("onto network public as icmp %s > %s", s.router.Gateway.Addresses.V4(), lab.RemoteAddr))
	})
	t.Run("an open connection keeps its member", func(t *testing.T) {
		conn, err := s.web.Open(lab.TCP(s.shop.VIP, vipPort).Via(netip.Addr{}, 4001))
		lab.Must(t, err)
		defer conn.Close()
		reply, err := conn.Echo(8)
		lab.Must(t, err)
		printed := s.traceByCommand(t, "h1", "--from web --source :4001 --to shop:80 --established")
		wantWords(t, printed, "it has a flow already", "remembers member", "port "+reply.Server+" gets")
		if strings.Contains(printed, "new flow") {
			t.Error("the trace opened a flow")
		}
	})
	t.Run("a relayed member", func(t *testing.T) {
		cloud := s.cloud.In(t)
		proxy := cloud.LoadBalancer("proxy", s.front.Subnets[0])
		addOutsideMember(cloud, proxy, proxy.Listen("TCP", vipPort, "ROUND_ROBIN"))
		awaitRelays(t, s.Lab)
		seen := s.app.Reach(t, lab.TCP(proxy.VIP, vipPort)).Peer.Addr()
		wantWords(t, s.traceByCommand(t, "h2", "--from app --to proxy:80"),
			"picks by turn", "relayed to member 198.51.100.7:8080", fmt.Sprintf("onto network public as tcp %s:", seen))
	})
	t.Run("to another tenant, by a gateway host", func(t *testing.T) {
		cloud, printed := s.Project(t, "foreign"), ""
		network := cloud.Network("foreign", "10.0.0.0/24")
		cloud.Router("foreign", network)
		open := lab.Groups(cloud.OpenGroup())
		// One of the two is not on the gateway host, which then passes the packet on.
		for _, host := range []string{"h1", "h2"} {
			stranger := cloud.Workload("stranger-"+host, host, network, open)
			public := cloud.FloatingIP(stranger.ID).Addr
			s.CatchUp(t)
			printed += s.traceByCommand(t, "h3", "--from db --to %s:22", public)
		}
		wantWords(t, printed, "port stranger-h1 gets tcp", "port stranger-h2 gets tcp")
	})
	t.Run("a VLAN network", func(t *testing.T) {
		cloud := s.cloud.In(t)
		vlan := cloud.AsAdmin().NetworkWith(lab.Fields{
			"name": "rack", "provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": 42,
		}, "10.42.0.0/24")
		left, right := s.workload(t, "left", "h1", vlan), s.workload(t, "right", "h2", vlan)
		s.CatchUp(t)
		right.Serve(t, memberPort)
		left.Reach(t, lab.TCP(right.V4(), memberPort))
		wantWords(t, s.traceByCommand(t, "h1", "--from left --to right:8080"), "onto network rack", "Open vSwitch switches it", "port right gets tcp")
	})
}

// testMisconfigurations breaks one thing at a time. The trace must name it, and a real packet must fare as it says.
func (s *inspectedFixture) testMisconfigurations(t *testing.T) {
	cloud := s.cloud.In(t)
	island := cloud.Network("island", "10.0.5.0/24")
	cloud.RouterWith(lab.Fields{"name": "inland"}, island)
	castaway := s.workload(t, "castaway", "h1", island)
	hermit := s.workload(t, "hermit", "h1", cloud.Network("routerless", "10.0.6.0/24"))
	closed := cloud.Workload("closed", "h2", s.front, lab.Groups(cloud.Group("strict")))
	closed.Serve(t, memberPort)
	absent := cloud.Port(s.front, lab.Fields{"name": "absent"})
	broken := cloud.LoadBalancer("broken", s.front.Subnets[0])
	broken.Listen("TCP", 81, "ROUND_ROBIN")
	dead := broken.Listen("TCP", 82, "ROUND_ROBIN")
	deadMember := dead.Add(s.app, 9)
	dead.Monitor("TCP")
	guarded := cloud.LoadBalancer("guarded", s.front.Subnets[0])
	guarded.Listen("TCP", vipPort, "ROUND_ROBIN").Add(s.app, memberPort)
	cloud.Update("ports/"+guarded.PortID, lab.Groups(cloud.Group("nobody")))
	cloud.Await(dead.MemberPath(deadMember), "operating_status", "ERROR")
	s.CatchUp(t)

	// dropped checks the trace's words, and that `drops` then counts a real packet under the same reason.
	dropped := func(t *testing.T, printed string, host, reason string, send func(), words ...string) {
		t.Helper()
		wantWords(t, printed, append(words, " "+reason+": ", "\nremedy ")...)
		before := s.Node(host).Drops(t, reason)
		s.Node(host).AwaitDrop(t, reason, send)
		counts := neutrinoJSON[[]inspect.DropCount](t, s.Node(host), "neutrino drops --reason "+reason)
		if len(counts) != 1 || counts[0].Packets <= uint64(before) || counts[0].Remedy == "" {
			t.Errorf("after %d drops and one more, `drops` says %+v", before, counts)
		}
	}
	sends := func(t *testing.T, from *lab.Node, p realPacket) func() { return func() { p.send(t, from) } }
	syn := func(from *lab.Workload, to netip.Addr, port uint16) realPacket {
		return realPacket{"tcp", netip.AddrPortFrom(from.V4(), 4100), netip.AddrPortFrom(to, port), 60}
	}

	t.Run("missing rule", func(t *testing.T) {
		printed := s.traceByCommand(t, "h1", "--from web --to closed:8080")
		dropped(t, printed, "h2", "ingress_denied", sends(t, s.web.Node, syn(s.web, closed.V4(), memberPort)),
			"security group strict has no ingress rule that matches", "port closed allows tcp port 8080 from "+s.web.V4().String())
		remedy := regexp.MustCompile("`openstack (.*)`").FindStringSubmatch(printed)
		if remedy == nil {
			t.Fatal("the remedy has no command")
		}
		s.cloud.In(t).OpenStack(remedy[1])
		s.web.Reach(t, lab.TCP(closed.V4(), memberPort))
	})
	t.Run("firewall deny", func(t *testing.T) {
		dropped(t, s.traceByCommand(t, "h1", "--from web --to db:%d", firewallDenies), "h1", "firewall_denied",
			sends(t, s.web.Node, syn(s.web, s.db.V4(), firewallDenies)), "ingress policy of firewall group guard says: deny tcp from anywhere to anywhere port 9001")
	})
	t.Run("no route", func(t *testing.T) {
		dropped(t, s.traceByCommand(t, "h1", "--from castaway --to %s:80", lab.RemoteAddr), "h1", "no_route",
			sends(t, castaway.Node, syn(castaway, lab.RemoteAddr, 80)), "router inland has no route to 198.51.100.7, and no external gateway", "--external-gateway")
	})
	t.Run("no gateway", func(t *testing.T) {
		wantWords(t, s.traceByCommand(t, "h1", "--from hermit --to %s:8080", lab.RemoteAddr),
			"no_gateway: nothing answers for 10.0.6.1 on network routerless: no router has", "openstack router add subnet")
		hermit.Blocked(t, lab.TCP(lab.RemoteAddr, memberPort))
	})
	t.Run("no gateway host", func(t *testing.T) {
		cloud := s.cloud.In(t)
		far := s.Admin(t).NetworkWith(lab.Fields{
			"name": "far", "router:external": true, "provider:network_type": "flat", "provider:physical_network": "elsewhere",
		}, "192.0.2.0/24")
		inside := cloud.Network("stranded", "10.0.7.0/24")
		router := cloud.Create("routers", lab.Fields{"name": "stranded", "external_gateway_info": lab.Fields{"network_id": far.ID}})
		cloud.Put("routers/"+router.ID()+"/add_router_interface", lab.Fields{"subnet_id": inside.Subnets[0]})
		stranded := s.workload(t, "stranded", "h3", inside)
		s.CatchUp(t)
		dropped(t, s.traceByCommand(t, "h3", "--from stranded --to %s:80", lab.RemoteAddr), "h3", "no_gateway",
			sends(t, stranded.Node, syn(stranded, lab.RemoteAddr, 80)), "router stranded has no gateway host")
	})
	t.Run("unbound port", func(t *testing.T) {
		for _, from := range []string{"web", "cache"} {
			wantWords(t, s.traceByCommand(t, "h1", "--from %s --to %s:80", from, absent.V4()), "port_unbound: ", "port absent is not bound to a host", "neutrino plug")
		}
	})
	t.Run("empty pool", func(t *testing.T) {
		dropped(t, s.traceByCommand(t, "h1", "--from web --to broken:81"), "h1", "no_member",
			sends(t, s.web.Node, syn(s.web, broken.VIP, 81)), "the pool of listener tcp/81 of broken is empty", "RST")
	})
	t.Run("a VIP's group", func(t *testing.T) {
		dropped(t, s.traceByCommand(t, "h1", "--from web --to guarded:80"), "h1", "vip_denied",
			sends(t, s.web.Node, syn(s.web, guarded.VIP, vipPort)), "load balancer guarded allows tcp port 80 from "+s.web.V4().String(), guarded.PortID)
	})
	t.Run("dead members", func(t *testing.T) {
		dropped(t, s.traceByCommand(t, "h1", "--from web --to broken:82"), "h1", "no_member",
			sends(t, s.web.Node, syn(s.web, broken.VIP, 82)), s.app.V4().String()+":9 fails its TCP health check")
	})
	t.Run("spoofed source", func(t *testing.T) {
		forged := syn(s.web, s.app.V4(), 80)
		forged.from = netip.MustParseAddrPort("10.0.0.250:4100")
		dropped(t, s.traceByCommand(t, "h1", "--from web --source 10.0.0.250 --to app:80"), "h1", "spoofed_source",
			sends(t, s.web.Node, forged), "10.0.0.250 is neither a fixed nor an allowed address of port web", "ip-address=10.0.0.250 "+s.web.ID)
	})
	t.Run("exhausted SNAT", func(t *testing.T) {
		cloud := s.cloud.In(t)
		network := cloud.Network("greedy", "10.0.8.0/24")
		cloud.Router("greedy", network)
		greedy, sink := s.workload(t, "greedy", "h2", network), netip.AddrPortFrom(lab.RemoteAddr, 9)
		listener, err := lab.Inside(s.Outside(), func() (*net.UDPConn, error) { return net.ListenUDP("udp", net.UDPAddrFromAddrPort(sink)) })
		lab.Must(t, err)
		defer listener.Close()
		flood := func() {
			for port := range uint16(600) {
				realPacket{"udp", netip.AddrPortFrom(greedy.V4(), 10000+port), sink, 60}.send(t, greedy.Node)
			}
		}
		// It may borrow half of the router's ports.
		const cause = "the 256 public ports that port greedy holds are in use towards 198.51.100.7:9, and it can get no more"
		lab.Eventually(t, "the last port to be taken", func() error {
			flood()
			if result := neutrinoJSON[trace.Result](t, greedy.Host, fmt.Sprint("neutrino trace --from greedy --protocol udp --to ", sink)); result.Summary != cause {
				return fmt.Errorf("the trace says: %s", result.Summary)
			}
			return nil
		})
		dropped(t, s.traceByCommand(t, "h2", "--from greedy --protocol udp --to %s", sink), "h2", "snat_exhausted", flood, cause)
	})
	t.Run("too big", func(t *testing.T) {
		big := realPacket{"udp", netip.AddrPortFrom(lab.RemoteAddr, 4100), netip.AddrPortFrom(s.webPublic, 53), 1500}
		dropped(t, s.traceByCommand(t, "h1", "--from outside --to %s:53 --protocol udp --size 1500", s.webPublic), "h1", "too_big",
			sends(t, s.Outside(), big), "an MTU of 1450", "FragmentationNeeded")
		wantWords(t, s.traceByCommand(t, "h1", "--from web --to %s --size 9000", s.app.V6()), "too_big: ", "an MTU of 1450")
	})
}

func (s *inspectedFixture) testBadInput(t *testing.T) {
	h1 := s.Node("h1")
	token := strings.TrimPrefix(neutrinoJSON[trace.Result](t, h1, "neutrino trace --from web --to app").Next.Command, "neutrino trace --resume ")
	for line, complaint := range map[string]string{
		"trace --from nobody --to 10.0.0.9":          `knows no port "nobody"`,
		"trace --from 198.51.100.7 --to web":         "--from outside --source 198.51.100.7",
		"trace --from outside --to 192.0.2.77":       "knows no way to 192.0.2.77",
		"trace --resume " + token:                    "the packet goes to h2, and this is h1",
		"trace --resume " + token[:len(token)-9]:     "copy the whole command",
		"trace --from web --to app --pin-dir /empty": "no maps are pinned under /empty",
		"flows --state asleep":                       "--state",
		"drops --reason bad_luck":                    "ingress_denied",
		"drops --port web":                           "add --follow",
		"where 10.0.0.251":                           "nothing that this host can reach has 10.0.0.251",
	} {
		wantWords(t, neutrinoFails(t, h1, strings.Fields(line)...), complaint)
	}
}
