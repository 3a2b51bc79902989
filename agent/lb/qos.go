package lb

import (
	"net/netip"
	"slices"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/agent/qos"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// putQoS holds a VIP on an external network to that network's policy, as a floating IP in front of it would be.
// The ports of its members, or of its proxies, cannot do that: each has an allowance of its own, or none.
func (p planner) putQoS(network *model.Network, vip loader.Address) (flags uint8) {
	if !network.External {
		return 0
	}
	limited := qos.PublicAddress{Number: p.balancer.Number, Network: network, Address: p.balancer.VIP, Table: network.Number}
	if vip.Router != network.Number || !network.Type.IsPhysical() {
		// A router's table would name its own gateway host, which need not know the VIP.
		// With a table that has no routes, each host keeps the limits by itself.
		limited.Table = p.balancer.Number
		return limited.Put(p.Draft)
	}
	if flags = limited.Put(p.Draft); flags != 0 {
		// This is the subnet's route but for the host, so it changes no packet's way.
		tables.Routes.Put(p.Entries, loader.NewPrefixKey(network.Number, netip.PrefixFrom(p.balancer.VIP, p.balancer.VIP.BitLen())), loader.Route{
			Kind: loader.RouteConnected, Vni: network.VNI, Mac: vip.Mac, External: true, ViaHost: p.activeHost(network, vip.Inside),
		})
	}
	return flags
}

// activeHost has a host that is no candidate follow the VIP's election too, in a group that announces nothing.
func (p planner) activeHost(network *model.Network, vip loader.AddressKey) uint16 {
	if slices.ContainsFunc(p.Gateways, func(group election.Group) bool { return group.Key == vip }) {
		return p.GatewayRole(p.View, vip).Active
	}
	return p.Gateway(network, election.Group{Key: vip}, plan.Candidates{Hosts: p.balancer.Hosts}).Active
}
