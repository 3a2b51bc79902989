//go:build root && long

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/gophercloud/gophercloud/v2"

	"neutrino/test/lab"
)

func TestLoadBalancerMembers(t *testing.T) {
	t.Parallel()
	s := newBalancedFixture(t)
	s.runAll(t, []balancerCase{
		{"other subnets and shared ports", (*balancedFixture).testPlacement, ""},
		{"one client port and two VIPs", (*balancedFixture).testTwoVIPs, ""},
		{"a VIP is made again", (*balancedFixture).testRecreatedVIP, ""},
		{"UDP leaves a removed member", (*balancedFixture).testUDPMoves, ""},
		{"a member calls itself", (*balancedFixture).testOwnVIP, ""},
		{"external VIPs", (*balancedFixture).testExternalVIPs, ""},
		{"a member that never answers", (*balancedFixture).testOpeningTimeout, ""},
		{"allowed CIDRs and connection limit", (*balancedFixture).testListenerLimits, "client_not_allowed connection_limit"},
		{"backups, draining and batches", (*balancedFixture).testBackups, ""},
		{"admin state", (*balancedFixture).testAdminStates, ""},
		{"beyond SNAT", (*balancedFixture).testBeyondSNAT, ""},
		{"relayed while the agents are stopped", (*balancedFixture).testRelayed, ""},
	})
	for _, host := range s.Hosts() {
		log, err := s.Log(host.Name + "/agent")
		lab.Must(t, err)
		if strings.Contains(log, "has not arrived") {
			t.Errorf("%s complained of an object that was on its way:\n%s", host.Name, log)
		}
	}
}

func (s *balancedFixture) testPlacement(t *testing.T) {
	balancer := s.balancer(t)
	pool, _ := roundRobin(balancer, "TCP", s.a, s.c)
	s.a.Serve(t, memberPort+1)
	second := pool.Add(s.a, memberPort+1, lab.Fields{"weight": 2})
	s.shares(t, s.client.Node, tcpTo(balancer.VIP), map[string]int{"a": 9, "c": 3})
	lab.Eventually(t, "the share of the port's second member", func() error {
		return exactly(int(s.a.Host.Metrics(t).By("neutrino_lb_member_connections_total", "member")[second]), 6)
	})
}

func (s *balancedFixture) testTwoVIPs(t *testing.T) {
	one, two := s.balancer(t), s.balancer(t)
	for _, protocol := range []string{"TCP", "UDP"} {
		roundRobin(one, protocol, s.a)
		roundRobin(two, protocol, s.a)
	}
	s.CatchUp(t)
	for _, to := range []func(netip.Addr, uint16) lab.Call{lab.TCP, lab.UDP} {
		first := holdOpen(t, s.client.Node, to(one.VIP, vipPort).Via(s.client.V4(), 20000))
		second := holdOpen(t, s.client.Node, to(two.VIP, vipPort).Via(s.client.V4(), 20000))
		answerer(t, first)
		answerer(t, second)
	}
}

func (s *balancedFixture) testRecreatedVIP(t *testing.T) {
	vip := netip.MustParseAddr("10.0.0.200")
	for _, member := range []*lab.Workload{s.a, s.b} {
		balancer := s.balancer(t, lab.Fields{"vip_address": vip})
		pool, _ := roundRobin(balancer, "TCP", member)
		s.CatchUp(t)
		conn := holdOpen(t, s.client.Node, tcpTo(vip).Via(s.client.V4(), 20001))
		if got := answerer(t, conn); got != member.Name {
			t.Errorf("%s answered, want %s", got, member.Name)
		}
		s.cloud.Delete(balancer.Path() + "?cascade=true")
		for _, path := range []string{balancer.Path(), pool.Path(), "lbaas/listeners/" + pool.ListenerID, "ports/" + balancer.PortID} {
			lab.Eventually(t, path+" to go", func() error {
				if err := s.cloud.Request(t.Context(), http.MethodGet, path, nil, nil); !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
					return errors.Join(errors.New("it is still there"), err)
				}
				return nil
			})
		}
		s.CatchUp(t)
		// The reset frees the port, and no host that knew the connection hears of it.
		lab.Must(t, conn.Conn.(interface{ SetLinger(int) error }).SetLinger(0))
		lab.Must(t, conn.Close())
	}
}

