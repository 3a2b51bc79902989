package trace

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// announced returns the public address or the scoped prefix by which the fabric routes to an address.
func (w *walk) announced(network *model.Network, address netip.Addr) (inspect.Owner, bool) {
	if owner, held := w.OwnerOn(network, address); held {
		return owner, true
	}
	return w.ScopedPrefixOf(network, address)
}

// beginInFabric starts here if the fabric may deal the packet to this host, and else on one to which it may.
func (w *walk) beginInFabric(p packet, network *model.Network) (*loader.Arrival, error) {
	destination, object := p.destination.Addr(), inspect.NetworkObject(network)
	if p.via.IsValid() {
		return nil, fmt.Errorf("--via: %s is routed, so the destination alone decides where a packet goes: leave it out", object)
	}
	owner, held := w.announced(network, destination)
	edges := owner.Routes.Preferred()
	switch {
	case !held:
		w.drop("no_gateway", fmt.Sprintf("no host announces %s, whose subnet is not in the address scope of %s", destination, object),
			"Send to a floating IP, or take the subnet from a pool in that scope.")
		return nil, nil
	case len(edges) == 0:
		w.drop("no_gateway", fmt.Sprintf("no host announces a route to %s of %s on %s", destination, owner.Object, object), "")
		return nil, nil
	case !slices.Contains(edges, w.Self):
		if owner.AnnouncerAssumed {
			w.assume("%s has not failed; the candidates are %s", edges[0], strings.Join(owner.Candidates, ", "))
		}
		w.continueOn(edges[0], p.request(Outside, network.ID), "%s announces a route to %s on %s", edges[0], destination, object)
		return nil, nil
	case len(edges) > 1:
		w.assume("of %s, which announce it, the fabric picks %s; start on another to see its part", strings.Join(edges, ", "), w.Self)
	}
	w.assume("the routing daemon passes this host's route on to the fabric")
	frame, err := p.frame(outsideMAC, outsideMAC)
	if err != nil {
		return nil, err
	}
	return w.arriveByRoute(network, frame)
}

// arriveByRoute addresses the frame to an uplink, as the last router would. They all treat it alike, so it takes the first that is up.
func (w *walk) arriveByRoute(network *model.Network, frame []byte) (*loader.Arrival, error) {
	segments, err := tables.Segments.In(w.Pins.Tables).All()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(segments, func(_ loader.SegmentKey, segment loader.Segment) bool { return !segment.Routed })
	if len(segments) == 0 {
		w.drop("no_gateway", fmt.Sprintf("%s has no uplink for %s", w.Self, inspect.NetworkObject(network)), "See `neutrino doctor`.")
		return nil, nil
	}
	uplink := w.firstUp(segments)
	to := segments[uplink].Mac.Bytes
	frame = slices.Concat(to[:], outsideMAC[:], frame[2*len(to):])
	return &loader.Arrival{At: loader.FromUplink, Ifindex: uplink.Ifindex, VLAN: uint16(uplink.Vlan), Frame: frame}, nil
}

// firstUp warns if none is.
func (w *walk) firstUp(segments map[loader.SegmentKey]loader.Segment) loader.SegmentKey {
	uplinks := slices.SortedFunc(maps.Keys(segments), func(a, b loader.SegmentKey) int { return cmp.Compare(a.Ifindex, b.Ifindex) })
	first := uplinks[max(0, slices.IndexFunc(uplinks, func(key loader.SegmentKey) bool { return w.Links[int(key.Ifindex)].Up }))]
	w.checkCarrier(first.Ifindex)
	return first
}

// waysOut asks the kernel what the dry run cannot, and tells the next hops that the programs may use from the others.
func (w *walk) waysOut(source, destination netip.Addr) (usable, others hostnet.Hops, err error) {
	hops, err := hostnet.LookUpRoute(source, destination)
	for _, hop := range hops {
		if exit, found := tables.Exits.Find(w.Pins, uint32(hop.Ifindex)); found {
			w.checkCarrier(exit.Ifindex)
			usable = append(usable, hop)
		} else {
			others = append(others, hop)
		}
	}
	return usable, others, err
}

