package l3

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/hostnet"
	"neutrino/agent/plan"
	"neutrino/agent/qos"
	"neutrino/agent/rules"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

type planner struct{ plan.Draft }

// disabled withdraws this host from its gateway groups. It goes on routing for its own ports.
func (p planner) disabled() bool { return p.IsDisabled(p.View, model.AgentL3) }

// attachment is a router's port that is in service.
type attachment struct {
	*model.RouterInterface
	network  *model.Network
	external bool
	// routed means that the network needs no gateway address, since the host's routes give the next hop.
	routed bool
}

// attachments lists the gateway first, so that an interface's routes replace equal ones of the gateway's.
func (p planner) attachments(router *model.Router) (found []attachment) {
	for _, port := range router.Ports() {
		if network := p.networkOf(router, port); network != nil {
			found = append(found, attachment{port, network, port == router.Gateway, p.IsRouted(network)})
		}
	}
	return found
}

// networkOf is nil unless the router's port and its network are in service.
func (p planner) networkOf(router *model.Router, port *model.RouterInterface) *model.Network {
	if !router.AdminStateUp || port == nil || !port.AdminStateUp {
		return nil
	}
	if network := p.Networks.Get(p.View, port.NetworkID); network != nil && network.AdminStateUp {
		return network
	}
	return nil
}

// subnets are those that the port reaches directly. Floating IPs come from any of a gateway's.
func (a attachment) subnets() []model.Subnet {
	return slices.DeleteFunc(slices.Clone(a.network.Subnets), func(subnet model.Subnet) bool {
		return !a.external && !a.FixedIPs.On(subnet.ID).IsValid()
	})
}

// addresses has the link-local one last, if the port carries IPv6.
func (a attachment) addresses() (own []netip.Addr) {
	for _, fixed := range a.FixedIPs {
		own = append(own, fixed.Address)
	}
	if slices.ContainsFunc(a.subnets(), func(subnet model.Subnet) bool { return subnet.CIDR.Addr().Is6() }) {
		own = append(own, hostnet.LinkLocal(a.MAC))
	}
	return own
}

// gatewayGroup is named after the MAC, which lasts while the port's addresses change.
func (a attachment) gatewayGroup() election.Group {
	group := election.Group{Key: loader.NewAddressKey(a.network.VNI, hostnet.LinkLocal(a.MAC)), MAC: loader.MACOf(a.MAC), Kind: loader.AddressRouter}
	for _, own := range a.addresses() {
		group.Addresses = append(group.Addresses, loader.NewAddressKey(a.network.VNI, own))
	}
	return group
}

// sourceFor is the address that the router sends from on a subnet.
func (a attachment) sourceFor(subnet model.Subnet) netip.Addr {
	if own := a.FixedIPs.On(subnet.ID); own.IsValid() {
		return own
	}
	for _, own := range a.addresses() {
		if own.Is4() == subnet.CIDR.Addr().Is4() {
			return own
		}
	}
	return netip.Addr{}
}

func (p planner) router(router *model.Router) *plan.Plan {
	// This is read in any case, since it also decides which host reports for the router.
	candidates := plan.Candidates{Hosts: router.GatewayHosts, Disabled: p.disabled()}
	if !router.AdminStateUp {
		return p.Plan
	}
	firewalls := map[string]model.Number{"": 0}
	for i := range router.Firewalls {
		group := &router.Firewalls[i]
		p.Fail(rules.FirewallGroup(p.Entries, p.Secret(p.View), group))
		firewalls[group.ID] = group.Number
	}
	table := newRoutingTable()
	attachments := p.attachments(router)
	border := joinsProjects(attachments)
	for _, port := range attachments {
		firewall, known := firewalls[port.FirewallID]
		if !known {
			firewall = router.Number // no rules have this number, so nothing passes
			p.Fail(fmt.Errorf("port %s has firewall group %s, which the server did not describe: set the group's ports again", port.PortID, port.FirewallID))
		}
		group := port.gatewayGroup()
		var role state.GatewayRole
		if port.network.Type.IsPhysical() {
			role = p.Gateway(port.network, group, candidates)
		}
		guest := port.guest(router)
		leaving := loader.Route{
			External: port.external, Guest: guest != 0, Vni: port.network.VNI, Mac: group.MAC, Firewall: firewall, ViaHost: role.Active,
			Project: port.soleProject(), Qos: p.gatewayQoS(router, port),
		}
		tables.Endpoints.Put(p.Entries, loader.NewEndpointKey(port.network.VNI, port.MAC), loader.Endpoint{
			Kind: loader.EndpointRouter, Announce: role.Forward, Firewalled: firewall != 0, Gateway: port.external, Router: router.Number,
			Guest: guest, Border: border,
		})
		for _, own := range group.Addresses {
			tables.Addresses.Put(p.Entries, own, loader.Address{
				Kind: loader.AddressRouter, Announce: role.Announce, Mac: group.MAC, Router: router.Number, Project: loader.ProjectDigest(router.ProjectID),
				Qos: leaving.Qos,
			})
		}
		table.attach(port, leaving)
		if port.external {
			p.forwardedIPs(router, port.network)
			p.scopedPrefixes(router, port)
		}
		if port.external && router.SNATAddress().IsValid() {
			p.shares(router, port.network)
		}
	}
	tables.Tallies.Put(p.Entries, router.Number, loader.Present{})
	table.addExtra(router.Routes)
	p.routes(router, table)
	return p.Plan
}

// gatewayQoS plans the limits of a router's port, if it is the gateway and can carry anything.
func (p planner) gatewayQoS(router *model.Router, port attachment) (flags uint8) {
	own := port.addresses()
	if !port.external || len(own) == 0 {
		return 0
	}
	return qos.PublicAddress{
		Number: router.Number, PolicyID: port.QoSPolicyID, Imposed: port.QoSImposed, Network: port.network, Address: own[0], Table: router.Number,
	}.Put(p.Draft)
}

// scopedPrefixes has the uplinks give the router the packets for them.
func (p planner) scopedPrefixes(router *model.Router, gateway attachment) {
	if !p.Routes(gateway.network) || len(gateway.FixedIPs) == 0 {
		return
	}
	for _, prefix := range router.ScopedPrefixes {
		if own := p.hostAddressIn(prefix); own.IsValid() {
			p.Fail(fmt.Errorf("its subnet %s is not announced, since it has %s, which the hosts need: remove the subnet, and keep that range out of the address scope", prefix, own))
			continue
		}
		tables.Routes.Put(p.Entries, loader.NewPrefixKey(loader.FabricTable, prefix), loader.Route{
			Kind: loader.RouteVia, Vni: gateway.network.VNI, NextHop: loader.IPOf(gateway.FixedIPs[0].Address),
		})
	}
}

// hostAddressIn returns an address of the bus or of a tunnel that the prefix has, if any. With its route, no host could even hear that it is to go.
func (p planner) hostAddressIn(prefix netip.Prefix) netip.Addr {
	own := slices.Clone(p.Wiring.Get(p.View, p.Self).Bus)
	for _, name := range p.Hosts.IDs() {
		own = append(own, p.Hosts.Get(nil, name).TunnelIP) // A full sync finds a host that joins later.
	}
	if i := slices.IndexFunc(own, prefix.Contains); i >= 0 {
		return own[i]
	}
	return netip.Addr{}
}