func (s *balancedFixture) testUDPMoves(t *testing.T) {
	balancer := s.balancer(t)
	pool, _ := roundRobin(balancer, "UDP", s.a)
	s.CatchUp(t)
	var conns []*lab.Conn
	for _, client := range []*lab.Workload{s.client, s.c, s.b} {
		conns = append(conns, holdOpen(t, client.Node, lab.UDP(balancer.VIP, vipPort)))
	}
	pool.Replace(pool.Member(s.b, memberPort))
	s.CatchUp(t)
	for _, conn := range conns {
		if got := answerer(t, conn); got != "b" {
			t.Errorf("%v stayed with %s", conn.LocalAddr(), got)
		}
	}
	pool.Replace()
	s.refused(t, lab.UDP(balancer.VIP, vipPort))
	for _, conn := range conns {
		if reply, err := conn.Echo(16); err == nil {
			t.Errorf("an empty pool sent %v to %s", conn.LocalAddr(), reply.Server)
		}
	}
}

func (s *balancedFixture) testOwnVIP(t *testing.T) {
	self := s.cloud.Workload("self", "h2", s.front, lab.Groups(s.cloud.Group("self", lab.Allow("tcp", memberPort, "0.0.0.0/0"))))
	self.Serve(t, memberPort)
	balancer := s.balancer(t)
	roundRobin(balancer, "TCP", self)
	public, own := s.cloud.FloatingIP(balancer.PortID).Addr, s.cloud.FloatingIP(self.ID).Addr
	s.CatchUp(t)
	for _, call := range []lab.Call{tcpTo(balancer.VIP), tcpTo(public), lab.TCP(own, memberPort)} {
		if reply := self.MustEcho(t, call, 10000); reply.Server != "self" || reply.Peer.Addr() == self.V4() {
			t.Errorf("%v gave %+v, want the member itself and another source", call, reply)
		}
	}
}

func (s *balancedFixture) testExternalVIPs(t *testing.T) {
	for _, subnetID := range s.cloud.Public().Subnets {
		balancer := s.cloud.LoadBalancer("external", subnetID)
		roundRobin(balancer, "TCP", s.a, s.b)
		roundRobin(balancer, "UDP", s.a, s.b)
		s.CatchUp(t)
		from := lab.RemoteAddr
		if balancer.VIP.Is6() {
			from = lab.RemoteAddr6
		}
		checkBalanced(t, s.Outside(), from, balancer.VIP)
	}
}

func (s *balancedFixture) testListenerLimits(t *testing.T) {
	balancer := s.balancer(t)
	pool, _ := roundRobin(balancer, "TCP", s.a, s.b)
	call := tcpTo(balancer.VIP)
	balancer.Update("lbaas/listeners/"+pool.ListenerID, lab.Fields{"allowed_cidrs": []string{"10.0.0.0/24"}, "connection_limit": 2})
	s.CatchUp(t)
	s.c.Host.AwaitDrop(t, "client_not_allowed", func() { s.c.Blocked(t, call) })
	first := holdOpen(t, s.client.Node, call)
	holdOpen(t, s.client.Node, call)
	// Each member's host has one connection, and must hear of the other's.
	lab.Eventually(t, "both members' hosts to refuse a third", func() error {
		for range 2 {
			if reply, err := s.b.Echo(call, 10); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("it gave %v, %w", reply, err)
			}
		}
		return nil
	})
	lab.Must(t, first.Close())
	s.b.Reach(t, call)
}

// The member drops the SYN, so only the listener's timeout can end the attempt.
func (s *balancedFixture) testOpeningTimeout(t *testing.T) {
	balancer := s.balancer(t)
	pool := balancer.Listen("TCP", vipPort, "ROUND_ROBIN")
	pool.Add(s.a, discardPort)
	s.a.Run(t, "nft", fmt.Sprintf("table inet deaf { chain in { type filter hook input priority 0; tcp dport %d drop; }; }", discardPort))
	defer s.a.Run(t, "nft", "delete table inet deaf")
	balancer.Update("lbaas/listeners/"+pool.ListenerID, lab.Fields{"timeout_member_connect": 1000})
	s.CatchUp(t)
	checkFails(t, s.client.Node, tcpTo(balancer.VIP), syscall.ECONNREFUSED)
}

func (s *balancedFixture) testBackups(t *testing.T) {
	balancer := s.balancer(t)
	call := tcpTo(balancer.VIP)
	pool, _ := roundRobin(balancer, "TCP")
	s.refused(t, call)
	primary := pool.MemberPath(pool.Add(s.a, memberPort))
	pool.Add(s.b, memberPort, lab.Fields{"backup": true})
	s.shares(t, s.client.Node, call, map[string]int{"a": 4})

	open := holdOpen(t, s.client.Node, call)
	balancer.Update(primary, lab.Fields{"weight": 0})
	s.shares(t, s.client.Node, call, map[string]int{"b": 4})
	s.cloud.Await(primary, "operating_status", "DRAINING")
	answerer(t, open)

	heavy := pool.Member(s.a, memberPort)
	heavy["weight"] = 3
	pool.Replace(heavy, pool.Member(s.c, memberPort))
	s.shares(t, s.client.Node, call, map[string]int{"a": 6, "c": 2})
	answerer(t, open)
}

