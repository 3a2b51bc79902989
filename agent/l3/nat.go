package l3

import (
	"net/netip"

	"neutrino/agent/plan"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// maxSNATBlocks is how many blocks one port's lease can list.
const maxSNATBlocks = len(loader.SNATLease{}.Blocks)

// port plans a port's floating IPs and SNAT blocks.
func (p planner) port(port *model.Port) *plan.Plan {
	place, placed := p.Place(p.View, port)
	for _, floating := range port.FloatingIPs {
		p.floatingIP(port, place, floating)
	}
	if placed {
		for _, lease := range port.SNAT {
			p.snat(port, place, lease)
		}
	}
	return p.Plan
}

// floatingPath is what a floating IP crosses.
type floatingPath struct {
	router          *model.Router
	inside, outside *model.Network
}

// serves reports whether the router has an interface in service on the subnet of a matching address of the port.
func (p planner) serves(router *model.Router, port *model.Port, matches func(netip.Addr) bool) bool {
	for _, attached := range p.attachments(router) {
		for _, fixed := range port.FixedIPs {
			if !attached.external && matches(fixed.Address) && attached.FixedIPs.On(fixed.SubnetID).IsValid() {
				return true
			}
		}
	}
	return false
}

// pathOf reports false unless the router and both of its ports are in service.
func (p planner) pathOf(port *model.Port, floating model.FloatingIP) (floatingPath, bool) {
	router := p.Routers.Get(p.View, floating.RouterID)
	if router == nil || !p.serves(router, port, func(fixed netip.Addr) bool { return fixed == floating.FixedAddress }) {
		return floatingPath{}, false
	}
	path := floatingPath{router, p.Networks.Get(p.View, port.NetworkID), p.networkOf(router, router.Gateway)}
	return path, path.inside != nil && path.outside != nil && path.outside.ID == floating.NetworkID
}

func (p planner) floatingIP(port *model.Port, place loader.Place, floating model.FloatingIP) {
	disabled := p.disabled()
	path, ok := p.pathOf(port, floating)
	if !ok {
		return
	}
	outside, kind := loader.NewAddressKey(path.outside.VNI, floating.Address), loader.AddressFloating
	if port.DeviceOwner == model.OwnerVIP {
		kind = loader.AddressVIP
	}
	address := loader.Address{Mac: loader.MACOf(path.router.Gateway.MAC)}
	if path.outside.Type.IsPhysical() {
		address = p.Frontend(path.outside, outside, kind, plan.Candidates{Home: port.Host, Hosts: path.router.GatewayHosts, Disabled: disabled})
	}
	address.Kind, address.Number, address.Router = kind, floating.Number, path.router.Number
	address.Project = loader.ProjectDigest(port.ProjectID)
	address.Inside = loader.NewAddressKey(path.inside.VNI, floating.FixedAddress)
	if kind == loader.AddressFloating {
		address.Place = place
	}
	tables.Addresses.Put(p.Entries, outside, address)
	tables.Tallies.Put(p.Entries, floating.Number, loader.Present{})
	tables.FloatingIPs.Put(p.Entries, address.Inside, loader.FloatingIP{Number: floating.Number, Router: path.router.Number, Outside: outside})
	if place.Ifindex != 0 {
		tables.Counters.Put(p.Entries, loader.CounterKey{Object: floating.Number}, loader.Present{})
	}
}

func (p planner) snat(port *model.Port, place loader.Place, lease model.SNATLease) {
	router := p.Routers.Get(p.View, lease.RouterID)
	if router == nil || !router.EnableSNAT || p.networkOf(router, router.Gateway) == nil || !p.serves(router, port, netip.Addr.Is4) {
		return
	}
	address := router.Gateway.FixedIPs.First(false)
	if !address.IsValid() {
		return
	}
	for _, block := range lease.Blocks {
		tables.SNATBlocks.Put(p.Entries, loader.SNATBlockKey{Router: router.Number, Block: uint32(block)}, place)
	}
	if place.Ifindex != 0 {
		local := loader.SNATLease{Address: loader.IPOf(address)}
		local.Count = uint32(copy(local.Blocks[:], lease.Blocks))
		tables.SNATLeases.Put(p.Entries, loader.SNATLeaseKey{Port: port.Number, Router: router.Number}, local)
	}
}
