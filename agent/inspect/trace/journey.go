package trace

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

// journey is one trace in progress.
type journey struct {
	*inspect.Host
	result    *Result
	standings map[loader.PeerKey]loader.PeerStanding

	// The rest is the latest that the notes have said, from which a drop is explained.
	network  *model.Network
	port     *model.Port
	entering bool
	// openFlow is whether the port already had a flow for the packet.
	openFlow bool
	rules    loader.Note
	table    uint32
	// target has the address that the packet is being sent to, and sought is the neighbour that stands for it.
	target inspect.Holder
	sought netip.Addr
}

func (j *journey) assume(format string, args ...any) {
	j.result.Assumed = append(j.result.Assumed, fmt.Sprintf(format, args...))
}

// step records a decision, and the objects among the arguments.
func (j *journey) step(stage, format string, args ...any) {
	step := Step{Stage: stage, Text: fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if object, ok := arg.(inspect.Object); ok {
			step.Objects = append(step.Objects, object)
		}
	}
	j.result.Steps = append(j.result.Steps, step)
}

func (j *journey) end(outcome Outcome, format string, args ...any) {
	j.result.Outcome, j.result.Summary = outcome, fmt.Sprintf(format, args...)
}

func (j *journey) continueOn(host, command, format string, args ...any) {
	j.end(Continues, format, args...)
	j.result.Next = &Next{host, command}
	for peer, believed := range j.standings {
		if believed.Standing == loader.StandingSilent && j.hostNumbered(peer.Host) == host {
			j.result.Warnings = append(j.result.Warnings,
				host+" is silent: it did not answer this host's latest probes, so a real packet is unlikely to reach it. See that it is up, and its links")
			break
		}
	}
}

// drop falls back on the reason's general meaning and remedy.
func (j *journey) drop(reason, cause, remedy string) {
	general := inspect.Explain(reason)
	j.end(Dropped, "%s", cmp.Or(cause, general.Meaning))
	j.result.Reason, j.result.Remedy = reason, cmp.Or(remedy, general.Remedy)
}

func (j *journey) checkCarrier(ifindex uint32) {
	warning := fmt.Sprintf("%s is down or has no carrier, so no real packet crosses it", j.Device(int(ifindex)))
	if !j.Links[int(ifindex)].Up && !slices.Contains(j.result.Warnings, warning) {
		j.result.Warnings = append(j.result.Warnings, warning)
	}
}

func (j *journey) hostNumbered(number uint16) string {
	if host := j.HostWhere(func(host *model.Host) bool { return host.Number == number }); host != nil {
		return host.Name
	}
	return "an unknown host"
}

// follow tells of one hook's work, and returns the packet's next arrival on this host, or nil at the end.
func (j *journey) follow(arrival loader.Arrival, passage loader.Passage) *loader.Arrival {
	var sending loader.Note
	for _, note := range passage.Notes {
		switch note.Kind {
		case loader.NoteDrop:
			// Later notes are about the answer.
			j.explain(loader.DropReason(note.Outcome), passage)
			return nil
		case loader.NoteDeliver:
			j.deliver(note)
			return nil
		case loader.NoteSend:
			sending = note
		default:
			j.narrate(arrival, note)
		}
	}
	return j.send(sending, passage)
}

func (j *journey) deliver(note loader.Note) {
	port := j.Object(note.Object, inspect.KindPort)
	j.result.Port = &port
	j.end(Delivered, "%s gets %s %s", port, j.result.Protocol, j.result.Final)
	if j.port != nil {
		if ifindex, _ := j.deviceOf(j.port); ifindex != 0 {
			j.checkCarrier(ifindex)
		}
	}
}

func (j *journey) send(note loader.Note, passage loader.Passage) *loader.Arrival {
	frame := j.ReadFrame(passage.Frame)
	network := cmp.Or(j.Network(note.Place.Vni), j.network)
	switch {
	case note.Step == loader.SendToPlace && note.Place.Ifindex != 0:
		return &loader.Arrival{At: loader.ToPort, Ifindex: note.Place.Ifindex, Mark: passage.Mark, Frame: passage.Frame}
	case note.Step == loader.SendToPlace:
		j.tunnel(note.Place.Host, passage.Frame)
	case note.Step == loader.SendToPhysical:
		j.leave(network, frame.DestinationMAC, passage.Frame)
	case note.Step == loader.SendToEveryone:
		j.flood(network, frame.DestinationMAC)
	case note.Step == loader.SendToUnresolved:
		j.await(network)
	case note.Step == loader.SendToOVS:
		return j.bridge(frame.DestinationMAC, passage.Frame, true)
	case passage.Sent && frame.Source == j.result.Final.Destination:
		j.end(Answered, "this host answers the ping for %s", frame.Source)
	case passage.Sent && frame.TunnelFrom == j.Self:
		j.passOn(passage.Frame)
	case frame.TunnelFrom != "":
		j.drop("not_on_this_host", "the programs do not take the packet for one of their tunnels, and leave it to the host", "Run `neutrino status` on both hosts, and compare the tunnel types and addresses.")
	default:
		return j.bridge(frame.DestinationMAC, passage.Frame, false)
	}
	return nil
}

