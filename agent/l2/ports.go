package l2

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/dhcp"
	"neutrino/agent/hostnet"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func (p planner) port(id string) {
	port := p.Ports.Get(p.View, id)
	p.putMemberships(port)
	place, placed := p.Place(p.View, port)
	network := p.Networks.Get(p.View, port.NetworkID)
	if placed && p.Serves(port) && p.Devices.Get(p.View, id) != nil {
		p.putLocal(port, network)
	} else if p.mayArrive(port) {
		// Its first frame makes this host the destination.
		tables.Ports.Put(p.Entries, p.Devices.Get(p.View, id).Ifindex, loader.Port{Number: port.Number, Project: loader.ProjectDigest(port.ProjectID), Gate: loader.GateShut})
		tables.Tallies.Put(p.Entries, port.Number, loader.Present{})
	}
	if !placed {
		return
	}
	endpoint := loader.Endpoint{Kind: loader.EndpointPort, Host: uint32(place.Host), Ifindex: place.Ifindex, Departed: port.Origin == p.Self}
	tables.Endpoints.Put(p.Entries, loader.NewEndpointKey(network.VNI, port.MAC), endpoint)
	address := loader.Address{Kind: loader.AddressPort, Mac: place.Mac, Number: port.Number, Place: place, Project: loader.ProjectDigest(port.ProjectID)}
	if port.DeviceOwner == model.OwnerProbe {
		address.Kind = loader.AddressProbe
	}
	for _, fixed := range port.FixedIPs {
		tables.Addresses.Put(p.Entries, loader.NewAddressKey(network.VNI, fixed.Address), address)
	}
	for _, pair := range port.AddressPairs {
		if pair.Prefix.IsSingleIP() && !p.addressTaken(network, pair.Prefix.Addr()) {
			tables.Addresses.Put(p.Entries, loader.NewAddressKey(network.VNI, pair.Prefix.Addr()), loader.Address{Kind: loader.AddressShared})
		}
		if pair.MAC != port.MAC && !p.macShared(network, pair.MAC) {
			tables.Endpoints.Put(p.Entries, loader.NewEndpointKey(network.VNI, pair.MAC), endpoint)
		}
	}
}

// mayArrive reports whether a device here could take the port from the host that has it.
func (p planner) mayArrive(port *model.Port) bool {
	arrival := p.Arrivals.Get(p.View, port.ID)
	return arrival != nil && !arrival.Superseded && !port.Pinned && port.Host != p.Self && p.Devices.Get(p.View, port.ID) != nil
}

func (p planner) gateOf(port *model.Port) loader.Gate {
	switch arrival := p.Arrivals.Get(p.View, port.ID); {
	case port.Host != p.Self || arrival != nil && arrival.Awaited:
		return loader.GateShut
	case port.Destination != "":
		return loader.GateWatched
	}
	return loader.GateOpen
}

// addressTaken reports whether a bound port, a VIP or a router has the address. No address pair can then take it.
func (p planner) addressTaken(network *model.Network, address netip.Addr) bool {
	for _, id := range p.AddressPorts.Get(p.View, state.AddressID(network.ID, address)) {
		if owner := p.Ports.Get(p.View, id); owner.Host != "" || owner.DeviceOwner == model.OwnerVIP {
			return true
		}
	}
	return slices.ContainsFunc(p.routerPorts(network), func(port model.RouterInterface) bool {
		return port.FixedIPs.Has(address)
	})
}

// macShared reports whether anything but the one port has its pair's MAC. OVS then learns where it is.
func (p planner) macShared(network *model.Network, mac model.MAC) bool {
	return len(p.MACPorts.Get(p.View, state.MACID(network.ID, mac))) > 1 ||
		slices.ContainsFunc(p.routerPorts(network), func(port model.RouterInterface) bool { return port.MAC == mac })
}

func (p planner) routerPorts(network *model.Network) []model.RouterInterface {
	var ports []model.RouterInterface
	for _, router := range p.routersOf(network) {
		for _, port := range router.Interfaces {
			if port.NetworkID == network.ID {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (p planner) putLocal(port *model.Port, network *model.Network) {
	device := p.Devices.Get(p.View, port.ID)
	entry := loader.Port{
		Number: port.Number, Vni: network.VNI, LegIfindex: device.LegIfindex, Mac: loader.MACOf(port.MAC), Mtu: uint16(network.MTU),
		Filtered: port.PortSecurity, HasPeer: device.HasPeer, Physical: network.Type.IsPhysical(),
		Project: loader.ProjectDigest(port.ProjectID), Stateless: p.isStateless(port), Gate: p.gateOf(port),
		Proxy: port.DeviceOwner == model.OwnerProxy,
	}
	entry.AnswerDhcpv4, entry.AnswerDhcpv6, entry.AnswerRouterSolicitations = dhcp.Answers(*port, *network, p.routerMACs(network))
	if len(port.SecurityGroupIDs) > len(entry.Groups) {
		p.Fail(fmt.Errorf("it has %d security groups, and a port can have %d: remove some", len(port.SecurityGroupIDs), len(entry.Groups)))
	}
	for _, id := range port.SecurityGroupIDs {
		if number := p.groupNumber(id); number != 0 && int(entry.GroupCount) < len(entry.Groups) {
			entry.Groups[entry.GroupCount] = number
			entry.GroupCount++
		}
	}
	p.setQoS(&entry, port, network, device)
	tables.Ports.Put(p.Entries, device.Ifindex, entry)
	if device.LegIfindex != 0 {
		tables.Legs.Put(p.Entries, device.LegIfindex, device.Ifindex)
	}
	for _, source := range sourcesOf(port) {
		tables.Sources.Put(p.Entries, loader.NewSourceKey(port.Number, source.MAC, source.Prefix), true)
	}
	for _, mac := range macsOf(port) {
		tables.Sources.Put(p.Entries, loader.NewSourceKey(port.Number, mac, alone(hostnet.LinkLocal(mac))), true)
	}
	tables.Tallies.Put(p.Entries, port.Number, loader.Present{})
	tables.Counters.Put(p.Entries, loader.CounterKey{Object: port.Number}, loader.Present{})
}

// sourcesOf returns the port's fixed addresses and its pairs.
func sourcesOf(port *model.Port) []model.AddressPair {
	sources := slices.Clone(port.AddressPairs)
	for _, fixed := range port.FixedIPs {
		sources = append(sources, model.AddressPair{Prefix: alone(fixed.Address), MAC: port.MAC})
	}
	return sources
}

func macsOf(port *model.Port) []model.MAC {
	macs := []model.MAC{port.MAC}
	for _, pair := range port.AddressPairs {
		if !slices.Contains(macs, pair.MAC) {
			macs = append(macs, pair.MAC)
		}
	}
	return macs
}

func alone(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
