//go:build root

package e2e

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/test/lab"
)

func TestSecurityGroups(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{})
	s.run("the default group admits its members", defaultGroup)
	s.run("each field of a rule counts", ruleFields)
	s.run("errors and fragments follow their flow", errorsAndFragments)
	s.run("a remote group follows its members", remoteGroup)
	s.run("a routed pair counts at its own port", routedPairs)
	s.run("a VIP's groups filter its clients", vipGroups)
	s.run("an open flow obeys a change", openFlowsObey)
	s.run("a disabled port or network is cut off", adminStateDown)
	s.run("an address pair follows its announcement", movingAddress)
	s.run("forgeries are dropped", forgeries)
	s.run("a port without port security", portSecurityOff)
}

func defaultGroup(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24", "fd00::/64")
	a, b := c.server("a", "h1", network), c.server("b", "h2", network)
	stranger := c.server("stranger", "h2", network, lab.Groups(c.OpenGroup()))
	c.settle()
	for _, family := range []func(lab.Addresses) netip.Addr{lab.Addresses.V4, lab.Addresses.V6} {
		a.MustEcho(t, lab.TCP(family(b.Addresses), echoPort), 1000)
		b.MustEcho(t, lab.UDP(family(stranger.Addresses), echoPort), 1000)
		c.denied(stranger, b, lab.UDP(family(b.Addresses), echoPort))
	}
}

func ruleFields(t *testing.T, c *l2Case) {
	const vrrp, experimental, unlisted = 112, 253, 254
	network := c.Network("net", "10.0.0.0/24", "fd00::/64")
	ingress := func(fields lab.Fields) lab.Fields {
		fields["direction"] = "ingress"
		return fields
	}
	server := c.server("server", "h2", network, lab.Groups(
		c.Group("ports", ingress(lab.Fields{"protocol": "udp", "port_range_min": 100, "port_range_max": 199}),
			lab.Allow("6", echoPort, "10.0.0.8/30"), lab.Allow("udp", echoPort, "fd00::/64")),
		c.Group("protocols", ingress(lab.Fields{"protocol": "icmp", "port_range_min": layers.ICMPv4TypeEchoRequest}),
			ingress(lab.Fields{"protocol": "vrrp"}), ingress(lab.Fields{"protocol": experimental}))))
	egress := c.Group("egress")
	for _, rule := range c.List("security-group-rules?ethertype=IPv4&security_group_id=" + egress) {
		c.Delete("security-group-rules/" + rule.ID())
	}
	c.Rule(egress, lab.Fields{"direction": "egress", "protocol": "tcp", "remote_ip_prefix": "10.0.0.0/24"})
	inside, outside := c.server("inside", "h1", network, lab.At("10.0.0.11", "fd00::11"), lab.Groups(egress)),
		c.server("outside", "h1", network, lab.At("10.0.0.12"))
	c.settle()

	inside.MustEcho(t, lab.TCP(server.V4(), echoPort), 100)
	inside.MustEcho(t, lab.UDP(server.V6(), echoPort), 100)
	c.denied(outside, server, lab.TCP(server.V4(), echoPort))
	c.denied(inside, server, lab.TCP(server.V6(), echoPort))
	inside.Host.AwaitDrop(t, "egress_denied", func() { inside.Blocked(t, lab.UDP(server.V4(), 100)) })

	from, to := endpointOf(outside.Port), endpointOf(server.Port)
	udp := func(port uint16, text string) []byte {
		return textFrame(t, 0, from, endpoint{to.mac, to.ip, port}, text)
	}
	icmp := func(kind uint8, text string) []byte {
		return ipFrame(t, 0, from, to, layers.IPProtocolICMPv4, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, 0)}, gopacket.Payload(text))
	}
	raw := func(protocol layers.IPProtocol, text string) []byte {
		return ipFrame(t, 0, from, to, protocol, gopacket.Payload(text))
	}
	sent, seen := outside.Capture(t, "eth0"), server.Capture(t, "eth0")
	for _, frame := range [][]byte{
		udp(99, "refused"), udp(200, "refused"), udp(echoPort, "refused"),
		icmp(layers.ICMPv4TypeTimestampRequest, "refused, at length"), raw(unlisted, "refused"),
	} {
		server.Host.AwaitDrop(t, "ingress_denied", func() { sent.Inject(frame) })
	}
	for text, frame := range map[string][]byte{
		"first port": udp(100, "first port"), "last port": udp(199, "last port"), "a ping": icmp(layers.ICMPv4TypeEchoRequest, "a ping"),
		"protocol by name": raw(vrrp, "protocol by name"), "protocol by number": raw(experimental, "protocol by number"),
	} {
		sent.Inject(frame)
		seen.Await(text, arriving(text))
	}
	heardNone(t, "the server", seen, arriving("refused"))
}

