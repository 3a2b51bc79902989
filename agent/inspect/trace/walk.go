package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/inspect"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// walk is one trace in progress.
type walk struct {
	*inspect.Host
	result *Result
	states map[loader.PeerKey]loader.PeerState
	// err is set if the walk ends without a result.
	err error

	// The rest is what the events have shown so far, from which a drop is explained.
	network  *model.Network
	port     *model.Port
	entering bool
	// openFlow is whether the port already had a flow for the packet.
	openFlow bool
	// stateless is whether its groups have judged the packet by itself.
	stateless bool
	rules     loader.TraceEvent
	table     uint32
	// target owns the address that the packet is being sent to, and neighbor is the address to resolve for it.
	target   inspect.Owner
	neighbor netip.Addr
	// unplaced is the network on which a security group waits for the neighbor.
	unplaced *model.Network
	// fabric is the routed network that a route has sent the packet out on.
	fabric *model.Network
	// asked is whether another edge has passed the packet on.
	asked bool
}

func (w *walk) assume(format string, args ...any) {
	w.result.Assumed = append(w.result.Assumed, fmt.Sprintf(format, args...))
}

// step records a decision, and the objects among the arguments.
func (w *walk) step(stage, format string, args ...any) {
	step := Step{Stage: stage, Text: fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if object, ok := arg.(inspect.Object); ok {
			step.Objects = append(step.Objects, object)
		}
	}
	w.result.Steps = append(w.result.Steps, step)
}

func (w *walk) end(outcome Outcome, format string, args ...any) {
	w.result.Outcome, w.result.Summary = outcome, fmt.Sprintf(format, args...)
}

func (w *walk) continueOn(host string, request Request, format string, args ...any) {
	w.end(Continues, format, args...)
	w.result.Next = &Next{host, request.command(), request}
	for peer, state := range w.states {
		if state.Standing == loader.StateSilent && w.hostNumbered(peer.Host) == host {
			w.result.Warnings = append(w.result.Warnings,
				host+" is silent: it did not answer this host's latest liveness probes, so a real packet is unlikely to reach it. Check it and its links")
			break
		}
	}
}

// drop falls back on the reason's general meaning and remedy.
func (w *walk) drop(reason, cause, remedy string) {
	general := inspect.Explain(reason)
	w.end(Dropped, "%s", cmp.Or(cause, general.Meaning))
	w.result.Reason, w.result.Remedy = reason, cmp.Or(remedy, general.Remedy)
}

func (w *walk) checkCarrier(ifindex uint32) {
	warning := fmt.Sprintf("%s is down or has no carrier, so no real packet crosses it", w.Device(int(ifindex)))
	if !w.Links[int(ifindex)].Up && !slices.Contains(w.result.Warnings, warning) {
		w.result.Warnings = append(w.result.Warnings, warning)
	}
}

func (w *walk) hostNumbered(number uint16) string {
	if host := w.HostWhere(func(host *model.Host) bool { return host.Number == number }); host != nil {
		return host.Name
	}
	return "an unknown host"
}

// follow describes one hook's work, and returns the packet's next arrival on this host, or nil at the end.
func (w *walk) follow(arrival loader.Arrival, output loader.Output) *loader.Arrival {
	var sending loader.TraceEvent
	for _, event := range output.Events {
		switch event.Kind {
		case loader.TraceDrop:
			// Later events are about the reply to the sender.
			w.explain(loader.DropReason(event.Outcome), output)
			return nil
		case loader.TraceDeliver:
			w.deliver(event)
			return nil
		case loader.TraceSend:
			sending = event
		default:
			w.addStep(arrival, event)
		}
	}
	return w.send(sending, output)
}

func (w *walk) deliver(event loader.TraceEvent) {
	port := w.Object(event.Object, inspect.KindPort)
	w.result.Port = &port
	w.result.checkRecipient()
	w.end(Delivered, "%s gets %s %s", port, w.result.Protocol, w.result.Final)
	if w.port != nil {
		if ifindex, _ := w.deviceOf(w.port); ifindex != 0 {
			w.checkCarrier(ifindex)
		}
	}
}

func (w *walk) send(event loader.TraceEvent, output loader.Output) *loader.Arrival {
	frame := w.ReadFrame(output.Frame)
	network := cmp.Or(w.Network(event.Place.Vni), w.network)
	switch {
	case event.Step == loader.SendToPlace && event.Place.Ifindex != 0:
		return &loader.Arrival{At: loader.ToPort, Ifindex: event.Place.Ifindex, Mark: output.Mark, Frame: output.Frame}
	case event.Step == loader.SendToRoute:
		return &loader.Arrival{At: loader.FromPort, Ifindex: event.Place.Ifindex, Frame: output.Frame}
	case event.Step == loader.SendToPlace:
		w.tunnel(event.Place.Host, output.Frame)
	case event.Step == loader.SendToPhysical:
		w.leave(network, frame.DestinationMAC, output.Frame)
	case event.Step == loader.SendToFlood:
		w.flood(network, frame.DestinationMAC)
	case event.Step == loader.SendToUnresolved:
		w.await(network)
	case w.unplaced != nil && !output.Sent && event.Kind != loader.TraceSend:
		w.await(w.unplaced)
	case event.Step == loader.SendToOVS:
		return w.bridge(frame.DestinationMAC, output.Frame, true)
	case output.Sent && frame.Source == w.result.Final.Destination:
		w.end(Answered, "this host answers the ping for %s", frame.Source)
	case output.Sent && frame.TunnelFrom == w.Self:
		w.passOn(output.Frame)
	case frame.TunnelFrom != "":
		w.drop("not_on_this_host", "the programs do not take the packet for one of their tunnels, and leave it to the host", "Run `neutrino status` on both hosts, and compare the tunnel types and addresses.")
	default:
		return w.bridge(frame.DestinationMAC, output.Frame, false)
	}
	return nil
}