// leaveByRoute is send_by_host_routes of bpf/send.h.
func (w *walk) leaveByRoute(network *model.Network, frame []byte) {
	ends := w.result.Final
	hops, others, err := w.waysOut(ends.Source, ends.Destination)
	astray := fmt.Sprintf("the route of %s to %s leads to %s, where the programs have no uplink", w.Self, ends.Destination, others.Join("and"))
	switch {
	case errors.Is(err, hostnet.ErrProhibited):
		w.drop("host_address", fmt.Sprintf("%s has %v", w.Self, err), "See `ip rule` there.")
		return
	case errors.Is(err, hostnet.ErrNoRoute):
		w.drop("no_host_route", fmt.Sprintf("%s has %v", w.Self, err), "")
		return
	case err != nil:
		w.err = err
		return
	case len(hops) == 0:
		w.drop("no_host_route", astray, "")
		return
	case len(others) > 0:
		w.result.Warnings = append(w.result.Warnings, "some flows are dropped as no_host_route: "+astray)
	}
	way := fmt.Sprintf("it leaves for %s as %s %s, by this host's route via %s", inspect.NetworkObject(network), w.result.Protocol, ends, hops.Join("or"))
	owner, _ := w.announced(network, ends.Destination)
	if edge := w.Hosts.Get(nil, owner.Announcer); edge != nil && edge.Name != w.Self {
		w.continueOn(edge.Name, resumeRequest(edge.Number, network.VNI, frame), "%s, and %s announces its destination", way, edge.Name)
	} else {
		w.end(Leaves, "%s", way)
	}
}

// wayTo says how a tunnel packet leaves. Where the routes give no next hop, the programs use the one in the peer's entry.
func (w *walk) wayTo(peer loader.Host) (device, via string) {
	if peer.ByRoute {
		settings, _ := tables.Settings.Find(w.Pins, 0)
		if hops, _, _ := w.waysOut(settings.TunnelIp.Addr(), peer.TunnelIp.Addr()); len(hops) > 0 {
			return "", ", via " + hops.Join("or")
		}
	}
	w.checkCarrier(peer.Ifindex)
	return " by " + w.Device(int(peer.Ifindex)), ""
}

// scopeStep says why an address crosses the router's gateway as it is, if it does.
func (w *walk) scopeStep(network *model.Network, address netip.Addr) {
	if owner, scoped := w.ScopedPrefixOf(network, address); scoped && network != nil {
		w.step("translate", "not translated: %s of %s is in the address scope of %s", owner.Prefix, owner.Object, *owner.Network)
	}
}

// isQuestion reports whether an edge is passing the frame on to another, as ask_other_edge of bpf/lb.h does.
func isQuestion(frame inspect.Frame) bool {
	outbound, noRouter := [3]byte{0x0e, 0x4e, 0x55}, [4]byte{}
	return [3]byte(frame.SourceMAC[:]) == outbound && [4]byte(frame.DestinationMAC[2:]) == noRouter
}

func (w *walk) protectedAddress() string {
	destination := w.result.Final.Destination
	if host := w.HostWhere(func(host *model.Host) bool { return host.TunnelIP == destination }); host != nil {
		return fmt.Sprintf("%s is the tunnel address of %s, which no tenant may reach by a routed network", destination, host.Name)
	}
	return fmt.Sprintf("%s is an address of the bus, which no tenant may reach by a routed network", destination)
}

func (w *walk) unannouncedSource() (cause, remedy string) {
	if w.fabric == nil {
		return "", ""
	}
	return fmt.Sprintf("%s is not translated, and is in no prefix that the router announces on %s, so no answer could come back", w.result.Final.Source, inspect.NetworkObject(w.fabric)),
		"Take the subnet from a pool in that network's address scope or, for IPv4, use a floating IP or SNAT."
}