func errorsAndFragments(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24", "fd00::/64")
	client := c.server("client", "h1", network, lab.Groups(c.Group("closed")))
	server := c.server("server", "h2", network, lab.Groups(c.Group("two ports",
		lab.Allow("udp", echoPort, "0.0.0.0/0"), lab.Allow("udp", echoPort, "::/0"),
		lab.Allow("udp", discardPort, "0.0.0.0/0"), lab.Allow("udp", discardPort, "::/0"))))
	c.settle()
	for _, to := range []netip.Addr{server.V4(), server.V6()} {
		if _, err := client.Echo(lab.UDP(to, discardPort), 100); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a call to a closed port of %s ended in %v, not in the server's ICMP error", to, err)
		}
		client.MustEcho(t, lab.UDP(to, echoPort), 3*network.MTU)
	}
}

func remoteGroup(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "ingress_denied")
	network, clients := c.Network("net", "10.0.0.0/24"), c.Group("clients")
	server := c.server("server", "h1", network, lab.Groups(c.Group("servers", lab.Fields{"direction": "ingress", "remote_group_id": clients})))
	pair := netip.MustParseAddr("10.0.0.200")
	member := c.server("member", "h2", network, lab.Groups(clients), addressPairs(pair))
	joiner := c.server("joiner", "h3", network)
	iproute(t, member.Node, "address add "+pair.String()+"/24 dev eth0")
	c.settle()
	call := lab.UDP(server.V4(), echoPort)
	member.MustEcho(t, call, 100)
	member.MustEcho(t, call.Via(pair, 0), 100)
	c.denied(joiner, server, call)

	// From here on, casts alone must bring each change.
	c.Update("ports/"+joiner.ID, lab.Groups(clients))
	joiner.Reach(t, call)
	c.cutsOff(member, server, func() { c.Update("ports/"+member.ID, lab.Groups(c.Group("other"))) })
	joiner.MustEcho(t, call, 100)
}

// cutsOff shows that a change stops a TCP connection that is open and in use. The client goes on
// retransmitting, so the case must expect ingress_denied from before it plugs the client.
func (c *l2Case) cutsOff(client, server *lab.Workload, change func()) {
	t := c.t
	t.Helper()
	conn, err := client.Open(lab.TCP(server.V4(), echoPort))
	lab.Must(t, err)
	defer conn.Close()
	_, err = conn.Echo(100)
	lab.Must(t, err)
	before := server.Host.Drops(t, "ingress_denied")
	change()
	lab.Eventually(t, "the connection's packets to be denied", func() error {
		_, err := conn.Write([]byte("still there?"))
		return errors.Join(err, atLeast(server.Host.Drops(t, "ingress_denied")-before, 1))
	})
	seen := server.Capture(t, "eth0")
	server.Host.AwaitDrop(t, "ingress_denied", func() { _, _ = conn.Write([]byte("too late")) })
	heardNone(t, "the server", seen, arriving("too late"))
}

func openFlowsObey(t *testing.T, c *l2Case) {
	c.lab.ExpectDrops(t, "ingress_denied")
	network, group := c.Network("net", "10.0.0.0/24"), c.Group("servers", lab.Allow("udp", echoPort, "0.0.0.0/0"))
	rule := c.Rule(group, lab.Allow("tcp", echoPort, "0.0.0.0/0"))
	client, server := c.server("client", "h1", network), c.server("server", "h2", network, lab.Groups(group))
	c.settle()
	bystander := startStream(t, client.Node, lab.UDP(server.V4(), echoPort))
	c.cutsOff(client, server, func() { c.Delete("security-group-rules/" + rule) })
	bystander.flows(t, "that another rule allows")
}

