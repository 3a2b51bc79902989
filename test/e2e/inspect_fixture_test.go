//go:build root && long

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/agent/inspect/trace"
	"neutrino/loader"
	"neutrino/test/lab"
)

// inspectedFixture is two routed networks and a load balancer, on three hosts of which h3 has no external link.
type inspectedFixture struct {
	*lab.Lab
	cloud       *lab.Cloud
	front, back *lab.Network
	router      *lab.Router
	open        string
	// web and app are on front, at h1 and h2. db and cache are on back, at h3 and h1.
	web, app, db, cache *lab.Workload
	shop                *lab.LoadBalancer
	webPublic           netip.Addr
	shopPublic          netip.Addr
	tracers             map[string]*trace.Tracer
}

// The firewall of the back network stops what enters it for these ports.
const firewallDenies, firewallRejects = 9001, 9002

func TestInspection(t *testing.T) {
	t.Parallel()
	s := newInspectedFixture(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"journeys", s.testJourneys},
		{"misconfigurations", s.testMisconfigurations},
		{"bad input", s.testBadInput},
		{"flows", s.testFlows},
		{"drops", s.testDrops},
		{"where", s.testWhere},
		{"bpftool", s.testMapsPage},
		{"agrees with real packets", s.testAgreement},
		{"status", s.testStatus},
		{"without agents", s.testWithoutAgents},
	} {
		t.Run(test.name, test.run)
	}
}

func newInspectedFixture(t *testing.T) *inspectedFixture {
	s := &inspectedFixture{Lab: newLab(t, lab.Options{NoExternal: []string{"h3"}, ServerFlags: []string{"--snat-ports", "2048-2559"}})}
	// Dropping is what these tests are about, and each checks the reason itself.
	s.ExpectDrops(t, slices.DeleteFunc(loader.DropReasons(), func(reason string) bool { return reason == "internal_error" || reason == "malformed" })...)
	s.cloud = s.Cloud(t)
	s.front, s.back = s.cloud.Network("front", "10.0.0.0/24", "fd00:1::/64"), s.cloud.Network("back", "10.0.1.0/24", "fd00:2::/64")
	s.router, s.open = s.cloud.Router("edge", s.front, s.back), s.cloud.OpenGroup()
	s.web, s.app = s.workload(t, "web", "h1", s.front), s.workload(t, "app", "h2", s.front)
	s.db, s.cache = s.workload(t, "db", "h3", s.back), s.workload(t, "cache", "h1", s.back)
	s.shop = s.cloud.LoadBalancer("shop", s.front.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		pool := s.shop.Listen(protocol, vipPort, "SOURCE_IP")
		pool.Replace(pool.Member(s.app, memberPort), pool.Member(s.db, memberPort))
	}
	s.webPublic, s.shopPublic = s.cloud.FloatingIP(s.web.ID).Addr, s.cloud.FloatingIP(s.shop.PortID).Addr
	s.guardBack()
	lab.Must(t, s.Outside().AddRoute(netip.MustParsePrefix("fd00::/16"), s.router.Gateway.Addresses.V6()))
	s.CatchUp(t)
	s.Outside().Serve(t, memberPort)
	for _, workload := range s.workloads() {
		workload.Serve(t, memberPort)
		// The hosts learn the MAC of the outside gateway.
		workload.Reach(t, lab.TCP(lab.RemoteAddr, memberPort))
		workload.Reach(t, lab.TCP(lab.RemoteAddr6, memberPort))
	}
	return s
}

func (s *inspectedFixture) workloads() []*lab.Workload {
	return []*lab.Workload{s.web, s.app, s.db, s.cache}
}

func (s *inspectedFixture) workload(t *testing.T, name, host string, network *lab.Network) *lab.Workload {
	return s.cloud.In(t).Workload(name, host, network, lab.Groups(s.open))
}

func (s *inspectedFixture) guardBack() {
	var ports []string
	for _, port := range s.cloud.List("ports?device_id=" + s.router.ID + "&network_id=" + s.back.ID) {
		ports = append(ports, port.ID())
	}
	group := s.cloud.Create("fwaas/firewall_groups", lab.Fields{
		"name": "guard", "ports": ports, "egress_firewall_policy_id": firewallPolicy(s.cloud, lab.Fields{"action": "allow"}),
		"ingress_firewall_policy_id": firewallPolicy(s.cloud,
			lab.Fields{"action": "deny", "protocol": "tcp", "destination_port": fmt.Sprint(firewallDenies)},
			lab.Fields{"action": "reject", "protocol": "udp", "destination_port": fmt.Sprint(firewallRejects)},
			lab.Fields{"action": "allow"}),
	})
	s.cloud.Await("fwaas/firewall_groups/"+group.ID(), "status", "ACTIVE")
}

// traceByCommand runs `neutrino trace` and each command that it says to go on with, and returns all that they print.
func (s *inspectedFixture) traceByCommand(t *testing.T, host, flags string, args ...any) (printed string) {
	t.Helper()
	line := "neutrino trace " + fmt.Sprintf(flags, args...)
	for range 5 {
		part := s.Node(host).Run(t, "sh", "-c", line)
		printed += part + "\n"
		_, next, goesOn := strings.Cut(part, "\nrun on ")
		if !goesOn {
			t.Log("\n" + printed)
			return printed
		}
		host, line, _ = strings.Cut(next, " ")
	}
	t.Fatalf("the trace does not end:\n%s", printed)
	return ""
}

// startTracers loads the programs once for each host, for tests that trace many packets.
func (s *inspectedFixture) startTracers(t *testing.T) {
	s.tracers = map[string]*trace.Tracer{}
	for _, node := range s.Hosts() {
		tracer, err := trace.New(inspectHost(t, node))
		lab.Must(t, err)
		t.Cleanup(tracer.Close)
		s.tracers[node.Name] = tracer
	}
}

func inspectHost(t *testing.T, node *lab.Node) *inspect.Host {
	dirs := inspect.Dirs{Run: node.Path("run"), Pin: node.PinDir(), State: node.Path("state")}
	host, err := lab.Inside(node, func() (*inspect.Host, error) { return dirs.Inspect(t.Context(), func(string) {}) })
	lab.Must(t, err)
	t.Cleanup(host.Close)
	return host
}

// traceToEnd follows a packet from host to host, and returns each one's part.
func (s *inspectedFixture) traceToEnd(t *testing.T, host string, request trace.Request) (parts []*trace.Result) {
	t.Helper()
	for range 5 {
		result, err := s.tracers[host].Trace(request)
		if err != nil {
			t.Fatalf("%+v on %s: %v", request, host, err)
		}
		if parts = append(parts, result); result.Next == nil {
			return parts
		}
		host = result.Next.Host
		if token, resumes := strings.CutPrefix(result.Next.Command, "neutrino trace --resume "); resumes {
			request = trace.Request{Resume: token}
		}
	}
	t.Fatalf("the trace does not end: %s", asJSON(parts))
	return nil
}
