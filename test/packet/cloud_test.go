//go:build root

package packet

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"neutrino/agent/apply"
	"neutrino/agent/conntrack"
	"neutrino/agent/gateway/election"
	"neutrino/agent/hostnet"
	"neutrino/agent/l2"
	"neutrino/agent/l3"
	"neutrino/agent/lb"
	"neutrino/agent/managertest"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

const underlayMTU = 1500

// wiring is how the hosts are connected.
type wiring struct {
	xdp      bool
	tunnel   model.TunnelType
	underlay family
	// trunked puts the underlay and the public network on VLANs of one uplink.
	trunked bool
}

// host is a machine in one test's cloud.
type host struct {
	*machine
	model.Host
	// external is nil on a host with no link to the public network.
	underlay, external, externalLeg, floodLink *tap
	applier                                    *apply.Applier
	planned                                    []string
	drops                                      map[string]uint64
	plugged                                    int
	sweeping
}

// cloud is the tests' fixture. It has three hosts, of which h3 has no link to the public network, and a router from the
// networks blue and green to the public one, whose gateway host is h1. After changing a model
// object, call apply.
type cloud struct {
	wiring
	t           *testing.T
	hosts       []*host
	h1, h2, h3  *host
	quota       uint32
	elapsed     bool
	inheritDSCP bool
	timeouts    loader.Timeouts

	networks      []*model.Network
	routers       []*model.Router
	groups        []*model.SecurityGroup
	balancers     []*model.LoadBalancer
	addressGroups []*model.AddressGroup
	policies      []*model.QoSPolicy
	nodes         []*node
	numbers       model.Number

	blue, green, public *model.Network
	router              *model.Router
	// open allows everything, and egressOnly nothing in. Ports start in open.
	open, egressOnly *model.SecurityGroup
	// outside is the public network's gateway, and has an address beyond it.
	outside                  *node
	underlayVLAN, publicVLAN uint16
	// switchTable is where the public network's switch last saw each MAC.
	switchTable map[model.MAC]*host
	// onPlan, if set, sees each plan that apply makes.
	onPlan func(*host, state.Ref, apply.Entries)
}

// onBothHooks runs a test with XDP in front of TC, and with TC alone.
func onBothHooks(t *testing.T, test func(*cloud)) { wired(t, wiring{}, test) }

func wired(t *testing.T, w wiring, test func(*cloud)) {
	for _, hook := range []string{"xdp", "tc"} {
		w.xdp = hook == "xdp"
		t.Run(hook, func(t *testing.T) { test(newCloud(t, w)) })
	}
}

// inBothFamilies runs a test for IPv4 and IPv6, on both hooks.
func inBothFamilies(t *testing.T, test func(*cloud, family)) {
	for f, name := range []string{"ipv4", "ipv6"} {
		t.Run(name, func(t *testing.T) { onBothHooks(t, func(c *cloud) { test(c, family(f)) }) })
	}
}

func newCloud(t *testing.T, w wiring) *cloud {
	w.tunnel = cmp.Or(w.tunnel, model.TunnelVXLAN)
	c := &cloud{wiring: w, t: t, quota: 1000, timeouts: loader.DefaultTimeouts, switchTable: map[model.MAC]*host{}}
	if w.trunked {
		c.underlayVLAN, c.publicVLAN = 100, 200
	}
	all, err := machines()
	must(t, err)
	for _, m := range all {
		c.addHost(m)
	}
	c.h1, c.h2, c.h3 = c.hosts[0], c.hosts[1], c.hosts[2]

	c.blue, c.green = c.network("blue", "10.0.0.0/24", "fd00::/64"), c.network("green", "10.0.1.0/24", "fd00:1::/64")
	c.public = c.network("public", "203.0.113.0/24", "2001:db8:1::/64")
	c.public.Type, c.public.PhysicalNetwork, c.public.External, c.public.MTU = model.NetworkFlat, "physnet", true, 1500
	if w.trunked {
		c.public.Type, c.public.VLAN = model.NetworkVLAN, c.publicVLAN
	}
	c.router = c.addRouter(5, c.blue, c.green)
	c.egressOnly = c.group(everything(model.Egress)...)
	c.open = c.group(slices.Concat(everything(model.Egress), everything(model.Ingress))...)
	c.outside = &node{c: c, network: c.public, addresses: [2]netip.Addr{ip("198.51.100.7"), ip("2001:db8:2::7")}}
	c.outside.Name, c.outside.MAC = "outside", c.mac()
	for _, h := range c.hosts[:2] {
		for _, subnet := range c.public.Subnets {
			entry := loader.Neighbor{Mac: loader.MACOf(c.outside.MAC), Resolved: true}
			must(t, h.Neighbors().Put(loader.NewAddressKey(c.public.VNI, subnet.GatewayIP), entry))
		}
	}
	c.apply()
	return c
}