func adminStateDown(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24")
	a, b := c.server("a", "h1", network), c.server("b", "h2", network)
	c.expectPortsInTransit()
	for _, path := range []string{"ports/" + b.ID, "networks/" + network.ID} {
		c.Update(path, lab.Fields{"admin_state_up": false})
		c.Await("ports/"+b.ID, "status", "DOWN")
		a.Blocked(t, lab.UDP(b.V4(), echoPort))
		b.Host.AwaitDrop(t, "unknown_port", func() { b.Blocked(t, lab.UDP(a.V4(), echoPort)) })
		c.Update(path, lab.Fields{"admin_state_up": true})
		c.Await("ports/"+b.ID, "status", "ACTIVE")
		a.Reach(t, lab.UDP(b.V4(), echoPort))
	}
}

func movingAddress(t *testing.T, c *l2Case) {
	back, front := c.Network("back", "10.0.0.0/24", "fd00::/64"), c.Network("front", "10.0.1.0/24", "fd00:1::/64")
	c.Router("router", back, front)
	shared, open := c.Port(back, lab.At("10.0.0.100", "fd00::100")), lab.Groups(c.OpenGroup())
	first, second := c.server("first", "h1", back, open, addressPairs(shared.V4(), shared.V6())),
		c.server("second", "h2", back, open, addressPairs(shared.V4(), shared.V6()))
	// h3 has no port on the servers' network: it only routes there.
	neighbour, routed := c.server("neighbour", "h1", back), c.server("routed", "h3", front)
	floating := c.FloatingIP(shared.ID).Addr
	iproute(t, first.Node, "address add 10.0.0.100/24 dev eth0")
	iproute(t, first.Node, "address add fd00::100/64 dev eth0 nodad")
	c.settle()
	answeredBy := func(holder *lab.Workload) {
		t.Helper()
		for client, addresses := range map[*lab.Node][]netip.Addr{
			neighbour.Node: {shared.V4(), shared.V6()}, routed.Node: {shared.V4(), shared.V6()}, c.lab.Outside(): {floating},
		} {
			for _, address := range addresses {
				if reply := client.Reach(t, lab.UDP(address, echoPort)); reply.Server != holder.Name {
					t.Errorf("%s reached %s at %s, not %s", client.Name, reply.Server, address, holder.Name)
				}
			}
		}
	}
	answeredBy(first)

	// On loopback the second server never speaks for the addresses, so only the announcement can tell.
	lab.Must(t, errors.Join(second.Sysctl("net/ipv4/conf/all/arp_ignore", "1"), second.Sysctl("net/ipv4/conf/all/arp_announce", "2")))
	iproute(t, first.Node, "address del 10.0.0.100/24 dev eth0")
	iproute(t, first.Node, "address del fd00::100/64 dev eth0")
	iproute(t, second.Node, "address add 10.0.0.100/32 dev lo")
	iproute(t, second.Node, "address add fd00::100/128 dev lo")
	link := second.Capture(t, "eth0")
	link.Inject(hostnet.GratuitousARP(second.MAC, shared.V4(), 0))
	link.Inject(hostnet.UnsolicitedNA(second.MAC, shared.V6(), false))
	answeredBy(second)
}

// forgery is a frame that bears the text "forged", and the reason that it is dropped for.
type forgery struct {
	name, reason string
	frame        []byte
	// always means that it is dropped even without port security.
	always bool
}

