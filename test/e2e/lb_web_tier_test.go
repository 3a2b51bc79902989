//go:build root

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

func TestCoreWebTier(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	w := newWebTier(t, l, "SOURCE_IP_PORT")
	checkBalanced(t, w.client.Node, w.client.V4(), w.balancer.VIP)
	checkBalanced(t, l.Outside(), lab.RemoteAddr, w.public)
	// It shares the lab, which takes an emulated machine half a minute to start.
	checkALateMemberJoins(t, l)
}

func TestDualStackRoutingAndBalancing(t *testing.T) { testDualStack(t, "xdp") }

func testDualStack(t *testing.T, hook string) {
	t.Parallel()
	l := newLab(t, lab.Options{Hook: hook})
	cloud := l.Cloud(t)
	front, back := cloud.Network("front", "10.0.0.0/24", "fd00:a::/64"), cloud.Network("back", "10.0.1.0/24", "fd00:b::/64")
	cloud.Router("r", front, back)
	open := lab.Groups(cloud.OpenGroup())
	a, b := cloud.Workload("a", "h1", back, open), cloud.Workload("b", "h2", back, open)
	client := cloud.Workload("client", "h3", front)
	a.Serve(t, memberPort)
	b.Serve(t, memberPort)
	balancer := cloud.LoadBalancer("six", front.Subnets[1])
	for _, protocol := range []string{"TCP", "UDP"} {
		pool := balancer.Listen(protocol, vipPort, "ROUND_ROBIN")
		pool.Add(a, memberPort)
		pool.Add(b, memberPort)
	}
	l.CatchUp(t)

	for _, to := range []netip.Addr{a.V4(), a.V6()} {
		b.MustEcho(t, lab.TCP(to, memberPort), megabyte)
		client.MustEcho(t, lab.TCP(to, memberPort), megabyte)
		client.MustEcho(t, lab.UDP(to, memberPort), 1000)
	}
	checkBalanced(t, client.Node, client.V6(), balancer.VIP)

	// The client's group lets replies in, and nothing else.
	client.Serve(t, memberPort)
	for _, to := range []netip.Addr{client.V4(), client.V6()} {
		client.Host.AwaitDrop(t, "ingress_denied", func() { a.Blocked(t, lab.TCP(to, memberPort)) })
	}
}

func TestMembersComeAndGo(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{})
	w := newWebTier(t, l, "ROUND_ROBIN")
	c := w.cloud.Workload("c", "h3", w.network, lab.Groups(w.group))
	c.Serve(t, memberPort)
	h1 := l.Node("h1")

	// Casts alone must bring each change to every host.
	expect := func(members int, want map[string]int) {
		t.Helper()
		for _, host := range l.Hosts() {
			lab.Eventually(t, "the members map of "+host.Name, func() error { return exactly(len(dumpMap(t, host, "members")), members) })
			// The agent's loop answers this once it has written the rest of the same change.
			_, err := host.Agent(t.Context(), http.MethodGet, "/healthz")
			lab.Must(t, err)
		}
		for client, frontend := range map[*lab.Node]netip.Addr{w.client.Node: w.balancer.VIP, l.Outside(): w.public} {
			if got := client.Spread(t, lab.TCP(frontend, vipPort), 12); !maps.Equal(got, want) {
				t.Errorf("%s reached %v, want %v", client.Name, got, want)
			}
		}
	}
	before := len(dumpMap(t, h1, "members"))
	expect(before, map[string]int{"a": 6, "b": 6})
	added := w.cloud.OpenStack(fmt.Sprintf("loadbalancer member create %s --address %s --protocol-port %d --weight 2 -f value -c id", w.tcp.ID, c.V4(), memberPort))
	expect(before+1, map[string]int{"a": 3, "b": 3, "c": 6})
	l.ExpectDrops(t, "no_member", "no_flow") // The member's last connections may still be closing.
	w.balancer.Delete(w.tcp.MemberPath(added))
	expect(before, map[string]int{"a": 6, "b": 6})
}
