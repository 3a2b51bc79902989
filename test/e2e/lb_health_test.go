//go:build root

package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"neutrino/test/lab"
)

func TestLoadBalancerHealth(t *testing.T) {
	t.Parallel()
	newBalancedFixture(t).runAll(t, []balancerCase{
		{"every monitor type", (*balancedFixture).testMonitorTypes, ""},
		{"only consecutive misses count", (*balancedFixture).testScatteredMisses, ""},
		{"a member fails and returns", (*balancedFixture).testFailingMember, ""},
		{"without the server", (*balancedFixture).testServerAway, ""},
		{"a host is cut", (*balancedFixture).testCutHost, "peer_unreachable no_gateway"},
	})
}

// Two tenants have one address and no rule that lets anything in. Only the first one's member is well.
func (s *balancedFixture) testMonitorTypes(t *testing.T) {
	ports := map[string]uint16{"PING": 1, "TCP": 81, "HTTP": 81, "HTTPS": 443, "TLS-HELLO": 443, "UDP-CONNECT": memberPort}
	statuses, tenantOf := map[string]string{"well": "ONLINE", "ill": "ERROR"}, map[string]string{}
	for tenant := range statuses {
		cloud := s.Project(t, tenant)
		network := cloud.Network(tenant, "10.7.0.0/24")
		member := cloud.Workload(tenant, "h2", network, lab.At("10.7.0.50"), lab.Groups(cloud.Group(tenant)))
		if answerEveryProbe(t, member.Node); tenant == "well" {
			member.Serve(t, memberPort)
			handler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
			serveWeb(t, listenIn(t, member.Node, 81), handler)
			secure := &httptest.Server{Listener: listenIn(t, member.Node, 443), Config: &http.Server{
				Handler: handler, ReadHeaderTimeout: lab.Patience(), ErrorLog: log.New(io.Discard, "", 0),
			}}
			secure.StartTLS()
			t.Cleanup(secure.Close)
		} else {
			lab.Must(t, member.Sysctl("net/ipv4/icmp_echo_ignore_all", "1"))
		}
		balancer := cloud.LoadBalancer(tenant, network.Subnets[0])
		for kind, port := range ports {
			protocol := "TCP"
			if kind == "UDP-CONNECT" {
				protocol = "UDP"
			}
			pool := balancer.Listen(protocol, uint16(1000+len(tenantOf)), "ROUND_ROBIN")
			pool.Monitor(kind)
			tenantOf[pool.MemberPath(pool.Add(member, port))] = tenant
		}
	}
	// A member that has not been probed yet may be shown as ONLINE, so the verdict itself is awaited.
	for member, tenant := range tenantOf {
		s.awaitVerdict(t, member, tenant == "well")
		s.Project(t, tenant).Await(member, "operating_status", statuses[tenant])
	}
}

