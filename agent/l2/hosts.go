package l2

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

var tunnelTypes = map[model.TunnelType]loader.TunnelType{
	model.TunnelVXLAN: loader.TunnelVXLAN, model.TunnelGeneve: loader.TunnelGeneve, model.TunnelGRE: loader.TunnelGRE,
}

// The parts of an IP header's traffic class.
const dscpBits, ecnBits = 0xfc, 0x03

// wiring plans the settings, and what the uplinks carry apart from networks.
func (p planner) wiring() {
	wiring := p.Wiring.Get(p.View, p.Self)
	tunnelType, known := tunnelTypes[wiring.TunnelType]
	if !known {
		p.Fail(fmt.Errorf("the deployment sends %q tunnels, which this agent cannot: upgrade it", wiring.TunnelType))
	}
	tables.Settings.Put(p.Entries, 0, loader.Settings{
		TunnelIp: loader.IPOf(wiring.TunnelIP), Mac: loader.MACOf(p.ownMAC()), TunnelType: tunnelType,
		TrunkIfindex: wiring.FloodLinkIfindex, FlowQuota: wiring.FlowQuota, Timeouts: wiring.Timeouts, FinisherIfindex: wiring.Finisher.Near,
		MergerIfindex: wiring.Merger.Near, MergedIfindex: wiring.Merger.Far,
	})
	if wiring.Finisher.Far != 0 {
		tables.Legs.Put(p.Entries, wiring.Finisher.Far, wiring.FloodLinkIfindex)
	}
	for _, link := range wiring.Physical {
		if link.LegIfindex != 0 {
			tables.Legs.Put(p.Entries, link.LegIfindex, link.Ifindex)
		}
	}
	uplinks := slices.Clone(wiring.Underlay)
	for _, exit := range wiring.Exits {
		uplinks = append(uplinks, exit.Uplink)
		tables.Exits.Put(p.Entries, exit.Device, segmentKey(exit.Uplink))
	}
	for _, uplink := range uplinks {
		if !p.carriesNetwork(wiring, uplink) {
			tables.Segments.Put(p.Entries, segmentKey(uplink), segmentOf(wiring, uplink))
		}
	}
	p.protect(append([]netip.Addr{wiring.TunnelIP}, wiring.Bus...)...)
}

// segmentOf is what an uplink carries apart from a bridged network.
func segmentOf(wiring *state.Wiring, uplink state.Uplink) loader.Segment {
	segment := loader.Segment{Underlay: slices.Contains(wiring.Underlay, uplink)}
	for _, exit := range wiring.Exits {
		if exit.Uplink == uplink && len(wiring.RoutedNetworks) > 0 {
			segment.Routed, segment.Mac = true, loader.MACOf(exit.MAC)
		}
	}
	return segment
}

// protect keeps tenants from reaching the addresses by way of a routed network.
func (p planner) protect(addresses ...netip.Addr) {
	for _, address := range addresses {
		if p.RoutesAny() {
			tables.Routes.Put(p.Entries, loader.NewPrefixKey(loader.FabricTable, netip.PrefixFrom(address, address.BitLen())), loader.Route{Kind: loader.RouteLocal})
		}
	}
}

// carriesNetwork reports whether a network's plan owns the segment.
func (p planner) carriesNetwork(wiring *state.Wiring, uplink state.Uplink) bool {
	for name, link := range wiring.Physical {
		if !link.Routed && link.Ifindex == uplink.Ifindex && len(p.SegmentNetworks.Get(p.View, state.SegmentID(name, uplink.VLAN))) > 0 {
			return true
		}
	}
	return false
}

func segmentKey(uplink state.Uplink) loader.SegmentKey {
	return loader.SegmentKey{Ifindex: uplink.Ifindex, Vlan: uint32(uplink.VLAN)}
}

// ownMAC is what this host sends to physical networks from.
func (p planner) ownMAC() model.MAC {
	if self := p.Hosts.Get(p.View, p.Self); self != nil {
		return self.MAC
	}
	return model.MAC{}
}

func (p planner) host(name string) {
	host := p.Hosts.Get(p.View, name)
	if name == p.Self || !host.TunnelIP.IsValid() {
		return
	}
	entry := loader.Host{TunnelIp: loader.IPOf(host.TunnelIP)}
	// A host that ignores the outer ECN field would lose the marks that routers make in place of drops (RFC 6040, 4.3).
	if host.ECN {
		entry.ClassMask = ecnBits
	}
	if p.Wiring.Get(p.View, p.Self).InheritDSCP {
		entry.ClassMask |= dscpBits
	}
	if hop := p.NextHops.Get(p.View, host.TunnelIP.String()); hop != nil {
		entry.NextHop, entry.Source = loader.MACOf(hop.Destination), loader.MACOf(hop.Source)
		entry.Ifindex, entry.Vlan, entry.Mtu = hop.Ifindex, hop.VLAN, hop.MTU
		entry.ByRoute = len(hop.Others) > 0 || len(p.Wiring.Get(p.View, p.Self).Underlay) > 1
	}
	p.protect(host.TunnelIP)
	tables.Hosts.Put(p.Entries, uint32(host.Number), entry)
	tables.Peers.Put(p.Entries, entry.TunnelIp, uint32(host.Number))
}
