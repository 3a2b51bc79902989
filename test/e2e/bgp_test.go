//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// Linux 6.1 answers the programs' questions about routes with other code.
func TestCoreBGP(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2, BGP: true})
	w := newWebTier(t, l, "SOURCE_IP_PORT")
	far := addFarMachine(t, l).far
	count := carried(t, w.a.Host, func(frame lab.Frame) bool { return !frame.Outgoing && sentFrom(only(w.public))(frame) })
	checkBalanced(t, far, farAddr, w.public)
	echoAs(t, w.a.Node, farAddr, w.router.Gateway.Addresses.V4())
	if got := count(); slices.Min(got) == 0 {
		t.Errorf("the uplinks carried %v of the replies", got)
	}
}

func testBGP(t *testing.T, options lab.Options) {
	t.Parallel()
	s := newFabricFixture(t, options)
	for _, test := range []struct {
		name, drops string
		run         func(*fabricFixture, *testing.T)
	}{
		{"a floating IP", "not_on_this_host", (*fabricFixture).testFloatingIP},
		{"scoped prefixes", "", (*fabricFixture).testScopedPrefixes},
		{"the underlay is out of reach", "", (*fabricFixture).testUnderlayIsOutOfReach},
		{"a second routed network", "", (*fabricFixture).testSecondNetwork},
		{"edges share a VIP", "", (*fabricFixture).testEdgesShareAVIP},
		{"persistence", "", (*fabricFixture).testPersistence},
		{"agents restart", "", (*fabricFixture).testAgentsRestart},
		{"two uplinks", "", (*fabricFixture).testTwoUplinks},
		{"connections", "no_flow no_host_route", (*fabricFixture).testConnections},
		{"a route is earned", "no_flow no_host_route unknown_peer", (*fabricFixture).testRoutesAreEarned},
	} {
		t.Run(test.name, func(t *testing.T) {
			s.ExpectDrops(t, strings.Fields(test.drops)...)
			s.cloud = s.cloud.In(t)
			test.run(s, t)
		})
	}
}

func (s *fabricFixture) testFloatingIP(t *testing.T) {
	watchForTenantAddresses(t, s.Lab)
	frr := s.serving(t, "beside-frr", "h3", s.network)
	floating := s.cloud.FloatingIP(s.a.ID)
	path, call := "floatingips/"+floating.ID, lab.TCP(floating.Addr, memberPort)
	for _, workload := range []*lab.Workload{s.a, frr, s.b} {
		s.cloud.Update(path, lab.Fields{"port_id": workload.ID})
		s.awaitEdges(t, only(floating.Addr), workload.Host.Name)
		s.CatchUp(t)
		checkShares(t, s.far, call, map[string]int{workload.Name: 8})
		echoAs(t, workload.Node, farAddr, floating.Addr)
	}

	t.Log("the gateways' routes are the backup")
	s.cloud.Update(path, lab.Fields{"port_id": s.a.ID})
	s.CatchUp(t)
	s.Node("h4").Run(t, "ip", "route", "add", "blackhole", floating.Addr.String(), "table", "100", "proto", "242")
	iproute(t, s.Node("h4"), "route flush table 242")
	lab.Eventually(t, "the route to be put back, and a stray one removed", func() error {
		if routes := iproute(t, s.Node("h4"), "-4 route show table all proto 242"); routes != "blackhole "+floating.Addr.String()+" table 242 metric 2421" {
			return errors.New(routes)
		}
		return nil
	})
	for _, edge := range allEdges {
		wantWords(t, iproute(t, s.Node(edge), "route show table", fmt.Sprint(s.Node(edge).RouteTable()), floating.Addr.String()), "blackhole", "metric 2422")
	}
	lab.Must(t, s.Stop("h4/agent"))
	iproute(t, s.Node("h4"), "route flush table 242")
	s.awaitEdges(t, only(floating.Addr), allEdges...)
	checkShares(t, s.far, call, map[string]int{"a": 30})
	lab.Must(t, s.Start(t.Context(), "h4/agent"))
	s.awaitEdges(t, only(floating.Addr), "h4")

	s.cloud.Delete(path)
	s.awaitEdges(t, only(floating.Addr))
	s.CatchUp(t)
	echoAs(t, s.a.Node, farAddr, s.router.Gateway.Addresses.V4())
}