func (s *balancedFixture) testAdminStates(t *testing.T) {
	balancer := s.balancer(t)
	pool, members := roundRobin(balancer, "TCP", s.a)
	for _, path := range []string{members[0], pool.Path(), "lbaas/listeners/" + pool.ListenerID, balancer.Path()} {
		balancer.Update(path, lab.Fields{"admin_state_up": false})
		s.CatchUp(t)
		s.client.Blocked(t, tcpTo(balancer.VIP))
		s.cloud.Await(path, "operating_status", "OFFLINE")
		balancer.Update(path, lab.Fields{"admin_state_up": true})
		s.shares(t, s.client.Node, tcpTo(balancer.VIP), map[string]int{"a": 1})
	}
}

func (s *balancedFixture) testBeyondSNAT(t *testing.T) {
	balancer := s.balancer(t)
	defer s.Outside().Serve(t, memberPort)()
	pool, _ := roundRobin(balancer, "TCP", s.a)
	member := balancer.Create(pool.Path()+"/members", outsideMember(s.front.Subnets[0]))
	s.shares(t, s.client.Node, tcpTo(balancer.VIP), map[string]int{"a": 2, "outside": 2})
	pool.Monitor("TCP", patientProbes)
	s.awaitVerdict(t, member, true)
	balancer.Delete(pool.MemberPath(member))
}

func (s *balancedFixture) testRelayed(t *testing.T) {
	s.Outside().Serve(t, memberPort)
	balancer := s.balancer(t)
	pool, _ := roundRobin(balancer, "TCP")
	member := addOutsideMember(s.cloud, balancer, pool)
	call := tcpTo(balancer.VIP)
	s.shares(t, s.client.Node, call, map[string]int{"outside": 2})
	traffic := startStream(t, s.client.Node, call)
	for _, host := range s.Hosts() {
		lab.Must(t, s.Kill(host.Name+"/agent"))
	}
	traffic.flows(t, "with no agent")
	s.client.MustEcho(t, call, megabyte)
	for _, host := range s.Hosts() {
		lab.Must(t, s.Start(t.Context(), host.Name+"/agent"))
	}
	s.shares(t, s.client.Node, call, map[string]int{"outside": 2})
	traffic.flows(t, "after the agents' return")
	pool.Monitor("TCP", patientProbes)
	s.awaitVerdict(t, member, true)
}

func TestReplacedMembersLeaveNothingInTheKernel(t *testing.T) { testReplacedMembers(t, 4) }

func testReplacedMembers(t *testing.T, rounds int) {
	t.Parallel()
	const size = 500
	// There is room for one pool and its replacement, so that any leak fills the map.
	l := newLab(t, lab.Options{Hosts: 1, AgentFlags: []string{"--map-size", fmt.Sprint("members=", 2*size)}})
	l.ExpectDrops(t, lab.PluggingDrops...) // The port that relays for these members speaks as it is plugged.
	cloud, h1 := l.Cloud(t), l.Node("h1")
	network := cloud.Network("web", "10.0.0.0/16")
	address := netip.MustParseAddr("10.0.100.0")
	balancer := cloud.LoadBalancer("web", network.Subnets[0])
	pool := balancer.Listen("TCP", vipPort, "ROUND_ROBIN")
	var first map[string]int
	for round := range rounds {
		members := make([]lab.Fields, size)
		for i := range members {
			address = address.Next()
			members[i] = lab.Fields{"address": address, "protocol_port": memberPort}
		}
		cloud.Put(pool.Path()+"/members", lab.Fields{"members": members})
		if round%4 == 1 {
			lab.Must(t, errors.Join(l.Kill("h1/agent"), l.Start(t.Context(), "h1/agent")))
		}
		balancer.AwaitActive()
		l.CatchUp(t)
		counts, reported := map[string]int{}, h1.Metrics(t).By("neutrino_map_entries", "map")
		for _, name := range []string{"members", "schedules", "tallies", "counters"} {
			if counts[name] = len(readPinned(t, h1, name).keys); counts[name] != int(reported[name]) {
				t.Errorf("the kernel has %d %s, and the agent reports %v", counts[name], name, reported[name])
			}
		}
		if first == nil {
			first = counts
		}
		if counts["members"] != size || !maps.Equal(counts, first) {
			t.Fatalf("after %d members the kernel has %v, and had %v", (round+1)*size, counts, first)
		}
	}
}
