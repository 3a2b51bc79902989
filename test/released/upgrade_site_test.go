//go:build root && long

package released

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"testing"

	"neutrino/test/lab"
)

// Workloads answer on echoPort, and members' health is checked on healthPort. The load balancer
// has TCP and UDP listeners on vipPort, and one with a health monitor on monitoredPort.
const echoPort, healthPort, vipPort, monitoredPort = 8080, 8081, 80, 81

// site is a lab with traffic on every path between its three hosts.
type site struct {
	// owner is the test that the lab lasts for.
	owner   *testing.T
	lab     *lab.Lab
	cloud   *lab.Cloud
	network *lab.Network
	group   string
	hosts   []*host
	// vip is the load balancer's address, and front the floating IP before it.
	vip, front, routerAddress netip.Addr
	paths                     []path
	connections               []*connection
	// binaries are what each unit runs, where that is not the release.
	binaries map[string]string
	release  string
	// serial numbers the ports and rules that the checks add.
	serial uint16
}

type host struct {
	*lab.Node
	// member is in every pool and leaves by SNAT. public has a floating IP, on another network.
	member, public *lab.Workload
	stopHealth     func()
	// takeovers is the agent's count when it was first seen to be settled.
	takeovers float64
}

// path is a way for TCP and UDP to reach an echo server.
type path struct {
	name string
	from *lab.Node
	to   netip.AddrPort
	// servers is how many take turns to answer.
	servers int
}

func (p path) calls() []lab.Call {
	return []lab.Call{{Protocol: "tcp", To: p.to}, {Protocol: "udp", To: p.to}}
}

func newSite(t *testing.T, options lab.Options) *site {
	options.NoExternal, options.AgentFlags = []string{"h3"}, []string{"--hold-down", "2s"}
	l := lab.New(t, options)
	s := &site{owner: t, lab: l, cloud: l.Cloud(t), release: options.Binary, binaries: map[string]string{}}
	cloud := s.cloud
	s.network = cloud.Network("members", "10.0.0.0/24", "fd00:a::/64")
	other := cloud.Network("public servers", "10.0.1.0/24")
	s.routerAddress = cloud.Router("edge", s.network, other).Gateway.Addresses.V4()
	s.group = cloud.Group("echo", lab.Allow("tcp", echoPort, "0.0.0.0/0"), lab.Allow("udp", echoPort, "0.0.0.0/0"),
		lab.Allow("tcp", echoPort, "::/0"), lab.Allow("udp", echoPort, "::/0"))
	balancer := cloud.LoadBalancer("web", s.network.Subnets[0])
	s.vip, s.front = balancer.VIP, cloud.FloatingIP(balancer.PortID).Addr
	tcp, udp := balancer.Listen("TCP", vipPort, "ROUND_ROBIN"), balancer.Listen("UDP", vipPort, "ROUND_ROBIN")
	monitored := balancer.Listen("TCP", monitoredPort, "ROUND_ROBIN")
	l.Outside().Serve(t, echoPort)
	for _, node := range l.Hosts() {
		h := &host{
			Node:   node,
			member: cloud.Workload("member-"+node.Name, node.Name, s.network, lab.Groups(s.group)),
			public: cloud.Workload("public-"+node.Name, node.Name, other, lab.Groups(s.group)),
		}
		h.member.Serve(t, echoPort)
		h.public.Serve(t, echoPort)
		h.stopHealth = h.member.Serve(t, healthPort)
		tcp.Add(h.member, echoPort)
		udp.Add(h.member, echoPort)
		monitored.Add(h.member, echoPort, lab.Fields{"monitor_port": healthPort})
		s.hosts = append(s.hosts, h)
	}
	s.listPaths()
	// Monitor would expect a new port's drops for as long as the lab lasts.
	ready := t.Run("setting up", func(t *testing.T) {
		l.ExpectDrops(t, append(lab.PluggingDrops, "no_neighbor")...)
		cloud.In(t).Create("lbaas/healthmonitors", lab.Fields{"pool_id": monitored.ID, "type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2})
		cloud.In(t).Await(monitored.Path(), "operating_status", "ONLINE")
		for _, h := range s.hosts {
			// The release has no quicker way to wait for an agent.
			_, err := h.Agent(t.Context(), http.MethodPost, "/v1/resync")
			lab.Must(t, err)
		}
		s.awaitGateway(t)
		for _, p := range s.paths {
			p.from.Reach(t, p.calls()[0])
		}
	})
	if !ready {
		t.FailNow()
	}
	for _, h := range s.hosts {
		h.takeovers = h.Metrics(t).Sum(takeoversMetric)
	}
	s.openConnections(t)
	return s
}

func (s *site) listPaths() {
	add := func(kind string, from *lab.Node, to netip.Addr, port uint16, servers int) {
		s.paths = append(s.paths, path{fmt.Sprintf("%s, from %s to %s", kind, from.Name, to), from, netip.AddrPortFrom(to, port), servers})
	}
	add("a public VIP", s.lab.Outside(), s.front, vipPort, len(s.hosts))
	for _, h := range s.hosts {
		add("a VIP", h.public.Node, s.vip, vipPort, len(s.hosts))
		add("a floating IP", s.lab.Outside(), s.cloud.FloatingIP(h.public.ID).Addr, echoPort, 1)
		add("SNAT", h.member.Node, lab.RemoteAddr, echoPort, 1)
		for _, peer := range s.hosts {
			if peer != h {
				add("a tunnel", h.member.Node, peer.member.V6(), echoPort, 1)
				add("a routed tunnel", h.member.Node, peer.public.V4(), echoPort, 1)
			}
		}
	}
}

// restart stops a unit, and starts it from another binary.
func (s *site) restart(t *testing.T, unit, binary string) {
	lab.Must(t, s.lab.Stop(unit))
	s.checkOpenConnections(t)
	s.binaries[unit], s.lab.Options.Binary = binary, binary
	lab.Must(t, s.lab.Start(t.Context(), unit))
	pids, err := s.lab.PIDs(unit)
	lab.Must(t, err)
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pids[0]))
	lab.Must(t, err)
	if wanted, err := os.Stat(binary); err != nil || !os.SameFile(running, wanted) {
		t.Fatalf("%s does not run %s: %v", unit, binary, err)
	}
	for _, h := range s.hosts {
		if unit == h.Name+"/agent" {
			h.takeovers = 0
		}
	}
}