func (s *fabricFixture) testScopedPrefixes(t *testing.T) {
	cloud, granted := s.Project(t, "scoped"), netip.MustParsePrefix("198.18.0.0/24")
	pool := grantPrefix(t, cloud, "198.18.0.0/16")
	public, private := cloud.Network("public side"), cloud.Network("private side", "198.19.0.0/24", "2001:db8:b::/64")
	pool.draw(public, granted.String())
	grantPrefix(t, cloud, "2001:db8:c::/48").draw(public, "2001:db8:c::/64")
	router, open := cloud.Router("scoped", public, private), lab.Groups(cloud.OpenGroup())
	exposed, hidden := cloud.Workload("exposed", "h3", public, open), cloud.Workload("hidden", "h1", private, open)
	exposed.Serve(t, memberPort)
	hidden.Serve(t, memberPort)
	floating := cloud.FloatingIP(hidden.ID)
	s.CatchUp(t)
	lab.Must(t, errors.Join(s.edgesAre(granted, allEdges...), s.edgesAre(netip.MustParsePrefix("2001:db8:c::/64"), allEdges...),
		s.edgesAre(netip.MustParsePrefix("198.19.0.0/24")), s.edgesAre(netip.MustParsePrefix("2001:db8:b::/64"))))
	for range 6 {
		echoAs(t, exposed.Node, farAddr, exposed.V4())
		echoAs(t, exposed.Node, farAddr6, exposed.V6())
		echoAs(t, s.far, exposed.V4(), farAddr)
		echoAs(t, s.far, exposed.V6(), farAddr6)
	}
	// On h3 the other router's prefix is a blackhole in the main table.
	echoAs(t, exposed.Node, s.a.V6(), exposed.V6())
	echoAs(t, s.a.Node, exposed.V6(), s.a.V6())
	echoAs(t, s.a.Node, exposed.V4(), s.router.Gateway.Addresses.V4())
	echoAs(t, exposed.Node, floating.Addr, exposed.V4())
	cloud.Delete("floatingips/" + floating.ID)
	s.CatchUp(t)
	echoAs(t, hidden.Node, farAddr, router.Gateway.Addresses.V4())
	hidden.Host.AwaitDrop(t, "untranslated", func() { hidden.Blocked(t, lab.UDP(farAddr6, memberPort)) })

	t.Log("a project grants itself nothing")
	scope := cloud.AsAdmin().Get("networks/" + cloud.Public().ID)["ipv4_address_scope"]
	stolen := []string{"192.0.2.0/24"}
	if cloud.Request(t.Context(), http.MethodPost, "subnetpools", lab.Fields{"subnetpool": lab.Fields{"name": "own", "prefixes": stolen, "address_scope_id": scope}}, nil) == nil ||
		cloud.Request(t.Context(), http.MethodPut, pool.path()+"/add_prefixes", lab.Fields{"prefixes": stolen}, nil) == nil {
		t.Errorf("the project has put %v into the scope", stolen)
	}

	pool.revoke()
	s.awaitEdges(t, granted)
	s.CatchUp(t)
	echoAs(t, exposed.Node, farAddr, router.Gateway.Addresses.V4())
}

