//go:build root

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"neutrino/test/lab"
)

func TestListsStatelessGroupsAndQoS(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 2})
	s.lab.Outside().Serve(t, echoPort)
	s.run("one address of 10,000 is one write", addressGroupChanges)
	s.run("a stateless port's replies need a rule", statelessReplies)
	s.run("a port is limited and marked", limitedPort)
	s.run("public addresses are limited", limitedAddresses)
}

func tracedFrom(t *testing.T, from *lab.Workload, to netip.Addr) string {
	t.Helper()
	return from.Host.Run(t, "neutrino", "trace", "--from", from.ID, "--to", netip.AddrPortFrom(to, echoPort).String())
}

func addressGroupChanges(t *testing.T, c *l2Case) {
	var addresses []string
	for i := range 10_000 {
		addresses = append(addresses, fmt.Sprintf("172.16.%d.%d/32", i/256, i%256))
	}
	list := c.Create("address-groups", lab.Fields{"name": "friends", "addresses": addresses}).ID()
	group := c.Group("listed", lab.Fields{"direction": "ingress", "protocol": "tcp", "remote_address_group_id": list})
	network := c.Network("net", "10.0.0.0/24")
	a, b := c.server("a", "h1", network), c.server("b", "h1", network, lab.Groups(group))
	c.settle()
	change := func(action string) {
		t.Helper()
		before := b.Host.MapChanges(t)
		c.Put("address-groups/"+list+"/"+action, lab.Fields{"addresses": []string{a.V4().String() + "/32"}})
		c.lab.CatchUp(t)
		lab.Must(t, exactly(int(b.Host.MapChanges(t)-before), 1))
	}
	change("add_addresses")
	a.Reach(t, lab.TCP(b.V4(), echoPort))
	wantWords(t, tracedFrom(t, a, b.V4()), "from address group friends", "delivered")
	change("remove_addresses")
	c.lab.ExpectDrops(t, "ingress_denied")
	wantWords(t, tracedFrom(t, a, b.V4()), "ingress_denied")
}

func statelessReplies(t *testing.T, c *l2Case) {
	group, network := c.Create("security-groups", lab.Fields{"name": "plain", "stateful": false}).ID(), c.Network("net", "10.0.0.0/24")
	a, b := c.server("a", "h1", network, lab.Groups(group)), c.server("b", "h1", network, lab.Groups(c.OpenGroup()))
	c.settle()
	c.denied(a, a, lab.UDP(b.V4(), echoPort))
	wantWords(t, tracedFrom(t, b, a.V4()), "a reply needs a rule too")
	c.Rule(group, lab.Allow("tcp", 0, "10.0.0.0/24"))
	c.settle()
	a.MustEcho(t, lab.TCP(b.V4(), echoPort), megabyte)
	wantWords(t, tracedFrom(t, a, b.V4()), "are stateless", "it needs no flow", "delivered")
}

// overrun sends far more than a second's worth of 100 kbit/s, and waits for the host to count that against the object.
func overrun(t *testing.T, from *lab.Node, to netip.Addr, host *lab.Node, id, direction string) {
	t.Helper()
	conn, err := from.Dial(t.Context(), "udp", netip.AddrPortFrom(to, echoPort).String())
	lab.Must(t, err)
	defer conn.Close()
	lab.Eventually(t, "the limit to bite", func() error {
		for range 50 {
			if _, err := conn.Write(make([]byte, 1000)); err != nil {
				return err
			}
		}
		return atLeast(int(host.Metrics(t).Where("id", id).By("neutrino_qos_dropped_packets_total", "direction")[direction]), 1)
	})
}

func limitedPort(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "bandwidth_limit")
	network, open := c.Network("net", "10.0.0.0/24"), lab.Groups(c.OpenGroup())
	a := c.server("a", "h1", network, open, c.QoSPolicy("slow", lab.BandwidthLimit("egress", 100), lab.PacketRateLimit("egress", 5), lab.DSCPMarking(26)))
	b := c.server("b", "h2", network, open)
	c.settle()
	capture := b.Capture(t, "eth0")
	a.Reach(t, lab.TCP(b.V4(), echoPort))
	capture.Await("a marked packet", func(frame lab.Frame) bool {
		header := lab.Layer[*layers.IPv4](frame)
		return header != nil && header.TOS>>2 == 26
	})
	wantWords(t, tracedFrom(t, a, b.V4()), "with QoS policy slow, may send 100 kbit/s", "5000 packets/s", "gives it DSCP 26")
	overrun(t, a.Node, b.V4(), a.Host, a.ID, "egress")

	// libvirt writes <inbound> so.
	b.Host.Run(t, "ovs-vsctl", "set", "Port", interfaceOf(t, b), "qos=@qos", "--", "--id=@qos", "create", "QoS", "type=linux-htb", "queues:0=@queue",
		"--", "--id=@queue", "create", "Queue", "other_config:min-rate=100000", "external_ids:vm-id=guest")
	overrun(t, c.server("c", "h2", network, open).Node, b.V4(), b.Host, b.ID, "ingress")
}

func limitedAddresses(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "bandwidth_limit")
	network, open := c.Network("net", "10.0.0.0/24"), lab.Groups(c.OpenGroup())
	router := c.Router("edge", network)
	gateway := func(policy lab.Fields) {
		c.Update("routers/"+router.ID, lab.Fields{"external_gateway_info": lab.Fields{"network_id": c.Public().ID, "qos_policy_id": policy["qos_policy_id"]}})
		c.settle()
	}
	ports := []*lab.Workload{c.server("a", "h1", network, open), c.server("b", "h2", network, open)}
	balancer := c.LoadBalancer("web", network.Subnets[0])
	for _, protocol := range []string{"TCP", "UDP"} {
		pool := balancer.Listen(protocol, echoPort, "ROUND_ROBIN")
		for _, member := range ports {
			pool.Add(member, echoPort)
		}
	}
	loose := c.QoSPolicy("loose", lab.BandwidthLimit("egress", 10_000_000), lab.BandwidthLimit("ingress", 10_000_000))
	front := c.FloatingIP(balancer.PortID, loose)
	gateway(loose)

	var keeper, other *lab.Workload
	for i, w := range ports {
		c.lab.Outside().MustEcho(t, lab.TCP(front.Addr, echoPort), megabyte)
		w.MustEcho(t, lab.TCP(front.Addr, echoPort), megabyte)
		w.MustEcho(t, lab.TCP(lab.RemoteAddr, echoPort), megabyte)
		if strings.Contains(tracedFrom(t, w, lab.RemoteAddr), "has its limits kept by "+ports[1-i].Host.Name) {
			keeper, other = ports[1-i], w
		}
	}
	if keeper == nil {
		t.Fatal("no trace shows a detour")
	}
	wantWords(t, tracedFrom(t, keeper, lab.RemoteAddr), "the gateway of router edge, with QoS policy loose, may send 10000000 kbit/s")

	slow := c.QoSPolicy("slow", lab.BandwidthLimit("egress", 100), lab.BandwidthLimit("ingress", 100))
	c.Update("floatingips/"+front.ID, slow)
	gateway(slow)
	overrun(t, other.Node, lab.RemoteAddr, keeper.Host, router.ID, "egress")
	overrun(t, c.lab.Outside(), front.Addr, keeper.Host, front.ID, "ingress")
}
