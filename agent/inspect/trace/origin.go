package trace

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/inspect"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// outsideMAC stands for a machine on a physical network that is not ours.
var outsideMAC = model.MAC{0x02, 0, 0, 0, 0, 1}

// begin returns the packet's first arrival at a hook of this host, or nil if the result is already known.
func (w *walk) begin(request Request) (*loader.Arrival, error) {
	if request.Resume != "" {
		if request != (Request{Resume: request.Resume}) {
			return nil, errors.New("--resume holds the whole packet: give no flag that describes one with it")
		}
		return w.resume(request.Resume)
	}
	if request.From == "" || request.To == "" {
		return nil, errors.New("give --from, a port or the word outside, and --to, an address such as 10.0.0.5:80")
	}
	p, err := parse(w.Directory, request)
	if err != nil {
		return nil, err
	}
	if request.From == Outside {
		return w.beginOutside(p, request)
	} else if request.Network != "" {
		return nil, errors.New("--network is for --from outside: a port has its own")
	}
	return w.beginAtPort(p, request)
}

// recordPacket fills in the source, and notes what was assumed.
func (w *walk) recordPacket(p *packet, request Request, source netip.Addr) {
	if p.named != nil && p.named.DeviceOwner != model.OwnerVIP {
		w.result.Wanted = new(inspect.PortObject(p.named))
	}
	if p.floating {
		w.assume("it is sent to the floating IP %s (--to)", p.destination.Addr())
	}
	if !p.source.Addr().IsValid() {
		p.source = netip.AddrPortFrom(source, p.source.Port())
		w.assume("the source address is %s (--source)", source)
	}
	if _, number, _ := inspect.SplitEnd(request.Source); number == 0 && p.protocol != "icmp" {
		w.assume("the source port is %d (--source); another may find an open flow, or another member", p.source.Port())
	}
	if p.protocol == "tcp" && !p.established {
		w.assume("it is a SYN (--established)")
	}
	if request.Size != 0 && p.destination.Addr().Is4() {
		w.assume("it may not be fragmented")
	}
	w.result.Protocol, w.result.Sent, w.result.Final, w.result.Size = p.protocol, p.ends(), p.ends(), p.size
}

func (w *walk) beginAtPort(p packet, request Request) (*loader.Arrival, error) {
	port, err := w.FindPort(request.From)
	if address, notAddress := parseAddress(request.From); notAddress == nil && errors.Is(err, inspect.ErrUnknownPort) {
		return nil, fmt.Errorf("--from: %w. For a machine on or beyond a physical network, write --from outside --source %s", err, address)
	} else if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	network, destination := w.Networks.Get(nil, port.NetworkID), p.destination.Addr()
	if network == nil {
		return nil, fmt.Errorf("--from: the network of %s has not reached this host yet: try again", inspect.PortObject(port))
	}
	source := port.FixedIPs.First(destination.Is6())
	if named, err := parseAddress(request.From); err == nil && named.Is6() == destination.Is6() {
		source = named
	}
	if !source.IsValid() && !p.source.Addr().IsValid() {
		return nil, fmt.Errorf("--from: %s has no address of the same IP version as %s: give --source", inspect.PortObject(port), destination)
	}
	w.recordPacket(&p, request, source)
	if port.Host != "" && port.Host != w.Self {
		w.continueOn(port.Host, p.request(port.ID, ""), "%s is on %s", inspect.PortObject(port), port.Host)
		return nil, nil
	}
	ifindex, err := w.deviceOf(port)
	if err != nil {
		return nil, err
	} else if ifindex == 0 {
		w.drop("port_unbound", cmp.Or(w.PortProblem(port), inspect.PortObject(port).String()+" is not programmed on this host"), "")
		return nil, nil
	}
	w.checkCarrier(ifindex)
	hop := cmp.Or(p.via, workloadNextHop(port, network, destination))
	if !hop.IsValid() {
		w.drop("no_route", fmt.Sprintf("%s is not on a subnet of %s, and the subnet has no gateway, so the workload cannot send it", destination, inspect.PortObject(port)),
			"Give the subnet one with `openstack subnet set --gateway`. If the workload has a route of its own, pass --via.")
		return nil, nil
	} else if hop != destination && !p.via.IsValid() {
		w.assume("the workload sends it to %s, as its subnet says (--via)", hop)
	}
	to, found := w.resolve(network, hop, hop != destination)
	if !found {
		return nil, nil
	}
	frame, err := p.frame(sourceMAC(port, p.source.Addr()), to)
	return &loader.Arrival{At: loader.FromPort, Ifindex: ifindex, Frame: frame}, err
}