func (s *fabricFixture) testUnderlayIsOutOfReach(t *testing.T) {
	loose := s.serving(t, "loose", "h1", s.network, lab.Groups(), lab.Fields{"port_security_enabled": false})
	s.CatchUp(t)
	h1 := loose.Host
	for _, call := range []lab.Call{
		lab.UDP(h1.TunnelAddr(), 4789), lab.UDP(s.Node("h2").TunnelAddr(), 4789), lab.TCP(s.Node("h3").TunnelAddr(), 9698), lab.TCP(lab.ServerAddr, 4222),
	} {
		h1.AwaitDrop(t, "host_address", func() { loose.Blocked(t, call) })
	}
	t.Log("nor does the host take what is for another of its addresses")
	iproute(t, h1, "address add 198.51.100.99/32 dev lo")
	defer iproute(t, h1, "address del 198.51.100.99/32 dev lo")
	h1.AwaitDrop(t, "no_host_route", func() { loose.Blocked(t, lab.UDP(netip.MustParseAddr("198.51.100.99"), echoPort)) })

	t.Log("a rule of the host's keeps tenants from more")
	iproute(t, h1, "rule add from", lab.PublicPrefix.String(), "to", farAddr.String(), "prohibit")
	h1.AwaitDrop(t, "host_address", func() { loose.Blocked(t, lab.UDP(farAddr, memberPort)) })
	iproute(t, h1, "rule del from", lab.PublicPrefix.String())

	t.Log("no prefix is announced that has the bus's address")
	careless := s.Project(t, "careless")
	wide := careless.Network("wide")
	grantPrefix(t, careless, "10.99.0.0/24").draw(wide, "10.99.0.0/25")
	router := careless.Router("wide")
	careless.Put("routers/"+router.ID+"/add_router_interface", lab.Fields{"subnet_id": wide.Subnets[0]})
	awaitProblem(t, h1, "object", "10.99.0.0/25 is not announced")
	lab.Must(t, s.edgesAre(netip.MustParsePrefix("10.99.0.0/25")))
	careless.Put("routers/"+router.ID+"/remove_router_interface", lab.Fields{"subnet_id": wide.Subnets[0]})
	careless.Delete("routers/" + router.ID)

	t.Log("a source that is not the router's stays inside")
	stolen := netip.MustParseAddr("2001:db8:ffff::1")
	iproute(t, loose.Node, "address add", stolen.String(), "dev eth0 nodad")
	h1.AwaitDrop(t, "untranslated", func() { loose.Blocked(t, lab.UDP(farAddr6, memberPort).Via(stolen, 0)) })
}

// carried watches the links, and returns a function that counts the frames that match on each.
func carried(t *testing.T, host *lab.Node, match func(lab.Frame) bool) (count func() []int) {
	var wires []*lab.Capture
	for _, uplink := range lab.RoutedUplinks {
		wires = append(wires, host.Wire(t, uplink))
	}
	return func() (counts []int) {
		for _, wire := range wires {
			counts = append(counts, len(wire.Frames(match)))
		}
		return counts
	}
}

func (s *fabricFixture) testEdgesShareAVIP(t *testing.T) {
	const count = 3000
	balancer := s.cloud.LoadBalancer("shared", s.cloud.Public().Subnets[0])
	roundRobin(balancer, "TCP", s.a, s.b)
	s.CatchUp(t)
	opened := map[string]func() []int{}
	for _, edge := range allEdges {
		opened[edge] = carried(t, s.Node(edge), func(frame lab.Frame) bool {
			tcp := lab.Layer[*layers.TCP](frame)
			return tcp != nil && tcp.SYN && tcp.DstPort == vipPort && sentFrom(only(farAddr))(frame)
		})
	}
	if spread := s.far.Spread(t, tcpTo(balancer.VIP), count); min(spread["a"], spread["b"]) < count/2-len(allEdges) {
		t.Errorf("round robin gave %v", spread)
	}
	for edge, counts := range opened {
		if got := counts(); got[0]+got[1] < count/4 {
			t.Errorf("%s took %v of %d connections", edge, got, count)
		}
	}
	if err := s.cloud.AsAdmin().Request(t.Context(), http.MethodPost, "lbaas/pools/"+s.cloud.List("lbaas/pools")[0].ID()+"/members",
		lab.Fields{"member": outsideMember(s.cloud.Public().Subnets[0])}, nil); err == nil || !strings.Contains(err.Error(), "is routed") {
		t.Errorf("a member on the routed network gave %v", err)
	}
}

