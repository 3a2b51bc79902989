//go:build root

package e2e

import (
	"net/netip"
	"testing"

	"neutrino/test/lab"
)

// The server's host has never heard of these addresses, so each first datagram waits for the agent.
func routedPairs(t *testing.T, c *l2Case) {
	front, back, club := c.Network("front", "10.0.0.0/24"), c.Network("back", "10.0.1.0/24"), c.Group("club")
	c.Router("router", front, back)
	for _, rule := range c.List("security-group-rules?security_group_id=" + club) {
		c.Delete("security-group-rules/" + rule.ID())
	}
	for _, direction := range []string{"ingress", "egress"} {
		c.Rule(club, lab.Fields{"direction": direction, "remote_group_id": club})
	}
	spare := lab.Fields{"allowed_address_pairs": []lab.Fields{{"ip_address": "10.0.0.128/25"}}}
	server, member := c.server("server", "h1", back, lab.Groups(club)), c.server("member", "h2", front, lab.Groups(club, c.OpenGroup()), spare)
	stranger := c.server("stranger", "h3", front, lab.Groups(c.OpenGroup()), spare)
	caller, called, foreign := netip.MustParseAddr("10.0.0.200"), netip.MustParseAddr("10.0.0.201"), netip.MustParseAddr("10.0.0.202")
	for address, holder := range map[netip.Addr]*lab.Workload{caller: member, called: member, foreign: stranger} {
		iproute(t, holder.Node, "address add "+address.String()+"/24 dev eth0")
	}
	c.settle()

	call := lab.UDP(server.V4(), echoPort)
	member.MustEcho(t, call.Via(caller, 0), 100)
	server.MustEcho(t, lab.TCP(called, echoPort), 100)
	c.denied(stranger, server, call.Via(foreign, 0))
	server.Host.AwaitDrop(t, "egress_denied", func() { server.Blocked(t, lab.UDP(foreign, echoPort)) })
}

func vipGroups(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "vip_denied")
	network, friends := c.Network("net", "10.0.0.0/24"), c.Group("friends")
	friend, stranger := c.server("friend", "h1", network, lab.Groups(friends)), c.server("stranger", "h3", network)
	balancer := c.LoadBalancer("web", network.Subnets[0])
	balancer.Listen("TCP", vipPort, "ROUND_ROBIN").Add(c.server("member", "h2", network, lab.Groups(c.OpenGroup())), echoPort)
	c.settle()
	call := tcpTo(balancer.VIP)
	stranger.Reach(t, call)

	group := c.Group("clients")
	c.Update("ports/"+balancer.PortID, lab.Groups(group))
	c.lab.CatchUp(t)
	friend.Blocked(t, call)
	c.Rule(group, lab.Fields{"direction": "ingress", "protocol": "tcp", "port_range_min": vipPort, "port_range_max": vipPort, "remote_group_id": friends})
	friend.Reach(t, call)
	stranger.Host.AwaitDrop(t, "vip_denied", func() { stranger.Blocked(t, call) })

	c.Update("ports/"+balancer.PortID, lab.Groups())
	stranger.Reach(t, call)
}