func (w *walk) deviceOf(port *model.Port) (uint32, error) {
	entries, err := tables.Ports.In(w.Pins.Tables).All()
	for ifindex, entry := range entries {
		if entry.Number == port.Number {
			return ifindex, nil
		}
	}
	return 0, err
}

func sourceMAC(port *model.Port, source netip.Addr) model.MAC {
	if !port.FixedIPs.Has(source) {
		for _, pair := range port.AddressPairs {
			if pair.Prefix.Contains(source) {
				return pair.MAC
			}
		}
	}
	return port.MAC
}

// workloadNextHop routes as a workload does that was configured from its subnets.
func workloadNextHop(port *model.Port, network *model.Network, destination netip.Addr) (hop netip.Addr) {
	longest := -1
	consider := func(prefix netip.Prefix, via netip.Addr) {
		if via.IsValid() && prefix.Contains(destination) && prefix.Bits() > longest {
			hop, longest = via, prefix.Bits()
		}
	}
	for _, subnet := range network.Subnets {
		if !port.FixedIPs.On(subnet.ID).IsValid() {
			continue
		}
		consider(subnet.CIDR, destination)
		for _, route := range subnet.HostRoutes {
			if route.NextHop.IsUnspecified() {
				route.NextHop = destination
			}
			consider(route.Destination, route.NextHop)
		}
		consider(netip.PrefixFrom(subnet.GatewayIP, 0), subnet.GatewayIP)
	}
	return hop
}

// resolve returns the MAC that ARP would give a sender on the network. If nothing would answer, the walk ends.
func (w *walk) resolve(network *model.Network, hop netip.Addr, isGateway bool) (model.MAC, bool) {
	key := loader.NewAddressKey(network.VNI, hop)
	if entry, found := tables.Addresses.Find(w.Pins, key); found && entry.Kind != loader.AddressShared {
		return entry.Mac.Bytes, true
	}
	if neighbor, _ := w.Pins.Neighbor(key); neighbor.Resolved {
		return neighbor.Mac.Bytes, true
	}
	owner, held := w.OwnerOn(network, hop)
	unanswered := fmt.Sprintf("nothing answers for %s on %s", hop, inspect.NetworkObject(network))
	switch {
	case held && owner.Role == inspect.RolePair && owner.Problem == "":
		w.assume("%s, which is allowed the address %s, is using it", owner.Object, hop)
		return sourceMAC(owner.Port, hop), true
	case held && owner.Port != nil:
		w.drop("port_unbound", unanswered+": "+cmp.Or(owner.Problem, owner.Object.String()+" is not in this host's tables yet"), "")
	case held:
		w.drop("no_neighbor", unanswered+": "+cmp.Or(owner.Problem, owner.Object.String()+" is not in this host's tables"), "Enable it, or see `neutrino status`.")
	case network.Type.IsPhysical():
		w.assume("a machine on the physical network answers for %s", hop)
		return outsideMAC, true
	case isGateway:
		w.drop("no_gateway", unanswered+": no router has the subnet's gateway address", "Attach one with `openstack router add subnet`.")
	default:
		w.drop("no_neighbor", unanswered+": no port has the address", "Correct the address, or give it to a port as a fixed or an allowed address.")
	}
	return model.MAC{}, false
}