func (w *walk) tunnel(number uint16, frame []byte) {
	peer, _ := tables.Hosts.Find(w.Pins, uint32(number))
	host := w.hostNumbered(number)
	if isQuestion(w.ReadFrame(frame)) {
		w.step("member", "this host has no entry for the connection, so it passes the packet to the next edge, %s, which may have one", host)
	}
	device, via := w.wayTo(peer)
	if !w.checkPath(host, frame) {
		w.continueOn(host, resumeRequest(number, 0, frame), "it leaves%s in a tunnel to %s at %s%s", device, host, peer.TunnelIp.Addr(), via)
	}
}

// checkPath ends the walk if the agent has found that the tunnel between this host and another loses such a frame.
func (w *walk) checkPath(host string, frame []byte) (lost bool) {
	for _, path := range w.Objects().BrokenPaths {
		if path.Host == host && len(frame)-ethernetHeader > path.Largest {
			w.end(Lost, "probes between %s and %s are lost, and so would this packet be", w.Self, host)
			w.result.Remedy, lost = "Host "+host+": "+path.Problem()+". `neutrino check` tries every pair.", true
		}
	}
	return lost
}

// passOn follows a packet whose outer header was only rewritten, which logs no event.
func (w *walk) passOn(frame []byte) {
	outer := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Lazy).NetworkLayer()
	address, _ := netip.AddrFromSlice(outer.NetworkFlow().Dst().Raw())
	number, _ := tables.Peers.Find(w.Pins, loader.IPOf(address))
	w.tunnel(uint16(number), frame)
}

// uplinkOf returns a physical network's entry. If this host has no link to the network, the walk ends.
func (w *walk) uplinkOf(network *model.Network) (entry loader.Network, linked bool) {
	if entry, _ = tables.Networks.Find(w.Pins, network.VNI); entry.UplinkIfindex == 0 {
		w.drop("no_gateway", fmt.Sprintf("%s has no link to %s", w.Self, inspect.NetworkObject(network)), "")
		return entry, false
	}
	if !entry.Routed {
		w.checkCarrier(entry.UplinkIfindex)
	}
	return entry, true
}

// leave follows a frame onto a physical network, where another of our hosts may be the one to take it.
func (w *walk) leave(network *model.Network, to model.MAC, frame []byte) {
	if network == nil {
		w.end(Leaves, "it leaves onto a physical network that the directory lacks")
		return
	}
	entry, linked := w.uplinkOf(network)
	if !linked {
		return
	}
	if w.scopeStep(network, w.result.Final.Source); entry.Routed {
		w.leaveByRoute(network, frame)
		return
	}
	way := fmt.Sprintf("it leaves by %s onto %s as %s %s", w.Device(int(entry.UplinkIfindex)), inspect.NetworkObject(network), w.result.Protocol, w.result.Final)
	endpoint, _ := tables.Endpoints.Find(w.Pins, loader.NewEndpointKey(network.VNI, to))
	if host := w.HostWhere(func(host *model.Host) bool { return host.MAC == to || uint32(host.Number) == endpoint.Host }); host != nil {
		w.continueOn(host.Name, resumeRequest(host.Number, network.VNI, frame), "%s, for %s", way, host.Name)
	} else if to == outsideMAC {
		w.end(Leaves, "%s", way)
	} else {
		w.end(Leaves, "%s, for the MAC %s", way, to)
	}
}

func (w *walk) flood(network *model.Network, to model.MAC) {
	w.end(Flooded, "no one port has the MAC %s, so Open vSwitch takes it to where it last saw that MAC, or to every port of %s", to, inspect.NetworkObject(network))
}

// bridge goes where Open vSwitch would take a frame that the programs leave to it.
func (w *walk) bridge(to model.MAC, frame []byte, fromPort bool) *loader.Arrival {
	if w.network == nil {
		w.drop("not_on_this_host", "the programs leave the packet to the host's own stack", "See `neutrino status`.")
		return nil
	}
	endpoint, _ := tables.Endpoints.Find(w.Pins, loader.NewEndpointKey(w.network.VNI, to))
	if endpoint.Ifindex == 0 && endpoint.Kind != 0 && !fromPort {
		w.drop("not_on_this_host", fmt.Sprintf("%s does not take frames for the MAC %s now", w.Self, to), "See with `neutrino where` which host does.")
		return nil
	}
	w.step("switch", "Open vSwitch switches it on %s", inspect.NetworkObject(w.network))
	w.assume("Open vSwitch works; `neutrino status` tells")
	switch {
	case endpoint.Ifindex != 0:
		return &loader.Arrival{At: loader.ToPort, Ifindex: endpoint.Ifindex, Frame: frame}
	case fromPort && w.network.Type.IsPhysical():
		w.leave(w.network, to, frame)
	default:
		w.flood(w.network, to)
	}
	return nil
}

// await ends the walk at a neighbour whose MAC is not known.
func (w *walk) await(network *model.Network) {
	if w.target.Port != nil && w.target.Problem != "" {
		w.drop("port_unbound", w.target.Problem, "")
		return
	}
	w.end(Held, "this host does not know the MAC of %s on %s; the agent would ask for it, and send the packet if something answers",
		w.neighbor, inspect.NetworkObject(network))
	w.result.Remedy = "If real packets are dropped as no_neighbor, nothing has that address, or the agent is down."
}