// idle is the barrier of hosts on which no packet is ever in flight.
type idle struct{ loader.Barrier }

func (idle) Settle() {}

func (c *cloud) addHost(m *machine) {
	number := len(c.hosts) + 1
	maps := m.Tables
	maps.Barrier = idle{maps.Barrier}
	h := &host{machine: m, applier: apply.New(tables.All, maps), Host: model.Host{
		Name: fmt.Sprint("h", number), Number: uint16(number), MAC: c.mac(), ECN: true, KeepsRelaying: true,
		TunnelIP: ip(fmt.Sprint([...]string{"192.0.2.", "2001:db8:ff::"}[c.underlay], number)),
	}}
	hook, roles := "tc", []loader.Role{loader.RoleUplink}
	if c.xdp {
		hook, roles = "xdp", append(roles, loader.RoleXDP)
	}
	h.floodLink, h.underlay = m.tap(c.t, "flood", loader.RoleFloodLink), m.tap(c.t, hook+"0", roles...)
	if number < 3 {
		h.PhysicalNetworks = []string{"physnet"}
		h.external, h.externalLeg = m.tap(c.t, hook+"1", roles...), m.tap(c.t, "uplink-leg", loader.RoleLeg)
		if c.trunked {
			h.external = h.underlay
		}
	}
	uplinks := []loader.Uplink{{Ifindex: int(h.underlay.ifindex), XDP: hostnet.XDPAbilities(nil)}}
	if h.external != nil && h.external != h.underlay {
		uplinks = append(uplinks, loader.Uplink{Ifindex: int(h.external.ifindex), XDP: hostnet.XDPAbilities(nil)})
	}
	must(c.t, m.SetUplinks(uplinks))
	m.forget(c.t)
	h.startSweeping()
	c.t.Cleanup(func() {
		for _, name := range h.planned {
			h.applier.Set(name, apply.Desired{})
		}
		_, err := h.applier.Flush()
		must(c.t, err)
	})
	h.newDrops(c.t)
	c.hosts = append(c.hosts, h)
}

func (h *host) underlayMAC() model.MAC { return model.MAC{2, 0, 0, 0, 0xff, byte(h.Number)} }

func (c *cloud) number() model.Number { c.numbers++; return c.numbers }

func (c *cloud) mac() model.MAC {
	number := c.number()
	return model.MAC{0xfa, 0x16, 0x3e, 0, byte(number >> 8), byte(number)}
}

// address returns the one with this last byte in the network's subnet of the family.
func address(network *model.Network, f family, last byte) netip.Addr {
	bytes := network.Subnets[f].CIDR.Addr().AsSlice()
	bytes[len(bytes)-1] = last
	found, _ := netip.AddrFromSlice(bytes)
	return found
}

func fixedIPs(network *model.Network, last byte) []model.FixedIP {
	return []model.FixedIP{
		{SubnetID: network.Subnets[v4].ID, Address: address(network, v4, last)},
		{SubnetID: network.Subnets[v6].ID, Address: address(network, v6, last)},
	}
}

func (c *cloud) network(name string, prefixes ...string) *model.Network {
	number := c.number()
	network := &model.Network{
		ID: name, Number: number, VNI: 0x120000 + number, Type: model.NetworkType(c.tunnel), AdminStateUp: true,
		MTU: underlayMTU - c.tunnel.Overhead(c.underlay == v6),
	}
	for _, prefix := range prefixes {
		network.Subnets = append(network.Subnets, model.Subnet{ID: name + prefix, CIDR: cidr(prefix), GatewayIP: cidr(prefix).Addr().Next()})
	}
	c.networks = append(c.networks, network)
	return network
}

func localVLAN(network *model.Network) uint16 { return uint16(network.Number) }

// addRouter joins the networks to the public one, where its addresses end in last.
func (c *cloud) addRouter(last byte, networks ...*model.Network) *model.Router {
	number := c.number()
	router := &model.Router{
		ID: fmt.Sprint("router", number), Number: number, AdminStateUp: true, EnableSNAT: true, GatewayHosts: []string{"h1", "h2"},
		Gateway: &model.RouterInterface{NetworkID: c.public.ID, MAC: c.mac(), FixedIPs: fixedIPs(c.public, last), AdminStateUp: true},
	}
	for _, network := range networks {
		router.Interfaces = append(router.Interfaces, model.RouterInterface{NetworkID: network.ID, MAC: c.mac(), FixedIPs: fixedIPs(network, 1), AdminStateUp: true})
		network.RouterIDs = append(network.RouterIDs, router.ID)
	}
	c.routers = append(c.routers, router)
	return router
}

