//go:build root && long

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

func TestRelayedConnectionsOutlastPlannedMoves(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 4, AgentFlags: []string{"--hold-down", "1s"}})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" too_big "+strayDrops)...)
	cloud := l.Cloud(t)
	network := cloud.Network("site", "10.0.0.0/24")
	cloud.Router("site", network)
	client := cloud.Workload("client", "h4", network, lab.Groups(cloud.OpenGroup()))
	l.Outside().Serve(t, memberPort)
	balancer := cloud.LoadBalancer("site", network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		addOutsideMember(cloud, balancer, balancer.Listen(protocol, vipPort, "ROUND_ROBIN"))
	}
	public := cloud.FloatingIP(balancer.PortID).Addr

	peers := map[*lab.Conn]netip.AddrPort{}
	// relayedBy waits until new connections cross the host, and then holds some open.
	relayedBy := func(host string) {
		t.Helper()
		var probe netip.Addr
		lab.Eventually(t, host+" to relay", func() error {
			for _, port := range l.Admin(t).List("ports?network_id=" + cloud.Public().ID + "&name=probe&binding:host_id=" + host) {
				probe = netip.MustParseAddr(port["fixed_ips"].([]any)[0].(map[string]any)["ip_address"].(string))
			}
			for from, to := range map[*lab.Node]netip.Addr{client.Node: balancer.VIP, l.Outside(): public} {
				call := tcpTo(to)
				call.Timeout = lab.Scaled(time.Second)
				if reply, err := from.Echo(call, 100); err != nil || reply.Peer.Addr() != probe {
					return fmt.Errorf("the member sees %v, not %v: %w", reply.Peer, probe, err)
				}
			}
			return nil
		})
		for from, to := range map[*lab.Node]netip.Addr{client.Node: balancer.VIP, l.Outside(): public} {
			for _, call := range []lab.Call{tcpTo(to), lab.UDP(to, vipPort)} {
				conn := holdOpen(t, from, call)
				reply, err := conn.Echo(100)
				lab.Must(t, err)
				peers[conn] = reply.Peer
			}
		}
	}
	survive := func(what string) {
		t.Helper()
		for conn, peer := range peers {
			size := map[string]int{"tcp": 200_000, "udp": 1000}[conn.LocalAddr().Network()]
			if reply, err := conn.Echo(size); err != nil || reply.Peer != peer {
				t.Fatalf("after %s, the member sees %s %v as %v, not %v: %v", what, conn.LocalAddr().Network(), conn.LocalAddr(), reply.Peer, peer, err)
			}
		}
	}

	relayedBy("h1")
	lab.Must(t, l.Cut("h1"))
	clear(peers)
	relayedBy("h2")
	lab.Must(t, l.Mend("h1"))
	relayedBy("h1")
	survive("the fail-back")

	lab.Must(t, l.Admin(t).Request(t.Context(), "PUT", balancer.Path()+"/failover", lab.Fields{}, nil))
	relayedBy("h2")
	survive("a failover by the API")

	lab.Eventually(t, "the drain to wait only for connections", func() error {
		_, err := l.Server().Command(t.Context(), lab.Binary(t), "drain", "h2", "--timeout", "1s").Output()
		if err == nil {
			t.Fatal("a host that relays connections counts as drained")
		} else if strings.Contains(err.Error(), "relays connections of load balancers ["+balancer.ID) {
			return nil
		}
		return err
	})
	relayedBy("h3")
	survive("the drain")
	lab.Must(t, errors.Join(l.Stop("h2/agent"), l.Start(t.Context(), "h2/agent")))
	l.CatchUp(t)
	survive("a restart of the drained host's agent")

	for conn := range peers {
		if conn.LocalAddr().Network() == "tcp" {
			hangUp(t, conn.Conn)
		}
	}
	for _, listener := range cloud.List("lbaas/listeners?protocol=UDP") {
		balancer.Update("lbaas/listeners/"+listener.ID(), lab.Fields{"admin_state_up": false})
	}
	l.Server().Run(t, lab.Binary(t), "drain", "h2")
}
