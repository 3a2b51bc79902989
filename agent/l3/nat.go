package l3

import (
	"net/netip"
	"slices"

	"neutrino/agent/plan"
	"neutrino/agent/qos"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// port plans a port's floating IPs, port forwardings and SNAT.
func (p planner) port(port *model.Port) *plan.Plan {
	place, _ := p.Place(p.View, port)
	for _, floating := range port.FloatingIPs {
		p.floatingIP(port, place, floating)
	}
	for _, forwarding := range port.Forwardings {
		p.forwarding(port, place, forwarding)
	}
	if port.Involves(p.Self) || len(port.SNAT) > 0 {
		for _, router := range p.waysOf(port).SNATRouters(port.NetworkID, port.FixedIPs) {
			p.snat(port, place, router)
		}
	}
	return p.Plan
}

func (p planner) waysOf(port *model.Port) model.Ways {
	return model.NewWays(state.Topology{Replica: p.Replica, View: p.View}, port.ProjectID)
}

// floatingPath is what a floating IP crosses.
type floatingPath struct {
	router *model.Router
	// inner is the port's own router, if that is another.
	inner           model.Number
	inside, outside *model.Network
}

// pathOf reports false unless all between a port's address and the router's gateway is in service.
func (p planner) pathOf(port *model.Port, fixed netip.Addr, routerID string) (floatingPath, bool) {
	router, at := p.Routers.Get(p.View, routerID), slices.IndexFunc(port.FixedIPs, func(ip model.FixedIP) bool { return ip.Address == fixed })
	if router == nil || at < 0 {
		return floatingPath{router: router}, false
	}
	from := port.FixedIPs[at]
	path := floatingPath{router: router, inside: p.Networks.Get(p.View, port.NetworkID), outside: p.networkOf(router, router.Gateway)}
	if path.inside == nil || path.outside == nil || !path.inside.AdminStateUp {
		return path, false
	}
	if slices.ContainsFunc(p.attachments(router), func(a attachment) bool { return !a.external && a.FixedIPs.On(from.SubnetID).IsValid() }) {
		return path, true
	}
	for _, exit := range p.waysOf(port).Exits(path.inside, from) {
		if exit.Router == router {
			path.inner = exit.First.Number
		}
	}
	return path, path.inner != 0
}

// publicAddress begins the entry of a router's floating IP. home is the host of its port, if it has one.
func (p planner) publicAddress(router *model.Router, outside *model.Network, key loader.AddressKey, kind loader.AddressKind, home string) loader.Address {
	address := loader.Address{Mac: loader.MACOf(router.Gateway.MAC)}
	if outside.Type.IsPhysical() {
		withheld := home == p.Self && p.probesOn(outside) && p.FreeAddresses.Get(p.View, state.NeighborID(key)) == nil
		address = p.Frontend(outside, key, kind, plan.Candidates{Home: home, Hosts: router.GatewayHosts, Disabled: p.disabled(), Withheld: withheld})
	}
	address.Kind, address.Router = kind, router.Number
	return address
}

func (p planner) floatingIP(port *model.Port, place loader.Place, floating model.FloatingIP) {
	p.disabled() // It also decides which host reports.
	path, ok := p.pathOf(port, floating.FixedAddress, floating.RouterID)
	if !ok || path.outside.ID != floating.NetworkID {
		return
	}
	outside, kind := loader.NewAddressKey(path.outside.VNI, floating.Address), loader.AddressFloating
	if port.DeviceOwner == model.OwnerVIP {
		kind = loader.AddressVIP
	}
	home := port.Host
	if home == p.Self && place.Ifindex == 0 && p.Routes(path.outside) {
		home = "" // The best route is earned by a port that is plugged.
	}
	address := p.publicAddress(path.router, path.outside, outside, kind, home)
	address.Number, address.Project = floating.Number, loader.ProjectDigest(port.ProjectID)
	address.Inside = loader.NewAddressKey(path.inside.VNI, floating.FixedAddress)
	limited := qos.PublicAddress{
		Number: floating.Number, PolicyID: floating.QoSPolicyID, Imposed: floating.QoSImposed, Network: path.outside, Address: floating.Address, Table: path.router.Number,
	}
	if kind == loader.AddressFloating {
		address.Place, limited.Table = place, 0
	}
	address.Qos = limited.Put(p.Draft)
	tables.Addresses.Put(p.Entries, outside, address)
	tables.Tallies.Put(p.Entries, floating.Number, loader.Present{})
	tables.FloatingIPs.Put(p.Entries, address.Inside, loader.FloatingIP{
		Number: floating.Number, Router: path.router.Number, Outside: outside, InnerRouter: path.inner, Qos: address.Qos,
	})
	if place.Ifindex != 0 {
		tables.Counters.Put(p.Entries, loader.CounterKey{Object: floating.Number}, loader.Present{})
	}
}

// forwardedIPs plans those of a router. They are announced as the floating IPs of unbound ports are.
func (p planner) forwardedIPs(router *model.Router, outside *model.Network) {
	for _, forwarded := range router.ForwardedIPs {
		key := loader.NewAddressKey(outside.VNI, forwarded.Address)
		address := p.publicAddress(router, outside, key, loader.AddressFloating, "")
		address.Kind, address.Number, address.Project = loader.AddressForwarding, forwarded.Number, loader.ProjectDigest(forwarded.ProjectID)
		address.Qos = qos.PublicAddress{
			Number: forwarded.Number, PolicyID: forwarded.QoSPolicyID, Imposed: forwarded.QoSImposed, Network: outside, Address: forwarded.Address, Table: router.Number,
		}.Put(p.Draft)
		tables.Addresses.Put(p.Entries, key, address)
		tables.Tallies.Put(p.Entries, forwarded.Number, loader.Present{})
	}
}

func (p planner) forwarding(port *model.Port, place loader.Place, forwarding model.PortForwarding) {
	path, ok := p.pathOf(port, forwarding.FixedAddress, forwarding.RouterID)
	forwarded := path.router.ForwardedIP(forwarding.FloatingIPID)
	if !ok || forwarded == nil || path.inner != 0 {
		return
	}
	for _, key := range loader.ForwardingKeys(forwarded.Number, forwarding.Protocol, forwarding.Outside.Min, forwarding.Outside.Max) {
		tables.Forwardings.Put(p.Entries, key, loader.Forwarding{
			Number: forwarding.Number, Place: place, Inside: loader.NewAddressKey(path.inside.VNI, forwarding.FixedAddress),
			OutsidePort: forwarding.Outside.Min, InsidePort: forwarding.Inside.Min, ToOnePort: forwarding.Inside.Min == forwarding.Inside.Max,
		})
	}
	if place.Ifindex != 0 {
		tables.Counters.Put(p.Entries, loader.CounterKey{Object: forwarding.Number}, loader.Present{})
	}
}

// snat lets a port of this host use the router's address. It also plans the blocks of a router without shares.
func (p planner) snat(port *model.Port, place loader.Place, router *model.Router) {
	if p.networkOf(router, router.Gateway) == nil {
		return
	}
	blocks := port.LeaseFrom(router).Blocks
	for _, block := range blocks {
		if place != (loader.Place{}) {
			tables.SNATBlocks.Put(p.Entries, loader.SNATBlockKey{Router: router.Number, Block: uint32(block)}, place)
		}
	}
	if p.Serves(port) {
		local := loader.SNATLease{Address: loader.IPOf(router.SNATAddress())}
		local.Count = uint32(copy(local.Blocks[:], blocks))
		tables.SNATLeases.Put(p.Entries, loader.SNATLeaseKey{Port: port.Number, Router: router.Number}, local)
	}
	if place.Ifindex != 0 || place.Host != 0 && port.Origin == p.Self {
		tables.Places.Put(p.Entries, port.Number, place)
	}
}

// shares plans where the replies to each of a router's public ports go, and which ports this host may give out.
func (p planner) shares(router *model.Router, outside *model.Network) {
	if router.SharesEnded {
		return
	}
	hosts, own := loader.SNATHosts{Vni: outside.VNI}, loader.SNATShare{}
	if lent := router.SNAT; lent != nil {
		for _, share := range lent.Shares {
			p.steer(&hosts, share)
		}
		own.Most, own.Epoch = uint32(lent.MostPerWorkload()), uint32(lent.Epoch)
		own.Slices.Words = lent.Of(p.Self).Givable()
		if usable := p.UsableSlices.Get(p.View, router.ID); usable != nil {
			own.Slices.Words = usable.Within(own.Slices.Words)
		}
	}
	tables.SNATHosts.Put(p.Entries, router.Number, hosts)
	tables.SNATShares.Put(p.Entries, router.Number, own)
}

func (p planner) steer(hosts *loader.SNATHosts, share model.SNATShare) {
	number := uint16(loader.SNATHere)
	if share.Host != p.Self {
		host := p.Hosts.Get(p.View, share.Host)
		if host == nil {
			return
		}
		number = host.Number
	}
	if share.Doubtful {
		number += tables.Doubtful
	}
	for slice := range share.Slices.All() {
		if slice >= loader.FirstSlice {
			hosts.Hosts[slice-loader.FirstSlice] = number
		}
	}
}
