//go:build root

package e2e

import (
	"maps"
	"net/http"
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

func TestWebTierWithTheStockClient(t *testing.T) {
	t.Parallel()
	onBothHooks(t, lab.Options{}, func(t *testing.T, l *lab.Lab) {
		value := func(column, command string) string { return openstack(t, l, command+" -f value -c "+column) }
		for _, command := range []string{
			"network create web",
			"subnet create web --network web --subnet-range 10.0.0.0/24",
			"router create web",
			"router set web --external-gateway public",
			"router add subnet web web",
			"security group rule create default --protocol tcp --dst-port 8080",
			"security group rule create default --protocol udp --dst-port 8080",
		} {
			openstack(t, l, command)
		}
		for _, w := range []struct{ name, host, address string }{
			{"a", "h1", "10.0.0.11"}, {"b", "h2", "10.0.0.12"}, {"client", "h3", "10.0.0.13"},
		} {
			node, err := l.Plug(t.Context(), value("id", "port create "+w.name+" --network web --fixed-ip ip-address="+w.address), w.host, w.name)
			lab.Must(t, err)
			node.Serve(t, memberPort)
		}
		vipPortID := value("vip_port_id", "loadbalancer create --name web --vip-subnet-id web --vip-address 10.0.0.100")
		for protocol, algorithm := range map[string]string{"TCP": "SOURCE_IP_PORT", "UDP": "ROUND_ROBIN"} {
			openstack(t, l, "loadbalancer listener create web --protocol-port 80 --name "+protocol+" --protocol "+protocol)
			openstack(t, l, "loadbalancer pool create --name "+protocol+" --listener "+protocol+" --protocol "+protocol+" --lb-algorithm "+algorithm)
			openstack(t, l, "loadbalancer member create "+protocol+" --address 10.0.0.11 --protocol-port 8080")
			openstack(t, l, "loadbalancer member create "+protocol+" --address 10.0.0.12 --protocol-port 8080")
		}
		public := netip.MustParseAddr(value("floating_ip_address", "floating ip create public --port "+vipPortID))
		floating := netip.MustParseAddr(value("floating_ip_address", "floating ip create public --port a"))
		l.Resync(t)

		checkBalanced(t, l.Node("client"), netip.MustParseAddr("10.0.0.13"), netip.MustParseAddr("10.0.0.100"))
		checkBalanced(t, l.Outside(), lab.RemoteAddr, public)
		reply := l.Outside().MustEcho(t, lab.TCP(floating, memberPort).Via(lab.RemoteAddr, 0), megabyte)
		if reply.Server != "a" || reply.Peer.Addr() != lab.RemoteAddr {
			t.Errorf("the floating IP of a led to %+v", reply)
		}
	})
}

func TestCoreWebTier(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	w := newWebTier(t, l, "SOURCE_IP_PORT")
	checkBalanced(t, w.client.Node, w.client.V4(), w.balancer.VIP)
	checkBalanced(t, l.Outside(), lab.RemoteAddr, w.public)
	// It shares the lab, which takes an emulated machine half a minute to start.
	checkALateMemberJoins(t, l)
}

func TestDualStackRoutingAndBalancing(t *testing.T) {
	t.Parallel()
	onBothHooks(t, lab.Options{}, func(t *testing.T, l *lab.Lab) {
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
		l.Resync(t)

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
	})
}

func TestMembersComeAndGo(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	w := newWebTier(t, l, "ROUND_ROBIN")
	c := w.cloud.Workload("c", "h3", w.network, lab.Groups(w.group))
	c.Serve(t, memberPort)
	h1 := l.Node("h1")

	// No full sync is asked for: casts alone must bring each change to every host.
	expect := func(members int, want map[string]int) {
		t.Helper()
		for _, host := range l.Hosts() {
			lab.Eventually(t, "the members map of "+host.Name, func() error { return exactly(len(dumpMap(t, host, "members")), members) })
			// The agent's loop answers this once it has written the rest of the same change.
			_, err := host.Agent(t.Context(), http.MethodGet, "/healthz")
			lab.Must(t, err)
		}
		for client, front := range map[*lab.Node]netip.Addr{w.client.Node: w.balancer.VIP, l.Outside(): w.public} {
			if got := client.Spread(t, lab.TCP(front, vipPort), 12); !maps.Equal(got, want) {
				t.Errorf("%s reached %v, want %v", client.Name, got, want)
			}
		}
	}
	before := len(dumpMap(t, h1, "members"))
	expect(before, map[string]int{"a": 6, "b": 6})
	added := w.tcp.Add(c, memberPort, lab.Fields{"weight": 2})
	expect(before+1, map[string]int{"a": 3, "b": 3, "c": 6})
	l.ExpectDrops(t, "no_member", "no_flow") // The member's last connections may still be closing.
	w.balancer.Delete(w.tcp.MemberPath(added))
	expect(before, map[string]int{"a": 6, "b": 6})
}
