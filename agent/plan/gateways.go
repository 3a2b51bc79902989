package plan

import (
	"cmp"
	"fmt"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// Candidates are the hosts that could announce something.
type Candidates struct {
	// Home is the host of a floating IP's port, if it has one.
	Home string
	// Hosts are in order of preference.
	Hosts []string
	// Disabled withdraws this host, unless it is the home.
	Disabled bool
	// Withheld keeps this host from announcing a frontend, even as its home.
	Withheld bool
}

// Gateway adds a gateway group on a physical network to the plan, and returns its role. The group needs
// its key, addresses, MAC and kind. The role is zero if no candidate has a link.
func (d Draft) Gateway(network *model.Network, group election.Group, from Candidates) state.GatewayRole {
	group.Link, group.VLAN, group.Abstain = election.LinkOf(network.PhysicalNetwork), network.VLAN, from.Disabled && from.Home != d.Self
	if self := d.Hosts.Get(d.View, d.Self); self != nil {
		group.Self = self.Number
	}
	if group.Routed = d.Routes(network); group.Routed && !network.External {
		group.Addresses = nil // A tenant may have chosen its subnets.
	}
	i := slices.IndexFunc(network.Subnets, func(s model.Subnet) bool { return s.GatewayIP.IsValid() })
	if i >= 0 && network.External && len(group.Addresses) > 0 && !group.Routed {
		group.Upstream = loader.NewAddressKey(network.VNI, network.Subnets[i].GatewayIP)
	}
	if from.Home != "" {
		if home := d.Hosts.Get(d.View, from.Home); home.HasLink(network) {
			group.Home = home.Number
		}
	}
	for _, name := range from.Hosts {
		if host := d.Hosts.Get(d.View, name); host.HasLink(network) {
			group.Hosts = append(group.Hosts, host.Number)
		}
	}
	// Only its candidates need to know which host announces a floating IP or a VIP.
	bystander := group.Kind >= loader.AddressFloating && group.Home != group.Self && !slices.Contains(group.Hosts, group.Self)
	if bystander || group.Home == 0 && len(group.Hosts) == 0 {
		return state.GatewayRole{}
	}
	d.Gateways = append(d.Gateways, group)
	return d.GatewayRole(d.View, group.Key)
}

// Frontend begins the entry of a floating IP or a VIP on a physical network: this host's
// MAC, and whether it is the one that announces the address.
func (d Draft) Frontend(network *model.Network, key loader.AddressKey, kind loader.AddressKind, from Candidates) loader.Address {
	self := d.Hosts.Get(d.View, d.Self)
	if self == nil {
		d.Fail(fmt.Errorf("the MAC of host %s %w", d.Self, ErrNotFetched))
		return loader.Address{}
	}
	group := election.Group{Key: key, Addresses: []loader.AddressKey{key}, MAC: loader.MACOf(self.MAC), Kind: kind}
	if from.Withheld {
		group.Addresses = nil
	}
	role := d.Gateway(network, group, from)
	return loader.Address{Mac: group.MAC, Announce: role.Announce, NextEdge: role.NextEdge, OtherEdges: role.OtherEdges}
}

// IsRouted reports whether this host routes the network or, if it has no link there, whether a host that has one does.
func (d Draft) IsRouted(network *model.Network) bool {
	if !network.Type.IsPhysical() || d.Routes(network) || d.Hosts.Get(d.View, d.Self).HasLink(network) {
		return d.Routes(network)
	}
	return len(d.RoutingHosts.Get(d.View, network.PhysicalNetwork)) > 0
}

// Elect adds a group that announces nothing, and returns the name of its active host. The group needs its key.
func (d Draft) Elect(group election.Group, hosts ...string) string {
	names := map[uint16]string{}
	for _, name := range hosts {
		if host := d.Hosts.Get(d.View, name); host != nil {
			group.Hosts, names[host.Number] = append(group.Hosts, host.Number), name
		}
	}
	if self := d.Hosts.Get(d.View, d.Self); self != nil && len(group.Hosts) > 1 {
		if group.Self = self.Number; d.Plan != nil && !slices.ContainsFunc(d.Gateways, func(other election.Group) bool { return other.Key == group.Key }) {
			d.Gateways = append(d.Gateways, group)
		}
		hosts = append([]string{names[d.GatewayRole(d.View, group.Key).Active]}, hosts...)
	}
	return cmp.Or(hosts...)
}
