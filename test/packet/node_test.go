//go:build root

package packet

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/control/model"
	"neutrino/loader"
)

// node is a workload on a port, or the outside world.
type node struct {
	model.Port
	c           *cloud
	network     *model.Network
	addresses   [2]netip.Addr
	host        *host
	device, leg *tap
	sent        loader.Limits
	neighbors   map[netip.Addr]model.MAC
	// seenBy has the port as some hosts have it, during a move.
	seenBy map[*host]*model.Port
}

// port plugs a workload whose addresses end in last. With no host, it stays unbound.
func (c *cloud) port(h *host, network *model.Network, last byte) *node {
	c.t.Helper()
	name := fmt.Sprintf("%s.%d", network.ID, last)
	n := &node{c: c, network: network, host: h, addresses: [2]netip.Addr{address(network, v4, last), address(network, v6, last)}}
	n.Port = model.Port{
		ID: name, Name: name, Number: c.number(), NetworkID: network.ID, MAC: c.mac(), FixedIPs: fixedIPs(network, last),
		Status: model.StatusActive, AdminStateUp: true, PortSecurity: true, SecurityGroupIDs: []string{c.open.ID},
	}
	if h != nil {
		h.plugged++
		n.Host = h.Name
		n.device, n.leg = h.tap(c.t, fmt.Sprint("port", h.plugged), loader.RolePort), h.tap(c.t, fmt.Sprint("leg", h.plugged), loader.RoleLeg)
	}
	c.nodes = append(c.nodes, n)
	c.apply()
	return n
}

func (n *node) at(f family, port uint16) netip.AddrPort { return at(n.addresses[f], port) }

// in replaces the port's security groups.
func (n *node) in(groups ...*model.SecurityGroup) *node {
	n.SecurityGroupIDs = nil
	for _, group := range groups {
		n.SecurityGroupIDs = append(n.SecurityGroupIDs, group.ID)
	}
	n.c.apply()
	return n
}

func (n *node) unfiltered() *node {
	n.PortSecurity = false
	return n.in()
}

// float gives the port the floating IP that ends in last.
func (n *node) float(last byte) netip.Addr {
	return n.floatAt(n.c.Router(n.network.RouterIDs[0]), last)
}

func (n *node) floatAt(router *model.Router, last byte) netip.Addr {
	floating := model.FloatingIP{
		Number: n.c.number(), Address: address(n.c.public, v4, last), FixedAddress: n.addresses[v4],
		NetworkID: n.c.public.ID, RouterID: router.ID,
	}
	n.FloatingIPs = append(n.FloatingIPs, floating)
	n.c.apply()
	return floating.Address
}

// lease gives the port blocks of its router's source ports.
func (n *node) lease(blocks ...uint16) *node {
	n.SNAT = []model.SNATLease{{RouterID: n.network.RouterIDs[0], Blocks: blocks}}
	n.c.apply()
	return n
}

// share gives the port's host so many more slices of its router's public ports.
func (n *node) share(count int) *node {
	n.c.lend(n.c.Router(n.network.RouterIDs[0]), n.host, count)
	return n
}

func (c *cloud) lend(router *model.Router, to *host, count int) {
	if router.SNAT == nil {
		router.SNAT = &model.SNATShares{Lendable: model.BlockSlices(16, 1008)}
		for _, h := range c.hosts {
			router.SNAT.Shares = append(router.SNAT.Shares, model.SNATShare{Host: h.Name})
		}
	}
	free, own := router.SNAT.Lendable, &router.SNAT.Shares[to.Number-1]
	for _, share := range router.SNAT.Shares {
		free = free.Minus(share.Slices)
	}
	own.Slices = own.Slices.Union(free.Lowest(count))
	c.apply()
}

// forward leads ports of the router's forwarded address to the node, by TCP and UDP.
func (n *node) forward(outside, inside model.PortRange) netip.Addr {
	c := n.c
	if c.router.ForwardedIPs == nil {
		c.router.ForwardedIPs = []model.ForwardedIP{{ID: "forwarded", Number: c.number(), Address: address(c.public, v4, 50)}}
	}
	for _, protocol := range []uint8{tcp, udp} {
		n.Forwardings = append(n.Forwardings, model.PortForwarding{
			Number: c.number(), FloatingIPID: "forwarded", RouterID: c.router.ID, Protocol: protocol, FixedAddress: n.addresses[v4],
			Outside: outside, Inside: inside,
		})
	}
	c.apply()
	return c.router.ForwardedIPs[0].Address
}

// send follows a packet until it and all that it causes have come to rest.
func (n *node) send(p packet) *delivery {
	n.c.t.Helper()
	return n.sendFrame(n.addressed(p).frame())
}

func (n *node) sendFrame(frame []byte) *delivery {
	n.c.t.Helper()
	if n.host != nil {
		return n.c.enter(n.host, n.device, frame)
	}
	result := &delivery{c: n.c}
	result.switchPublic(nil, frame)
	return result
}