func (s *balancedFixture) testScatteredMisses(t *testing.T) {
	var probes atomic.Int64
	serveWeb(t, listenIn(t, s.a.Node, healthPort), func(w http.ResponseWriter, _ *http.Request) {
		if probes.Add(1)%3 == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	pool, _ := roundRobin(s.balancer(t), "TCP")
	member := pool.Add(s.a, memberPort, lab.Fields{"monitor_port": healthPort})
	monitor := pool.Monitor("HTTP", patientProbes)
	lab.Eventually(t, "three misses and a further probe", func() error { return atLeast(int(probes.Load()), 10) })
	logged, err := s.Log(s.awaitVerdict(t, member, true).Name + "/agent")
	lab.Must(t, err)
	if strings.Contains(logged, member) {
		t.Errorf("the member was taken out:\n%s", logged)
	}
	s.cloud.Delete("lbaas/healthmonitors/" + monitor)
}

// monitoredPair has a and b as members, and a's health depends on a server that the test can stop.
func (s *balancedFixture) monitoredPair(t *testing.T) (balancer *lab.LoadBalancer, memberA string, stop func()) {
	t.Helper()
	stop, balancer = s.a.Serve(t, healthPort), s.balancer(t)
	pool, _ := roundRobin(balancer, "TCP", s.b)
	memberA = pool.MemberPath(pool.Add(s.a, memberPort, lab.Fields{"monitor_port": healthPort}))
	pool.Monitor("TCP", patientProbes)
	s.awaitVerdict(t, memberA, true)
	return balancer, memberA, stop
}

func (s *balancedFixture) testFailingMember(t *testing.T) {
	balancer, member, stop := s.monitoredPair(t)
	public := s.cloud.FloatingIP(balancer.PortID).Addr
	everywhere := func(want map[string]int) {
		t.Helper()
		s.shares(t, s.client.Node, tcpTo(balancer.VIP), want)
		checkShares(t, s.Outside(), tcpTo(public), want)
	}
	everywhere(map[string]int{"a": 2, "b": 2})
	download := holdOpen(t, s.client.Node, tcpTo(balancer.VIP))
	if answerer(t, download) != "a" {
		download = holdOpen(t, s.client.Node, tcpTo(balancer.VIP))
	}

	stop()
	s.cloud.Await(member, "operating_status", "ERROR")
	// A cast alone must bring the verdict to every host.
	for _, client := range []*lab.Workload{s.a, s.b, s.client} {
		lab.Eventually(t, client.Host.Name+" to hear", func() error { return exactly(client.Spread(t, tcpTo(balancer.VIP), 4)["b"], 4) })
	}
	everywhere(map[string]int{"b": 4})
	s.checkStatusTree(t, balancer, "DEGRADED ONLINE DEGRADED map[a:ERROR b:ONLINE]")
	balancer.Update(member, lab.Fields{"weight": 0})
	everywhere(map[string]int{"b": 4})
	if reply, err := download.Echo(megabyte); err != nil || reply.Server != "a" {
		t.Errorf("the open connection to the drained and failed member gave %+v and %v", reply, err)
	}

	balancer.Update(member, lab.Fields{"weight": 1})
	s.a.Serve(t, healthPort)
	s.cloud.Await(member, "operating_status", "ONLINE")
	everywhere(map[string]int{"a": 2, "b": 2})
	s.checkStatusTree(t, balancer, "ONLINE ONLINE ONLINE map[a:ONLINE b:ONLINE]")
}

// checkStatusTree wants the statuses of the load balancer, its listener, its pool and the members.
func (s *balancedFixture) checkStatusTree(t *testing.T, balancer *lab.LoadBalancer, want string) {
	t.Helper()
	type node struct {
		Name      string `json:"name"`
		Status    string `json:"operating_status"`
		Listeners []node `json:"listeners"`
		Pools     []node `json:"pools"`
		Members   []node `json:"members"`
	}
	var tree map[string]map[string]node
	lab.Must(t, s.cloud.Request(t.Context(), http.MethodGet, balancer.Path()+"/status", nil, &tree))
	root, members := tree["statuses"]["loadbalancer"], map[string]string{}
	pool := root.Listeners[0].Pools[0]
	for _, member := range pool.Members {
		members[member.Name] = member.Status
	}
	if got := fmt.Sprint(root.Status, " ", root.Listeners[0].Status, " ", pool.Status, " ", members); got != want {
		t.Errorf("the status tree has %s, want %s", got, want)
	}
}

func (s *balancedFixture) testServerAway(t *testing.T) {
	balancer, member, stop := s.monitoredPair(t)
	prober := s.awaitVerdict(t, member, true)
	local := s.cloud.Workload("local", prober.Name, s.front)
	s.CatchUp(t)
	lab.Must(t, s.Stop("server"))
	stop()
	s.awaitVerdict(t, member, false)
	// The verdict is published a moment before the tables are written, in the same turn of the agent's loop.
	lab.Eventually(t, "the probing host to act", func() error { return exactly(local.Spread(t, tcpTo(balancer.VIP), 4)["b"], 4) })
	lab.Must(t, s.Start(t.Context(), "server"))
	s.cloud.Await(member, "operating_status", "ERROR")
	s.shares(t, s.client.Node, tcpTo(balancer.VIP), map[string]int{"b": 4})
}

// testCutHost cuts each host in turn, so one of them is the leading host itself.
func (s *balancedFixture) testCutHost(t *testing.T) {
	balancer, workloads := s.balancer(t), []*lab.Workload{s.a, s.b, s.c}
	pool, members := roundRobin(balancer, "TCP", workloads...)
	pool.Monitor("TCP", patientProbes)
	allWell := func() {
		t.Helper()
		// A host that was cut off has seen the members that it probes fail, and may say so on its return.
		for _, member := range members {
			s.awaitVerdict(t, member, true)
		}
		for _, member := range members {
			s.cloud.Await(member, "operating_status", "ONLINE")
		}
		lab.Eventually(t, "every member to take its share", func() error {
			return exactly(len(s.client.Spread(t, tcpTo(balancer.VIP), 3)), 3)
		})
	}
	allWell()
	for i, lost := range workloads {
		client, third := workloads[(i+1)%3], workloads[(i+2)%3]
		lab.Must(t, s.Cut(lost.Host.Name))
		s.cloud.Await(members[i], "operating_status", "ERROR")
		s.CatchUp(t, client.Host)
		checkShares(t, client.Node, tcpTo(balancer.VIP), map[string]int{client.Name: 3, third.Name: 3})
		lab.Must(t, s.Mend(lost.Host.Name))
		s.CatchUp(t, lost.Host)
		allWell()
	}
}

func checkALateMemberJoins(t *testing.T, l *lab.Lab) {
	t.Helper()
	l.ExpectDrops(t, strings.Fields(strayDrops)...)
	cloud := l.Cloud(t)
	network, open := cloud.Network("probed", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	a, b := cloud.Workload("early", "h1", network, open), cloud.Workload("late", "h2", network, open)
	a.Serve(t, memberPort)
	balancer := cloud.LoadBalancer("probed", network.Subnets[0])
	pool, members := roundRobin(balancer, "TCP", a, b)
	pool.Monitor("TCP", patientProbes)
	cloud.Await(members[1], "operating_status", "ERROR")
	cloud.Await(members[0], "operating_status", "ONLINE")
	l.CatchUp(t)
	checkShares(t, b.Node, tcpTo(balancer.VIP), map[string]int{"early": 4})
	b.Serve(t, memberPort)
	cloud.Await(members[1], "operating_status", "ONLINE")
	l.CatchUp(t)
	checkShares(t, b.Node, tcpTo(balancer.VIP), map[string]int{"early": 2, "late": 2})
}