func forgeriesOf(t *testing.T, forger, victim *lab.Workload) []forgery {
	const text = "forged"
	self, target := endpointOf(forger.Port), endpointOf(victim.Port)
	otherMAC, reserved := model.MAC{2, 0, 0, 0, 0, 0x66}, model.MAC{0x0e, 0x4e, 0x54, 0, 0, 1}
	other4, other6 := netip.MustParseAddr("10.0.0.66"), netip.MustParseAddr("fd00::66")
	linkLocal, allNodes := hostnet.LinkLocal(self.mac), endpoint{model.MAC{0x33, 0x33, 0, 0, 0, 1}, netip.IPv6LinkLocalAllNodes(), 546}
	icmp := func(kind uint8, body gopacket.SerializableLayer) []byte {
		header := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
		return append(ipFrame(t, 0, endpoint{mac: self.mac, ip: linkLocal}, allNodes, layers.IPProtocolICMPv6, header, body), text...)
	}
	return []forgery{
		{"IPv4 source", "spoofed_source", textFrame(t, 0, endpoint{self.mac, other4, 9}, wholeLink, text), false},
		{"IPv6 source", "spoofed_source", textFrame(t, 0, endpoint{self.mac, other6, 9}, allNodes, text), false},
		{"MAC", "spoofed_source", textFrame(t, 0, endpoint{otherMAC, self.ip, 9}, wholeLink, text), false},
		{"ARP", "spoofed_source", arpFrame(t, 0, endpoint{mac: self.mac, ip: other4}, other4, text), false},
		{"neighbour advertisement", "spoofed_source",
			icmp(layers.ICMPv6TypeNeighborAdvertisement, &layers.ICMPv6NeighborAdvertisement{TargetAddress: other6.AsSlice()}), false},
		{"router advertisement", "forged_server", icmp(layers.ICMPv6TypeRouterAdvertisement, &layers.ICMPv6RouterAdvertisement{}), false},
		{"DHCPv4 answer", "forged_server", textFrame(t, 0, endpoint{self.mac, self.ip, 67}, endpoint{broadcastMAC, broadcastIP, 68}, text), false},
		{"DHCPv6 answer", "forged_server", textFrame(t, 0, endpoint{self.mac, linkLocal, 547}, allNodes, text), false},
		{"another protocol", "not_ip", etherFrame(t, 0, self, target, 0x88b5, gopacket.Payload(text)), false},
		{"VLAN tag", "vlan_tagged", textFrame(t, 1, self, target, text), true},
		{"reserved source", "reserved_mac", textFrame(t, 0, endpoint{reserved, self.ip, 9}, target, text), true},
		{"reserved destination", "reserved_mac", textFrame(t, 0, self, endpoint{reserved, target.ip, 9}, text), true},
	}
}

func forgeries(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24", "fd00::/64")
	forger := c.server("forger", "h1", network, lab.Groups(c.OpenGroup()))
	near, far := c.server("near", "h1", network, withoutPortSecurity), c.server("far", "h2", network, withoutPortSecurity)
	c.settle()
	link, victims := forger.Capture(t, "eth0"), []*lab.Capture{near.Capture(t, "eth0"), far.Capture(t, "eth0")}
	for _, forged := range forgeriesOf(t, forger, far) {
		t.Run(forged.name, func(t *testing.T) { forger.Host.AwaitDrop(t, forged.reason, func() { link.Inject(forged.frame) }) })
	}
	link.Inject(textFrame(t, 0, endpointOf(forger.Port), wholeLink, "honest"))
	for _, victim := range victims {
		victim.Await("an honest frame", arriving("honest"))
		heardNone(t, "a victim", victim, arriving("forged"))
	}
}

func portSecurityOff(t *testing.T, c *l2Case) {
	// In the end b is filtered while it still has the other MAC.
	c.lab.ExpectDrops(t, "spoofed_source", "ingress_denied")
	network := c.NetworkWith(withoutPortSecurity, "10.0.0.0/24", "fd00::/64")
	a, b := c.server("a", "h1", network), c.server("b", "h2", network)
	c.settle()
	link, seen := a.Capture(t, "eth0"), b.Capture(t, "eth0")
	for _, forged := range forgeriesOf(t, a, b) {
		if forged.always {
			a.Host.AwaitDrop(t, forged.reason, func() { link.Inject(forged.frame) })
			continue
		}
		seen.Reset()
		link.Inject(forged.frame)
		seen.Await("a frame with a strange "+forged.name, arriving("forged"))
	}

	// A machine behind the port, as a nested guest would be, with a MAC and an address of its own.
	iproute(t, b.Node, "link set eth0 address 02:00:00:00:00:77")
	iproute(t, b.Node, "address add 10.0.0.77/24 dev eth0")
	nested := lab.TCP(netip.MustParseAddr("10.0.0.77"), echoPort)
	a.MustEcho(t, nested, 100_000)

	c.Update("ports/"+b.ID, lab.Fields{"port_security_enabled": true})
	c.settle()
	b.Host.AwaitDrop(t, "spoofed_source", func() { b.Blocked(t, lab.UDP(a.V4(), echoPort)) })
}