// addressed fills in the MACs, asking for the next hop's as a real stack would.
func (n *node) addressed(p packet) packet {
	n.c.t.Helper()
	if p.fromMAC == (model.MAC{}) {
		p.fromMAC = n.MAC
	}
	if p.toMAC != (model.MAC{}) {
		return p
	}
	hop, subnet := p.to.Addr(), n.network.Subnets[p.family()]
	if !subnet.CIDR.Contains(hop) {
		if hop = subnet.GatewayIP; n == n.c.outside {
			hop = n.c.router.Gateway.FixedIPs[p.family()].Address
		} else if n.network == n.c.public {
			return p.via(n.c.outside.MAC) // Only Open vSwitch would carry the question.
		}
	}
	if _, known := n.neighbors[hop]; !known {
		asked := n.ask(hop)
		answers := asked.framesAt(n.Name)
		if len(answers) != 1 {
			n.c.t.Fatalf("%s asked who has %v, and got %v", n.Name, hop, asked)
		}
		if n.neighbors == nil {
			n.neighbors = map[netip.Addr]model.MAC{}
		}
		n.neighbors[hop] = model.MAC(answers[0][6:])
	}
	return p.via(n.neighbors[hop])
}

// onLink is the address that the node has on its own network.
func (n *node) onLink(f family) netip.Addr {
	if n == n.c.outside {
		return n.network.Subnets[f].GatewayIP
	}
	return n.addresses[f]
}

func (n *node) ask(target netip.Addr) *delivery {
	n.c.t.Helper()
	return n.sendFrame(question(n.MAC, n.onLink(familyOf(target)), target))
}

// conversation is an established flow. Each packet is the next that its end would send.
type conversation struct {
	client, server *node
	// seen is the client's packet as the server gets it.
	request, seen, response packet
}

// connect sends first, and the packets that establish its flow. It finds the server by where first arrives.
func (n *node) connect(first packet) conversation {
	n.c.t.Helper()
	server, seen := n.send(first).arrival()
	answer := server.send(seen.reply()).at(n)
	if answer.from != first.to || answer.to != first.from {
		n.c.t.Fatalf("%v was answered with %v", first, answer)
	}
	seen = n.send(answer.reply()).at(server)
	return conversation{n, server, answer.reply(), seen, seen.reply()}
}

// works checks that a packet passes each way, the server's first.
func (v conversation) works() {
	v.client.c.t.Helper()
	v.server.send(v.response).reaches(v.client, v.request.reply().withTTL(anyTTL))
	v.client.send(v.request).reaches(v.server, v.seen)
}

func (v conversation) close() {
	v.client.c.t.Helper()
	seen := v.client.send(v.request.withFlags(fin | ack)).at(v.server)
	last := v.server.send(seen.reply().withFlags(fin | ack)).at(v.client).reply()
	v.client.send(last).at(v.server)
}

// balancer is a load balancer with one pool, which listens on port 80 for TCP, UDP and SCTP.
type balancer struct {
	*model.LoadBalancer
	port  *node
	pool  *model.Pool
	front netip.AddrPort
}

// balance makes a VIP that ends in last, whose members are the nodes' port 8080.
func (c *cloud) balance(network *model.Network, f family, last byte, algorithm model.Algorithm, members ...*node) balancer {
	c.t.Helper()
	port := c.port(nil, network, last)
	port.DeviceOwner = model.OwnerVIP
	b := balancer{port: port, front: port.at(f, 80), LoadBalancer: &model.LoadBalancer{
		ID: port.ID, Number: c.number(), Provider: model.ProviderEBPF, AdminStateUp: true, Hosts: []string{"h1", "h2"},
		VIP: port.addresses[f], VIPNetworkID: network.ID, VIPPortID: port.ID,
		Pools: []model.Pool{{ID: "pool", Number: c.number(), Algorithm: algorithm, AdminStateUp: true}},
	}}
	b.pool = &b.Pools[0]
	for _, protocol := range []uint8{tcp, udp, sctp} {
		b.Listeners = append(b.Listeners, model.Listener{Number: c.number(), IPProtocol: protocol, Port: 80, AdminStateUp: true, PoolID: "pool", ConnectionLimit: -1})
	}
	c.balancers = append(c.balancers, b.LoadBalancer)
	for _, member := range members {
		b.add(member.network, member.at(f, 8080))
	}
	c.apply()
	return b
}

func (b balancer) add(network *model.Network, member netip.AddrPort) {
	b.pool.Members = append(b.pool.Members, model.Member{
		Number: b.port.c.number(), Address: member.Addr(), Port: member.Port(), Weight: 1, AdminStateUp: true,
		NetworkID: network.ID, SubnetID: network.Subnets[familyOf(member.Addr())].ID,
	})
}

func (b balancer) member(n *node) *model.Member {
	return &b.pool.Members[slices.IndexFunc(b.pool.Members, func(m model.Member) bool { return slices.Contains(n.addresses[:], m.Address) })]
}

func (b balancer) remove(n *node) {
	number := b.member(n).Number
	b.pool.Members = slices.DeleteFunc(b.pool.Members, func(m model.Member) bool { return m.Number == number })
	n.c.apply()
}
