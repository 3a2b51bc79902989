//go:build root && long

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"neutrino/agent/inspect"
	"neutrino/test/lab"
)

// inspectedFabric has the edges h1, with BIRD, and h2, with FRR. h3 has no link to the public network.
// The workload near is on h1 and has a floating IP, and far is on h3. Their IPv6 subnet is announced, and hidden's is not.
type inspectedFabric struct {
	*lab.Lab
	h1, h2                            *lab.Node
	near, far                         *lab.Workload
	gateway, floating, forwarded, vip netip.Addr
}

func TestInspectionOfRoutes(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{BGP: true, FRR: []string{"h2"}, NoExternal: []string{"h3"}, AgentFlags: []string{"--hold-down", "1s"}})
	s, cloud := &inspectedFabric{Lab: l, h1: l.Node("h1"), h2: l.Node("h2")}, l.Cloud(t)
	open, web, private := lab.Groups(cloud.OpenGroup()), cloud.Network("web", "10.0.0.0/24"), cloud.Network("private", "2001:db8:b::/64")
	grantPrefix(t, cloud, "2001:db8:a::/48").draw(web, "2001:db8:a::/64")
	s.gateway = cloud.Router("edge", web, private).Gateway.Addresses.V4()
	s.near, s.far = cloud.Workload("near", "h1", web, open), cloud.Workload("far", "h3", web, open)
	cloud.Workload("hidden", "h1", private, open)
	balancer := cloud.LoadBalancer("shop", web.Subnets[0])
	balancer.Listen("TCP", 80, "ROUND_ROBIN").Add(s.near, memberPort)
	s.floating, s.vip = cloud.FloatingIP(s.near.ID).Addr, cloud.FloatingIP(balancer.PortID).Addr
	forwarded := cloud.Create("floatingips", lab.Fields{"floating_network_id": cloud.Public().ID})
	cloud.Create("floatingips/"+forwarded.ID()+"/port_forwardings", lab.Fields{
		"protocol": "tcp", "external_port": 2222, "internal_port": 22, "internal_port_id": s.far.ID, "internal_ip_address": s.far.V4(),
	})
	s.forwarded = netip.MustParseAddr(fmt.Sprint(forwarded["floating_ip_address"]))
	l.CatchUp(t)
	lab.Eventually(t, "both edges to be fit", func() error {
		for _, host := range []*lab.Node{s.h1, s.h2} {
			if report := reportOf(t, host); len(report.Routes) != 6 || len(report.Problems) > 0 || len(report.Announced[0].Routes) != 2 {
				return fmt.Errorf("%s", asJSON(report))
			}
		}
		return nil
	})
	t.Run("status", s.testStatus)
	t.Run("where", s.testWhere)
	t.Run("trace", s.testTrace)
	t.Run("doctor and metrics", s.testDoctorAndMetrics)
	t.Run("faults", s.testFaults)
}

// neutrinoSays runs a command line, whatever its exit status, and looks for the words in what it prints.
func neutrinoSays(t *testing.T, node *lab.Node, line string, words ...string) string {
	t.Helper()
	printed := node.Run(t, "sh", "-c", "neutrino "+line+" 2>&1 || true")
	t.Logf("%s$ neutrino %s\n%s", node.Name, line, printed)
	wantWords(t, strings.Join(strings.Fields(printed), " "), words...)
	return printed
}

const bothUplinks = "via fe80::1 on up0 or fe80::1 on up1"

func (s *inspectedFabric) testStatus(t *testing.T) {
	neutrinoSays(t, s.h1, "status", "Routed networks public", "IPv4 default via fe80::1 on up0 and fe80::1 on up1", "6 best and 0 backup, in table 242",
		s.vip.String()+"/32, best, for load balancer shop: from h1, h2 (best)", "2001:db8:a::/64, best, for router edge: from h1, h2 (best)")
	neutrinoSays(t, s.Server(), "status --host h2", "5 best and 1 backup, in table 254", s.floating.String()+"/32, backup, for port near: from h1 (best); h2 (backup)")
	if printed := neutrinoSays(t, s.Node("h3"), "status"); strings.Contains(printed, "Route") {
		t.Error("h3 routes no network")
	}
}

func (s *inspectedFabric) testWhere(t *testing.T) {
	neutrinoSays(t, s.h2, "where "+s.floating.String(), "Routes from h1 (best); h2 (backup) Candidates")
	neutrinoSays(t, s.Node("h3"), "where "+s.gateway.String(), "Routes from h1, h2 (best), unless some have failed")
	neutrinoSays(t, s.Server(), "where --all-hosts "+s.far.V6().String(), "port far", "Role scoped prefix", "Prefix 2001:db8:a::/64", "Routes from h1, h2 (best) Candidates")
	// What the commands say of each host is what the router has heard.
	for _, address := range []netip.Addr{s.gateway, s.floating, s.forwarded, s.vip} {
		edges, err := s.Edges(only(address))
		lab.Must(t, err)
		if said := neutrinoJSON[[]inspect.Owner](t, s.h1, "neutrino where "+address.String())[0].Routes; fmt.Sprint(said.Preferred()) != fmt.Sprint(edges) {
			t.Errorf("%s has routes from %s, and the router sends it to %v", address, said, edges)
		}
	}
}