// A client's first connections reach all the edges before any has heard of another's.
func (s *fabricFixture) testPersistence(t *testing.T) {
	balancer := s.cloud.LoadBalancer("sticky", s.cloud.Public().Subnets[1])
	pool, _ := roundRobin(balancer, "TCP", s.a, s.b, s.c)
	balancer.Update(pool.Path(), lab.Fields{"session_persistence": lab.Fields{"type": "SOURCE_IP"}})
	s.CatchUp(t)
	members := map[string]bool{}
	for client := range 24 {
		source := netip.MustParseAddr(fmt.Sprint("2001:db8:3::a:", client))
		iproute(t, s.far, "address add", source.String(), "dev eth0 nodad preferred_lft 0")
		spread := s.far.Spread(t, tcpTo(balancer.VIP).Via(source, 0), 12)
		if len(spread) != 1 {
			t.Errorf("%s reached %v", source, spread)
		}
		for member := range spread {
			members[member] = true
		}
	}
	lab.Must(t, atLeast(len(members), 2))
}

// watchWithdrawals returns a function that names the routes of Neutrino's that the host has deleted since.
func watchWithdrawals(t *testing.T, host *lab.Node) (withdrawn func() []string) {
	updates, done := make(chan netlink.RouteUpdate, 1024), make(chan struct{})
	lab.Must(t, host.Do(func() error { return netlink.RouteSubscribe(updates, done) }))
	t.Cleanup(func() { close(done) })
	return func() (routes []string) {
		for len(updates) > 0 {
			if update := <-updates; update.Type == unix.RTM_DELROUTE && update.Protocol == 242 {
				routes = append(routes, update.Dst.String())
			}
		}
		return routes
	}
}

func (s *fabricFixture) testAgentsRestart(t *testing.T) {
	balancer := s.cloud.LoadBalancer("steady", s.cloud.Public().Subnets[0])
	roundRobin(balancer, "UDP", s.a, s.b)
	floating := s.cloud.FloatingIP(s.c.ID)
	defer s.cloud.Delete("floatingips/" + floating.ID)
	s.CatchUp(t)
	var streams []*stream
	for range 3 {
		streams = append(streams, startStream(t, s.far, lab.UDP(balancer.VIP, vipPort)), startStream(t, s.far, lab.UDP(floating.Addr, memberPort)),
			startStream(t, s.a.Node, lab.UDP(farAddr, memberPort)), startStream(t, s.far, lab.UDP(s.a.V6(), memberPort)))
	}
	withdrawn := map[string]func() []string{}
	for _, host := range s.Hosts() {
		withdrawn[host.Name] = watchWithdrawals(t, host)
		lab.Must(t, s.Kill(host.Name+"/agent"))
	}
	streams[0].flows(t, "with no agent")
	for _, host := range s.Hosts() {
		lab.Must(t, s.Start(t.Context(), host.Name+"/agent"))
	}
	s.CatchUp(t)
	for _, stream := range streams {
		stream.flows(t, "after the restarts")
	}
	for host, routes := range withdrawn {
		if got := routes(); len(got) > 0 {
			t.Errorf("%s withdrew %v", host, got)
		}
	}
	// The streams end only with the test.
	s.ExpectDrops(t, "not_on_this_host", "no_flow", "port_closed")
}

func (s *fabricFixture) testTwoUplinks(t *testing.T) {
	const flows = 200
	h4 := s.a.Host
	calls := map[string]lab.Call{"a peer": lab.UDP(s.b.V4(), memberPort), "IPv4 outside": lab.UDP(farAddr, memberPort), "IPv6 outside": lab.UDP(farAddr6, memberPort)}
	spread := func(call lab.Call) []int {
		count := carried(t, h4, func(frame lab.Frame) bool { return !frame.Outgoing && containing("spread")(frame) })
		for range flows {
			conn, err := s.a.Open(call)
			lab.Must(t, err)
			_, err = conn.Write([]byte("spread"))
			lab.Must(t, errors.Join(err, awaitDatagram(conn), conn.Close()))
		}
		return count()
	}
	for name, call := range calls {
		if got := spread(call); slices.Min(got) < flows/10 {
			t.Errorf("the uplinks carried %v of the flows to %s", got, name)
		}
	}

	lab.Must(t, s.Stop("h4/agent"))
	for lost, uplink := range lab.RoutedUplinks {
		mend, err := s.Lose(t.Context(), h4.From(uplink), h4.To(uplink))
		lab.Must(t, err)
		s.awaitUplinks(t, h4, 1)
		for name, call := range calls {
			if got := spread(call); got[lost] != 0 {
				t.Errorf("without %s, the uplinks carried %v of the flows to %s", uplink, got, name)
			}
		}
		lab.Must(t, mend())
		s.awaitUplinks(t, h4, 2)
	}
	lab.Must(t, s.Start(t.Context(), "h4/agent"))
}

