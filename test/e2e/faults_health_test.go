//go:build root && long

package e2e

import (
	"errors"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// The load balancers' hosts are h1, h2 and h3. The members are on h2 and h3, and the client on h4.
func TestHealthChecksFailOver(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 4, NoExternal: []string{"h4"}, AgentFlags: []string{"--hold-down", "1s"}})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" "+strayDrops)...)
	cloud, h1, h2, h3 := l.Cloud(t), l.Node("h1"), l.Node("h2"), l.Node("h3")
	network, open := cloud.Network("site", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	cloud.Router("site", network)
	a, b, client := cloud.Workload("a", "h2", network, open), cloud.Workload("b", "h3", network, open), cloud.Workload("client", "h4", network, open)
	a.Serve(t, memberPort)
	l.Outside().Serve(t, memberPort)
	stopB := b.Serve(t, memberPort)
	balancer := cloud.LoadBalancer("site", network.Subnets[0])
	pool, members := roundRobin(balancer, "TCP", a, b)
	pool.Monitor("TCP")
	relayed := balancer.Listen("UDP", vipPort, "ROUND_ROBIN")
	balancer.Create(relayed.Path()+"/members", outsideMember(network.Subnets[0]))
	public := cloud.FloatingIP(balancer.PortID).Addr

	awaitChecks := func(t *testing.T, host *lab.Node, count int) {
		t.Helper()
		lab.Eventually(t, host.Name+"'s checks", func() error { return exactly(len(host.Metrics(t).By("neutrino_lb_member_healthy", "member")), count) })
	}
	serves := func(t *testing.T, servers ...string) {
		t.Helper()
		awaitServers(t, client.Node, tcpTo(balancer.VIP), servers...)
		awaitServers(t, l.Outside(), tcpTo(public), servers...)
		awaitServers(t, client.Node, lab.UDP(balancer.VIP, vipPort), "outside")
	}
	settle := func(t *testing.T) {
		t.Helper()
		awaitChecks(t, h1, 2)
		awaitChecks(t, h2, 0)
		awaitNoProblem(t, l)
		for _, member := range members {
			cloud.In(t).Await(member, "operating_status", "ONLINE")
		}
		serves(t, "a", "b")
	}
	// awaitFailing returns once the host has failed so many members for itself.
	awaitFailing := func(t *testing.T, host *lab.Node, count int) {
		t.Helper()
		lab.Eventually(t, host.Name+" to fail members", func() error {
			healthy := host.Metrics(t)
			return exactly(len(healthy.By("neutrino_lb_member_healthy", "member"))-int(healthy.Sum("neutrino_lb_member_healthy")), count)
		})
	}
	settle(t)
	lab.Eventually(t, "the standby's probe port", func() error { return exactly(agentStatus(t, h2).AdmittedPorts, 2) })

	notServer := func(way, other string) string { return way + " " + other + ` != "server.eth0"` }
	for name, matches := range map[string][]string{
		"the checking host loses every other host": {notServer(h1.From(h1.UnderlayLink()), "oifname"), notServer(h1.To(h1.UnderlayLink()), "iifname")},
		"the checking host loses its tunnels":      h1.Tunnels(),
	} {
		t.Run(name, func(t *testing.T) {
			mend := lose(t, l, matches...)
			awaitChecks(t, h2, 2)
			awaitProblem(t, h1, "peer", "host h3")
			serves(t, "a", "b")
			for _, member := range members {
				if status := cloud.In(t).Get(member)["operating_status"]; status != "ONLINE" {
					t.Errorf("a healthy member is %v", status)
				}
			}
			mend()
			settle(t)
		})
	}

	for _, other := range []*lab.Node{h2, h3} {
		t.Run("only the way from the checking host to "+other.Name+" is lost", func(t *testing.T) {
			link := h1.UnderlayLink()
			mend := lose(t, l, h1.From(link)+" "+other.To(link), other.From(link)+" "+h1.To(link))
			awaitFailing(t, h1, 1)
			awaitProblem(t, h1, "peer", "host "+other.Name)
			awaitServers(t, client.Node, tcpTo(balancer.VIP), "a", "b")
			mend()
			settle(t)
		})
	}

	t.Run("with no server, the checking host dies and a member fails", func(t *testing.T) {
		lab.Must(t, errors.Join(l.Stop("server"), l.Cut("h1")))
		awaitChecks(t, h2, 2)
		stopB()
		serves(t, "a")
		lab.Must(t, l.Mend("h1"))
		awaitChecks(t, h2, 0)
		awaitFailing(t, h1, 1)
		serves(t, "a")
		b.Serve(t, memberPort)
		serves(t, "a", "b")

		lab.Must(t, l.Stop("h1/agent"))
		awaitChecks(t, h2, 2)
		lab.Must(t, errors.Join(l.Start(t.Context(), "server"), l.Start(t.Context(), "h1/agent")))
		settle(t)
	})
}

func TestAFleetOfTwo(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" "+strayDrops)...)
	cloud, h1, h2 := l.Cloud(t), l.Node("h1"), l.Node("h2")
	network, open := cloud.NetworkWith(lab.Fields{"name": "small"}), lab.Groups(cloud.OpenGroup())
	subnet := cloud.Subnet(network, "10.0.0.0/24", lab.Fields{"allocation_pools": []lab.Fields{{"start": "10.0.0.2", "end": "10.0.0.5"}}})
	clients := []*lab.Workload{cloud.Workload("a", "h1", network, open), cloud.Workload("b", "h2", network, open)}
	balancer := cloud.LoadBalancer("site", subnet)
	l.Outside().Serve(t, memberPort)
	cloud.Router("site", network)
	addOutsideMember(cloud, balancer, balancer.Listen("UDP", vipPort, "ROUND_ROBIN"))
	awaitRelays(t, l)

	t.Run("each host relays for itself while the tunnel between them is broken", func(t *testing.T) {
		wantWords(t, h2.Run(t, "neutrino", "where", lab.RemoteAddr.String()), "Relayed by  h1")
		mend := lose(t, l, h1.Tunnels()...)
		for _, client := range clients {
			awaitServers(t, client.Node, lab.UDP(balancer.VIP, vipPort), "outside")
		}
		awaitProblem(t, h1, "peer", "host h2")
		wantWords(t, h1.Run(t, "neutrino", "where", "b"), "h1 cannot reach h2")
		mend()
		awaitNoProblem(t, l)
	})

	t.Run("a host that gets no probe port says so", func(t *testing.T) {
		pool, _ := roundRobin(balancer, "TCP", clients...)
		monitor := pool.Monitor("TCP")
		lab.Eventually(t, "one of the hosts to name the subnet", func() error {
			if text, _ := l.Server().Command(t.Context(), "neutrino", "status").Output(); !strings.Contains(text, "subnet "+subnet+": this host has no probe port there") {
				return errors.New(text)
			}
			return nil
		})
		balancer.Delete("lbaas/healthmonitors/" + monitor)
		awaitNoProblem(t, l)
	})
}
