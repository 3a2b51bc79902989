//go:build root

package e2e

import (
	"maps"
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

// strayDrops come of a connection's last packets, which may outlive its load balancer at either
// end, and of a probe port's first, which may precede its entries.
const strayDrops = "no_flow no_listener not_on_this_host no_member no_neighbor ingress_denied unknown_port unknown_vlan unknown_vni"

func tcpTo(frontend netip.Addr) lab.Call { return lab.TCP(frontend, vipPort) }

// roundRobin adds a listener on vipPort with these members, and returns their paths too.
func roundRobin(balancer *lab.LoadBalancer, protocol string, members ...*lab.Workload) (pool *lab.Pool, paths []string) {
	pool = balancer.Listen(protocol, vipPort, "ROUND_ROBIN")
	for _, member := range members {
		paths = append(paths, pool.MemberPath(pool.Add(member, memberPort)))
	}
	return pool, paths
}

// outsideMember is the machine beyond the public network's gateway, as a member on a subnet.
func outsideMember(subnetID string) lab.Fields {
	return lab.Fields{"address": lab.RemoteAddr, "protocol_port": memberPort, "subnet_id": subnetID}
}

// addOutsideMember adds that machine by way of the public network, which only the admin may do, and returns its id.
func addOutsideMember(cloud *lab.Cloud, balancer *lab.LoadBalancer, pool *lab.Pool) string {
	id := cloud.AsAdmin().Create(pool.Path()+"/members", outsideMember(cloud.Public().Subnets[0])).ID()
	balancer.AwaitActive()
	return id
}

// awaitRelays waits for the leader's and the standby's probe ports on the public network. Until then, either host may be the one that relays.
func awaitRelays(t *testing.T, l *lab.Lab) {
	t.Helper()
	admin := l.Admin(t)
	lab.Eventually(t, "both probe ports", func() error {
		return atLeast(len(admin.List("ports?name=probe&status=ACTIVE&network_id="+admin.Public().ID)), 2)
	})
	l.CatchUp(t)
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

// checkBalanced shows that a client reaches both members through a frontend address, as itself.
func checkBalanced(t *testing.T, client *lab.Node, from, frontend netip.Addr) {
	t.Helper()
	for _, call := range []lab.Call{lab.TCP(frontend, vipPort), lab.UDP(frontend, vipPort)} {
		call = call.Via(from, 0)
		if seen := client.MustEcho(t, call, 1000).Peer.Addr(); seen != from {
			t.Errorf("%v: the member saw %v, not the client's address", call, seen)
		}
		if spread := client.Spread(t, call, 40); spread["a"] == 0 || spread["b"] == 0 {
			t.Errorf("%v: the calls went to %v, not to both members", call, spread)
		}
	}
	client.MustEcho(t, lab.TCP(frontend, vipPort).Via(from, 0), megabyte)
}

// webTier is two members on h1 and h2 behind a VIP with a floating IP, and a client on the last host.
type webTier struct {
	cloud        *lab.Cloud
	network      *lab.Network
	router       *lab.Router
	group        string
	a, b, client *lab.Workload
	balancer     *lab.LoadBalancer
	tcp, udp     *lab.Pool
	public       netip.Addr
}

func newWebTier(t *testing.T, l *lab.Lab, algorithm string) *webTier {
	t.Helper()
	w := &webTier{cloud: l.Cloud(t)}
	w.network = w.cloud.Network("web", "10.0.0.0/24")
	w.router = w.cloud.Router("web", w.network)
	w.group = w.cloud.OpenGroup()
	w.a = w.cloud.Workload("a", "h1", w.network, lab.Groups(w.group))
	w.b = w.cloud.Workload("b", "h2", w.network, lab.Groups(w.group))
	w.client = w.cloud.Workload("client", l.Hosts()[len(l.Hosts())-1].Name, w.network)
	w.balancer = w.cloud.LoadBalancer("web", w.network.Subnets[0])
	w.tcp, w.udp = w.balancer.Listen("TCP", vipPort, algorithm), w.balancer.Listen("UDP", vipPort, algorithm)
	for _, member := range []*lab.Workload{w.a, w.b} {
		member.Serve(t, memberPort)
		w.tcp.Add(member, memberPort)
		w.udp.Add(member, memberPort)
	}
	w.public = w.cloud.FloatingIP(w.balancer.PortID).Addr
	l.CatchUp(t)
	return w
}