func everything(direction model.Direction) []model.SecurityGroupRule {
	return []model.SecurityGroupRule{{Direction: direction, IPVersion: 4}, {Direction: direction, IPVersion: 6}}
}

func (f family) version() int { return 4 + 2*int(f) }

func only(port uint16) *model.PortRange { return &model.PortRange{Min: port, Max: port} }

func ingress(f family, protocol uint8, port uint16) model.SecurityGroupRule {
	return model.SecurityGroupRule{Direction: model.Ingress, IPVersion: f.version(), Protocol: protocol, Ports: only(port)}
}

func (c *cloud) group(rules ...model.SecurityGroupRule) *model.SecurityGroup {
	number := c.number()
	group := &model.SecurityGroup{ID: fmt.Sprint("group", number), Number: number, Rules: rules}
	c.groups = append(c.groups, group)
	return group
}

// apply plans every object on every host, and writes the difference.
func (c *cloud) apply() {
	c.t.Helper()
	for _, n := range c.nodes {
		n.neighbors = nil
	}
	c.outside.neighbors = nil
	for _, h := range c.hosts {
		rig := managertest.New(c.t, h.Name)
		c.describe(h, rig.Replica)
		for _, name := range h.planned {
			h.applier.Set(name, apply.Desired{})
		}
		h.planned, h.balancers = nil, nil
		balancers := lb.New(rig.Env())
		elections := election.New()
		for i, planner := range []plan.Planner{l2.New(rig.Env(), nil, nil), l3.New(rig.Env()), balancers} {
			for _, object := range rig.Objects() {
				name := fmt.Sprint(i, object)
				made, _ := plan.Make(planner, rig.Replica, elections, name, object)
				must(c.t, made.Err)
				h.applier.Set(name, apply.Desired{Entries: made.Entries})
				h.planned = append(h.planned, name)
				if c.onPlan != nil {
					c.onPlan(h, object, made.Entries)
				}
				if planner == balancers {
					h.balancers = append(h.balancers, conntrack.BalancerOf(made.Entries))
				}
			}
		}
		balancers.Close()
		if result, err := h.applier.Flush(); err != nil || len(result.Failed) > 0 {
			c.t.Fatalf("write the tables of %s: %v %v", h.Name, err, result.Failed)
		}
	}
}

// describe gives a host's replica the objects, and the facts that its agent would find.
func (c *cloud) describe(h *host, replica *state.Replica) {
	underlay := state.Uplink{Ifindex: h.underlay.ifindex, VLAN: c.underlayVLAN}
	wiring := &state.Wiring{
		TunnelIP: h.TunnelIP, TunnelType: c.tunnel, FlowQuota: c.quota, Timeouts: c.timeouts, InheritDSCP: c.inheritDSCP,
		FloodLinkIfindex: h.floodLink.ifindex, Finisher: h.finisher, Underlay: []state.Uplink{underlay},
	}
	if h.external != nil {
		wiring.Physical = map[string]state.PhysicalLink{"physnet": {Ifindex: h.external.ifindex, LegIfindex: h.externalLeg.ifindex}}
	}
	replica.Wiring.Set(h.Name, wiring)
	for _, peer := range c.hosts {
		replica.Hosts.Set(peer.Name, &peer.Host)
		replica.NextHops.Set(peer.TunnelIP.String(), &state.NextHop{Uplink: underlay, MTU: underlayMTU, Source: h.underlayMAC(), Destination: peer.underlayMAC()})
	}
	for _, network := range c.networks {
		replica.Networks.Set(network.ID, network)
	}
	for _, router := range c.routers {
		replica.Routers.Set(router.ID, router)
	}
	for _, group := range c.groups {
		replica.Groups.Set(group.ID, group)
	}
	for _, group := range c.addressGroups {
		replica.AddressGroups.Set(group.ID, group)
	}
	for _, policy := range c.policies {
		replica.QoSPolicies.Set(policy.ID, policy)
	}
	for _, balancer := range c.balancers {
		replica.Balancers.Set(balancer.ID, balancer)
	}
	for _, n := range c.nodes {
		replica.Ports.Set(n.ID, cmp.Or(n.seenBy[h], &n.Port))
		if n.host == h {
			replica.Devices.Set(n.ID, &state.Device{Ifindex: n.device.ifindex, LegIfindex: n.leg.ifindex, Sent: n.sent})
			replica.VLANs.Set(n.NetworkID, new(localVLAN(n.network)))
		}
	}
}