func (w *walk) beginOutside(p packet, request Request) (*loader.Arrival, error) {
	network, hop, err := w.findIngress(p, request.Network)
	if err != nil {
		return nil, err
	}
	outside := netip.MustParseAddr("192.0.2.1")
	if p.destination.Addr().Is6() {
		outside = netip.MustParseAddr("2001:db8:ffff::1")
	}
	w.recordPacket(&p, request, outside)
	if w.IsRouted(network) {
		return w.beginInFabric(p, network)
	}
	if hop != p.destination.Addr() && !p.via.IsValid() {
		w.assume("%s routes it to %s (--via)", inspect.NetworkObject(network), hop)
	}
	owner, _ := w.OwnerOn(network, hop)
	first := cmp.Or(owner.Announcer, owner.Host)
	switch {
	case owner.Role != inspect.RoleFixed && owner.Role != inspect.RolePair && owner.Announcer == "":
		w.drop("no_gateway", fmt.Sprintf("no host announces %s of %s on %s", hop, owner.Object, inspect.NetworkObject(network)), "")
		return nil, nil
	case first != "" && first != w.Self:
		if owner.AnnouncerAssumed {
			w.assume("%s has not failed; the candidates are %s", first, strings.Join(owner.Candidates, ", "))
		}
		w.continueOn(first, p.request(Outside, network.ID), "%s answers for %s on %s", first, hop, inspect.NetworkObject(network))
		return nil, nil
	}
	to, found := w.resolve(network, hop, false)
	if !found {
		return nil, nil
	}
	frame, err := p.frame(outsideMAC, to)
	if err != nil {
		return nil, err
	}
	return w.arriveOnSegment(network, frame), nil
}

// findIngress finds the physical network that a packet from outside comes by, and the address of ours that it is sent to there.
func (w *walk) findIngress(p packet, wanted string) (network *model.Network, hop netip.Addr, err error) {
	target, ways := cmp.Or(p.via, p.destination.Addr()), 0
	for _, candidate := range w.Objects().Networks {
		if !candidate.Type.IsPhysical() || wanted != "" && wanted != candidate.ID && wanted != candidate.Name {
			continue
		}
		hops := []netip.Addr{target}
		if _, held := w.OwnerOn(candidate, target); !held {
			hops = w.routersTowards(candidate, target)
		}
		// A fabric has one way, whichever routers have such a subnet.
		if _, scoped := w.ScopedPrefixOf(candidate, target); w.IsRouted(candidate) && (scoped || len(hops) > 0) {
			hops = []netip.Addr{target}
		}
		if ways += len(hops); len(hops) > 0 {
			network, hop = candidate, hops[0]
		}
	}
	if ways == 0 {
		err = fmt.Errorf("--to: %w way to %s from a physical network. It knows only what its ports and gateways can reach: "+
			"run this with --all-hosts, or correct the address", rpc.ErrUnknownHere, target)
	} else if ways > 1 {
		err = fmt.Errorf("--to: %d ways lead from outside to %s: choose with --network, or with --via and a router's address", ways, target)
	}
	return network, hop, err
}

// routersTowards lists the addresses on the network of the routers that have an interface on the destination's subnet.
func (w *walk) routersTowards(network *model.Network, destination netip.Addr) (hops []netip.Addr) {
	for _, router := range w.Objects().Routers {
		var own netip.Addr
		var leads bool
		ports := router.Interfaces
		if router.Gateway != nil {
			ports = append(slices.Clone(ports), *router.Gateway)
		}
		for _, port := range ports {
			for _, fixed := range port.FixedIPs {
				if port.NetworkID == network.ID && fixed.Address.Is4() == destination.Is4() {
					own = cmp.Or(own, fixed.Address)
				} else if inside := w.Networks.Get(nil, port.NetworkID); inside != nil && !inside.External && port.NetworkID != network.ID {
					leads = leads || slices.ContainsFunc(inside.Subnets, func(s model.Subnet) bool { return s.ID == fixed.SubnetID && s.CIDR.Contains(destination) })
				}
			}
		}
		if own.IsValid() && leads {
			hops = append(hops, own)
		}
	}
	return hops
}

func (w *walk) arriveOnSegment(network *model.Network, frame []byte) *loader.Arrival {
	entry, linked := w.uplinkOf(network)
	if !linked {
		return nil
	}
	return &loader.Arrival{At: loader.FromUplink, Ifindex: entry.UplinkIfindex, VLAN: entry.Vlan, Frame: frame}
}