func awaitDatagram(conn net.Conn) error {
	if err := conn.SetDeadline(time.Now().Add(lab.Patience())); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 256))
	return err
}

// awaitUplinks waits until the routing daemons use so many of the host's uplinks, in both directions.
func (s *fabricFixture) awaitUplinks(t *testing.T, host *lab.Node, want int) {
	t.Helper()
	lab.Eventually(t, "the routing daemons", func() error {
		out, outErr := host.RouteDevices(netip.MustParsePrefix("0.0.0.0/0"))
		out6, out6Err := host.RouteDevices(netip.MustParsePrefix("::/0"))
		in, err := s.Outside().RouteDevices(only(host.TunnelAddr()))
		return errors.Join(outErr, out6Err, err, exactly(len(out), want), exactly(len(out6), want), exactly(len(in), want))
	})
}

func (s *fabricFixture) testRoutesAreEarned(t *testing.T) {
	gateway, h1 := only(s.router.Gateway.Addresses.V4()), s.Node("h1")
	announced := func() string {
		return iproute(t, h1, "-4 route show table all proto 242") + iproute(t, h1, "-6 route show table all proto 242")
	}
	t.Log("a host whose tunnels are broken withdraws, though its sessions are up")
	var tunnels []string
	for _, uplink := range lab.RoutedUplinks {
		tunnels = append(tunnels, h1.From(uplink)+" udp dport 4789", h1.To(uplink)+" udp dport 4789")
	}
	mend, err := s.Lose(t.Context(), tunnels...)
	lab.Must(t, err)
	s.awaitEdges(t, gateway, "h2", "h3")
	lab.Must(t, mend())
	s.awaitEdges(t, gateway, allEdges...)

	t.Log("so does one that reaches only the server")
	var peers []string
	for _, uplink := range lab.RoutedUplinks {
		peers = append(peers, h1.From(uplink)+" udp dport { 4789, 9698 }", h1.To(uplink)+" udp dport { 4789, 9698 }")
	}
	mend, err = s.Lose(t.Context(), peers...)
	lab.Must(t, err)
	s.awaitEdges(t, gateway, "h2", "h3")
	lab.Must(t, mend())
	s.awaitEdges(t, gateway, allEdges...)

	t.Log("a drain says so if no agent can withdraw them")
	lab.Must(t, s.Stop("h1/agent"))
	s.drain(t, "h4", "--undo")
	if _, err := s.Server().Command(t.Context(), lab.Binary(t), "drain", "h1").Output(); err == nil || !strings.Contains(err.Error(), "may still announce") {
		t.Errorf("the drain gave: %v", err)
	}
	lab.Must(t, s.Start(t.Context(), "h1/agent"))
	s.drain(t, "h1", "--undo")
	s.drain(t, "h4")
	s.awaitEdges(t, gateway, allEdges...)

	t.Log("a host that has lost a default route withdraws, and its workloads send through another")
	iproute(t, s.b.Host, "-6 route del default")
	s.awaitEdges(t, gateway, "h1", "h3")
	s.b.Reach(t, lab.UDP(farAddr6, memberPort))
	lab.Must(t, errors.Join(s.Stop("h2/bgp"), s.Start(t.Context(), "h2/bgp")))
	s.awaitEdges(t, gateway, allEdges...)

	t.Log("empty maps serve no route")
	lab.Must(t, s.Stop("server"))
	lab.Must(t, s.Kill("h1/agent"))
	lab.Must(t, os.Remove(h1.Path("state", "snapshot")))
	reboot(t, s.Lab, h1)
	s.awaitEdges(t, gateway, "h2", "h3")
	if left := announced(); left != "" {
		t.Errorf("with empty maps, h1 has %s", left)
	}
	lab.Must(t, s.Start(t.Context(), "server"))
	s.awaitEdges(t, gateway, allEdges...)

	lab.Must(t, s.Stop("h1/agent"))
	wantWords(t, h1.Run(t, "neutrino", "cleanup"), "delete the route to "+gateway.String(), "net.ipv4.conf.lo.forwarding 0")
	if left := announced() + h1.Run(t, "cat", "/proc/sys/net/ipv4/conf/lo/forwarding"); left != "0" {
		t.Errorf("cleanup left %s", left)
	}
}