func (s *inspectedFabric) testTrace(t *testing.T) {
	const scoped = "not translated: 2001:db8:a::/64 of router edge is in the address scope of network public"
	for flags, words := range map[string][]string{
		fmt.Sprintf("--host h2 --from outside --to %s:80", s.floating):          {"on h1", "on network public, by up0", "delivered port near"},
		fmt.Sprintf("--host h2 --from outside --to %s:2222", s.forwarded):       {"the fabric picks h2", "tunnel to h3 at 10.99.2.13, " + bothUplinks, "delivered port far"},
		fmt.Sprintf("--host h2 --from outside --to %s:80 --established", s.vip): {"passes the packet to the next edge, h1", "no edge before this one"},
		fmt.Sprintf("--host h1 --from outside --to [%s]:80", s.near.V6()):       {scoped, "delivered port near"},
		"--host h1 --from outside --to 10.0.0.9:80":                             {"DROPPED no_gateway", "not in the address scope"},
		"--host h3 --from far --to 198.51.100.7:80":                             {"which is routed", "as tcp " + s.gateway.String(), bothUplinks},
		"--host h1 --from near --to [2001:db8:2::7]:80":                         {scoped, "leaves for network public", bothUplinks},
		"--host h1 --from near --to 10.99.2.12":                                 {"host_address: 10.99.2.12 is the tunnel address of h2"},
		"--host h1 --from hidden --to 2001:db8:2::7":                            {"untranslated", "in no prefix that the router announces"},
	} {
		printed := neutrinoSays(t, s.Server(), "trace "+strings.NewReplacer("[", `\[`, "]", `\]`).Replace(flags), words...)
		if strings.Contains(printed, "MAC") || strings.Contains(printed, "vSwitch") || strings.Contains(printed, "WARNING") {
			t.Errorf("%s tells of a segment, or warns", flags)
		}
	}
}

func (s *inspectedFabric) testDoctorAndMetrics(t *testing.T) {
	diagnose(t, s.h1, "neutrino doctor", "", "BIRD runs")
	diagnose(t, s.h2, "neutrino doctor", "", "FRR runs")
	diagnose(t, s.h2, "neutrino doctor --routed-networks public --route-table 242", "routing", "route_table = 254")
	lab.Eventually(t, "the metrics", func() error {
		metrics := s.h2.Metrics(t)
		got := fmt.Sprint(metrics.By("neutrino_gateway_routes", "rank"), metrics.By("neutrino_gateway_default_next_hops", "ip_version"), metrics.Sum("neutrino_gateway_owner"))
		if got != "map[backup:1 best:5] map[4:2 6:2] 3" {
			return fmt.Errorf("they are %s", got)
		}
		return nil
	})
}

func (s *inspectedFabric) testFaults(t *testing.T) {
	t.Log("a trace follows rules that match the source, as packets do")
	iproute(t, s.h1, "rule add from", s.floating.String(), "unreachable")
	neutrinoSays(t, s.h1, "trace --from near --to 198.51.100.7:80", "DROPPED no_host_route: h1 has no route to 198.51.100.7")
	s.h1.AwaitDrop(t, "no_host_route", func() { s.near.Blocked(t, lab.UDP(netip.MustParseAddr("198.51.100.7"), memberPort)) })
	iproute(t, s.h1, "rule del from", s.floating.String(), "unreachable")

	t.Log("one uplink of two dies, and keeps its carrier")
	mend, err := s.Lose(t.Context(), s.h2.From("up0"), s.h2.To("up0"))
	lab.Must(t, err)
	awaitIdle := func(want int) {
		lab.Eventually(t, "the status", func() error {
			return exactly(strings.Count(fmt.Sprint(reportOf(t, s.h2).Problems), "uplink up0: it has a carrier, but neither a route"), want)
		})
	}
	awaitIdle(1)
	lab.Must(t, mend())
	awaitIdle(0)

	t.Log("without the agent, and then without the routing daemon")
	s.ExpectDrops(t, "punt_queue_full")
	lab.Must(t, s.Stop("h1/agent"))
	iproute(t, s.h1, "route del", s.vip.String(), "table 242")
	neutrinoSays(t, s.h1, "status", "Routed networks public", "5 best and 0 backup, in table 242", s.floating.String()+"/32, best, for port near",
		"some are gone, such as that to "+s.vip.String())
	neutrinoSays(t, s.h1, "where "+s.vip.String(), "Routes from h2 (best), unless")
	lab.Must(t, s.Stop("h1/bgp"))
	neutrinoSays(t, s.h1, "status", "IPv4 default none", "this host has no default route")
	neutrinoSays(t, s.h1, "doctor --routed-networks public --local-ip 10.99.2.11", "fail routing the host has no default route", "neither BIRD nor FRR")
	lab.Must(t, s.Start(t.Context(), "h1/bgp"))
	lab.Must(t, s.Start(t.Context(), "h1/agent"))
}
