//go:build root && long

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestWebTierWithTheStockClient(t *testing.T) { testWebTierWithTheStockClient(t, "xdp") }

func TestWebTierWithTheStockClientAtTC(t *testing.T) { testWebTierWithTheStockClient(t, "tc") }

func testWebTierWithTheStockClient(t *testing.T, hook string) {
	t.Parallel()
	l := newLab(t, lab.Options{Hook: hook})
	cloud := l.Cloud(t)
	value := func(column, command string) string { return cloud.OpenStack(command + " -f value -c " + column) }
	for _, command := range []string{
		"network create web",
		"subnet create web --network web --subnet-range 10.0.0.0/24",
		"router create web",
		"router set web --external-gateway public",
		"router add subnet web web",
		"security group rule create default --protocol tcp --dst-port 8080",
		"security group rule create default --protocol udp --dst-port 8080",
	} {
		cloud.OpenStack(command)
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
		cloud.OpenStack("loadbalancer listener create web --protocol-port 80 --name " + protocol + " --protocol " + protocol)
		cloud.OpenStack("loadbalancer pool create --name " + protocol + " --listener " + protocol + " --protocol " + protocol + " --lb-algorithm " + algorithm)
		cloud.OpenStack("loadbalancer member create " + protocol + " --address 10.0.0.11 --protocol-port 8080")
		cloud.OpenStack("loadbalancer member create " + protocol + " --address 10.0.0.12 --protocol-port 8080")
	}
	public := netip.MustParseAddr(value("floating_ip_address", "floating ip create public --port "+vipPortID))
	floating := netip.MustParseAddr(value("floating_ip_address", "floating ip create public --port a"))
	l.CatchUp(t)

	checkBalanced(t, l.Node("client"), netip.MustParseAddr("10.0.0.13"), netip.MustParseAddr("10.0.0.100"))
	checkBalanced(t, l.Outside(), lab.RemoteAddr, public)
	reply := l.Outside().MustEcho(t, lab.TCP(floating, memberPort).Via(lab.RemoteAddr, 0), megabyte)
	if reply.Server != "a" || reply.Peer.Addr() != lab.RemoteAddr {
		t.Errorf("the floating IP of a led to %+v", reply)
	}
}

func TestLoadBalancerWithTheStockClient(t *testing.T) {
	t.Parallel()
	s := newBalancedFixture(t)
	run := func(format string, args ...any) string {
		return s.cloud.OpenStack("loadbalancer " + fmt.Sprintf(format, args...))
	}
	serveWeb(t, listenIn(t, s.a.Node, healthPort), func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodHead && r.URL.Path == "/ready" && r.Host == "web.example" {
			w.WriteHeader(http.StatusAccepted)
		}
	})
	vip := netip.MustParseAddr("10.0.0.200")
	run("create --name web --vip-subnet-id %s --vip-address %v --wait", s.front.Subnets[0], vip)
	run("listener create web --name http --protocol HTTP --protocol-port 80 --allowed-cidr 10.0.0.0/24 --connection-limit 100 --wait")
	run("pool create --name servers --listener http --protocol HTTP --lb-algorithm LEAST_CONNECTIONS --session-persistence type=SOURCE_IP --wait")
	member := run("member create servers --name a --address %[1]v --protocol-port 8080 --weight 2 --monitor-address %[1]v --monitor-port %d --wait -f value -c id",
		s.a.V4(), healthPort)
	run("member create servers --name b --address %v --protocol-port 8080 --enable-backup --wait", s.b.V4())
	run("healthmonitor create servers --name check --type HTTP --delay 1 --timeout 1 --max-retries 1 --max-retries-down 3 " +
		"--http-method HEAD --url-path /ready --expected-codes 202 --http-version 1.1 --domain-name web.example --wait")
	s.awaitVerdict(t, member, true)
	s.shares(t, s.client.Node, tcpTo(vip), map[string]int{"a": 4})
	if tree := run("status show web"); !strings.Contains(tree, member) {
		t.Errorf("the status tree lacks the member:\n%s", tree)
	}
	run("healthmonitor delete check --wait")
	run("member set servers a --disable --wait")
	s.shares(t, s.client.Node, tcpTo(vip), map[string]int{"b": 4})
	run("pool set servers --disable --wait")
	s.refused(t, tcpTo(vip))
	lab.Eventually(t, "the statistics", func() error {
		if got := run("stats show web -f value -c total_connections"); got != "8" {
			return fmt.Errorf("there are %s connections, not 8", got)
		}
		return nil
	})
	run("delete web --cascade --wait")
	lab.Must(t, exactly(len(s.cloud.List("lbaas/pools")), 0))
}