// h3 runs FRR, and so has its blackholes in the main table.
func (s *fabricFixture) testSecondNetwork(t *testing.T) {
	cloud := s.Project(t, "second")
	admin := cloud.AsAdmin()
	second := admin.NetworkWith(lab.Fields{
		"router:external": true, "provider:network_type": "vlan", "provider:physical_network": "public", "provider:segmentation_id": 7,
	}, "100.64.7.0/24")
	_, err := s.Server().Command(t.Context(), "openstack", "subnet", "create", "clash", "--network", second.ID, "--subnet-range", "203.0.113.128/25").Output()
	if err == nil || !strings.Contains(err.Error(), "hosts announce routes to both networks") {
		t.Errorf("a range of the first network gave: %v", err)
	}
	network := cloud.Network("inner", "10.7.0.0/24")
	router := cloud.RouterWith(lab.Fields{"external_gateway_info": lab.Fields{"network_id": second.ID}}, network)
	guest := cloud.Workload("second", "h3", network, lab.Groups(cloud.OpenGroup()))
	guest.Serve(t, memberPort)
	near := s.serving(t, "near", "h3", s.network)
	floating := s.cloud.FloatingIP(near.ID)
	s.CatchUp(t)
	echoAs(t, guest.Node, floating.Addr, router.Gateway.Addresses.V4())
	own := cloud.FloatingIP(guest.ID, lab.Fields{"floating_network_id": second.ID})
	s.CatchUp(t)
	echoAs(t, near.Node, own.Addr, floating.Addr)
	s.b.Reach(t, lab.TCP(own.Addr, memberPort))

	s.cloud.Delete("floatingips/" + floating.ID)
	cloud.Delete("floatingips/" + own.ID)
	cloud.Update("routers/"+router.ID, lab.Fields{"external_gateway_info": lab.Fields{}})
	lab.Must(t, errors.Join(s.Unplug(t.Context(), guest.Name), s.Unplug(t.Context(), near.Name)))
}

func TestAnUplinkWithOnlyASessionGetsThePrograms(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 1, BGP: true})
	h1, worse := l.Node("h1"), lab.RoutedUplinks[0]
	lab.Must(t, l.Kill("h1/agent"))
	settings, err := os.ReadFile(h1.Path("bird.conf"))
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(h1.Path("bird.conf"), []byte(strings.ReplaceAll(string(settings), "merge paths on;", "")), 0o600))
	h1.Run(t, "birdc", "-s", h1.Path("bird.ctl"), "configure")
	lab.Eventually(t, "one link to have all routes", func() error {
		routes := iproute(t, h1, "-4 route") + iproute(t, h1, "-6 route show proto bird")
		if strings.Contains(routes, worse) && strings.Contains(routes, lab.RoutedUplinks[1]) {
			return errors.New(routes)
		}
		return nil
	})
	lab.Must(t, errors.Join(os.RemoveAll(h1.PinDir()), l.Start(t.Context(), "h1/agent")))
	lab.Eventually(t, "both uplinks", func() error { return exactly(len(agentStatus(t, h1).Uplinks), 2) })
}