func (j *journey) tunnel(number uint16, frame []byte) {
	peer, _ := loader.Find(j.Pins, j.Pins.Hosts, uint32(number))
	host := j.hostNumbered(number)
	j.checkCarrier(peer.Ifindex)
	j.continueOn(host, resumeCommand(number, 0, frame), "it leaves by %s in a tunnel to %s at %s", j.Device(int(peer.Ifindex)), host, peer.TunnelIp.Addr())
}

// passOn follows a packet whose tunnel was only addressed anew, which leaves no note.
func (j *journey) passOn(frame []byte) {
	outer := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Lazy).NetworkLayer()
	address, _ := netip.AddrFromSlice(outer.NetworkFlow().Dst().Raw())
	number, _ := loader.Find(j.Pins, j.Pins.Peers, loader.IPOf(address))
	j.tunnel(uint16(number), frame)
}

// leave follows a frame onto a physical network, where another of our hosts may be the one to take it.
func (j *journey) leave(network *model.Network, to model.MAC, frame []byte) {
	if network == nil {
		j.end(Leaves, "it leaves onto a physical network that the directory lacks")
		return
	}
	entry, _ := loader.Find(j.Pins, j.Pins.Networks, network.VNI)
	if entry.UplinkIfindex == 0 {
		j.drop("no_gateway", fmt.Sprintf("%s has no link to %s", j.Self, inspect.NetworkObject(network)), "")
		return
	}
	j.checkCarrier(entry.UplinkIfindex)
	way := fmt.Sprintf("it leaves by %s onto %s as %s %s", j.Device(int(entry.UplinkIfindex)), inspect.NetworkObject(network), j.result.Protocol, j.result.Final)
	endpoint, _ := loader.Find(j.Pins, j.Pins.Endpoints, loader.NewEndpointKey(network.VNI, to))
	if host := j.HostWhere(func(host *model.Host) bool { return host.MAC == to || uint32(host.Number) == endpoint.Host }); host != nil {
		j.continueOn(host.Name, resumeCommand(host.Number, network.VNI, frame), "%s, for %s", way, host.Name)
	} else if to == strangerMAC {
		j.end(Leaves, "%s", way)
	} else {
		j.end(Leaves, "%s, for the MAC %s", way, to)
	}
}

func (j *journey) flood(network *model.Network, to model.MAC) {
	j.end(Flooded, "no one port has the MAC %s, so Open vSwitch takes it to where it last saw that MAC, or to every port of %s", to, inspect.NetworkObject(network))
}

// bridge goes where Open vSwitch would take a frame that the programs leave to it.
func (j *journey) bridge(to model.MAC, frame []byte, fromPort bool) *loader.Arrival {
	if j.network == nil {
		j.drop("not_on_this_host", "the programs leave the packet to the host's own stack", "See `neutrino status`.")
		return nil
	}
	endpoint, _ := loader.Find(j.Pins, j.Pins.Endpoints, loader.NewEndpointKey(j.network.VNI, to))
	if endpoint.Ifindex == 0 && endpoint.Kind != 0 && !fromPort {
		j.drop("not_on_this_host", fmt.Sprintf("%s does not take frames for the MAC %s now", j.Self, to), "See with `neutrino where` which host does.")
		return nil
	}
	j.step("switch", "Open vSwitch switches it on %s", inspect.NetworkObject(j.network))
	j.assume("Open vSwitch works; `neutrino status` tells")
	switch {
	case endpoint.Ifindex != 0:
		return &loader.Arrival{At: loader.ToPort, Ifindex: endpoint.Ifindex, Frame: frame}
	case fromPort && j.network.Type.IsPhysical():
		j.leave(j.network, to, frame)
	default:
		j.flood(j.network, to)
	}
	return nil
}

// await ends a journey at a neighbour whose MAC is not known.
func (j *journey) await(network *model.Network) {
	if j.target.Port != nil && j.target.Problem != "" {
		j.drop("port_unbound", j.target.Problem, "")
		return
	}
	j.end(Held, "this host does not know the MAC of %s on %s; the agent would ask for it, and send the packet if something answers",
		j.sought, inspect.NetworkObject(network))
	j.result.Remedy = "If real packets are dropped as no_neighbor, nothing has that address, or the agent is down."
}
