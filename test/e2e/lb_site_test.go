//go:build root

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"neutrino/test/lab"
)

// balancedSite has the members a on h1 and b on h2, and on h3 a client and, on a second subnet, the member c.
type balancedSite struct {
	*lab.Lab
	cloud           *lab.Cloud
	front, back     *lab.Network
	open            lab.Fields
	a, b, c, client *lab.Workload
}

func newBalancedSite(t *testing.T) *balancedSite {
	t.Helper()
	l := lab.New(t, lab.Options{})
	l.ExpectDrops(t, strings.Fields(strayDrops)...)
	cloud := l.Cloud(t)
	s := &balancedSite{Lab: l, cloud: cloud, open: lab.Groups(cloud.OpenGroup())}
	s.front, s.back = cloud.Network("front", "10.0.0.0/24", "fd00:a::/64"), cloud.Network("back", "10.0.1.0/24")
	cloud.Router("site", s.front, s.back)
	s.a, s.b = cloud.Workload("a", "h1", s.front, s.open), cloud.Workload("b", "h2", s.front, s.open)
	s.c, s.client = cloud.Workload("c", "h3", s.back, s.open), cloud.Workload("client", "h3", s.front)
	for _, member := range []*lab.Workload{s.a, s.b, s.c} {
		member.Serve(t, memberPort)
		answerEveryProbe(t, member.Node)
	}
	return s
}

// strayDrops come of a connection's last packets, which may outlive its load balancer at either
// end, and of a probe port's first, which may precede its entries.
const strayDrops = "no_flow no_listener not_on_this_host no_member no_neighbor ingress_denied unknown_port unknown_vlan unknown_vni"

// balancerCase is a subtest, and the drops that it may cause.
type balancerCase struct {
	name  string
	run   func(*balancedSite, *testing.T)
	drops string
}

func (s *balancedSite) runAll(t *testing.T, cases []balancerCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			s.ExpectDrops(t, strings.Fields(strayDrops+" "+test.drops)...)
			own := *s
			own.cloud = s.cloud.In(t)
			test.run(&own, t)
		})
	}
}

// balancer makes a load balancer on the front subnet.
func (s *balancedSite) balancer(t *testing.T, extra ...lab.Fields) *lab.LoadBalancer {
	t.Helper()
	return s.cloud.LoadBalancer(t.Name(), s.front.Subnets[0], extra...)
}

// roundRobin adds a listener on vipPort with these members, and returns their paths too.
func roundRobin(balancer *lab.LoadBalancer, protocol string, members ...*lab.Workload) (pool *lab.Pool, paths []string) {
	pool = balancer.Listen(protocol, vipPort, "ROUND_ROBIN")
	for _, member := range members {
		paths = append(paths, pool.MemberPath(pool.Add(member, memberPort)))
	}
	return pool, paths
}

// shares checks, once every host has the latest change, how many connections each member gets.
func (s *balancedSite) shares(t *testing.T, client *lab.Node, call lab.Call, want map[string]int) {
	t.Helper()
	s.Resync(t)
	checkShares(t, client, call, want)
}

func checkShares(t *testing.T, client *lab.Node, call lab.Call, want map[string]int) {
	t.Helper()
	count := 0
	for _, share := range want {
		count += share
	}
	if got := client.Spread(t, call, count); !maps.Equal(got, want) {
		t.Errorf("%s reached %v by %v, want %v", client.Name, got, call, want)
	}
}

// refused checks that the client is told so, and is not left to time out.
func (s *balancedSite) refused(t *testing.T, call lab.Call) {
	t.Helper()
	s.Resync(t)
	if reply, err := s.client.Echo(call, 16); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%v gave %+v and %v, want a refusal", call, reply, err)
	}
}

// holdOpen returns a connection that has been answered, and lasts as long as the test.
func holdOpen(t *testing.T, client *lab.Node, call lab.Call) *lab.Conn {
	t.Helper()
	conn, err := client.Open(call)
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	answerer(t, conn)
	return conn
}

func answerer(t *testing.T, conn *lab.Conn) string {
	t.Helper()
	reply, err := conn.Echo(100)
	lab.Must(t, err)
	return reply.Server
}

func listenIn(t *testing.T, node *lab.Node, port int) net.Listener {
	t.Helper()
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprint(":", port)) })
	lab.Must(t, err)
	return listener
}

func serveWeb(t *testing.T, listener net.Listener, handler http.HandlerFunc) (stop func()) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: lab.Patience()}
	go func() { _ = server.Serve(listener) }()
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	return stop
}

// outsideMember is the machine beyond the public network's gateway, as a member on a subnet.
func outsideMember(subnetID string) lab.Fields {
	return lab.Fields{"address": lab.RemoteAddr, "protocol_port": memberPort, "subnet_id": subnetID}
}

func tcpTo(front netip.Addr) lab.Call { return lab.TCP(front, vipPort) }

func TestCoreLoadBalancerHealth(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, strings.Fields(strayDrops)...)
	cloud := l.Cloud(t)
	network, open := cloud.Network("web", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	a, b := cloud.Workload("a", "h1", network, open), cloud.Workload("b", "h2", network, open)
	a.Serve(t, memberPort)
	balancer := cloud.LoadBalancer("web", network.Subnets[0])
	pool, members := roundRobin(balancer, "TCP", a, b)
	pool.Monitor("TCP", patientProbes)
	cloud.Await(members[1], "operating_status", "ERROR")
	cloud.Await(members[0], "operating_status", "ONLINE")
	l.Resync(t)
	checkShares(t, b.Node, tcpTo(balancer.VIP), map[string]int{"a": 4})
	b.Serve(t, memberPort)
	cloud.Await(members[1], "operating_status", "ONLINE")
	l.Resync(t)
	checkShares(t, b.Node, tcpTo(balancer.VIP), map[string]int{"a": 2, "b": 2})
}

// patientProbes keeps a busy machine from failing a member that is well.
var patientProbes = lab.Fields{"max_retries_down": 3}
