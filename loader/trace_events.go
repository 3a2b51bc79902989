package loader

import "net/netip"

// TraceKind is a type of TraceEvent. bpf/trace_log.h says which fields each kind sets.
type TraceKind = tcTraceKind

// The kinds.
const (
	TraceFromPort   = tcTraceKindTRACE_FROM_PORT
	TraceToPort     = tcTraceKindTRACE_TO_PORT
	TraceFromTunnel = tcTraceKindTRACE_FROM_TUNNEL
	TraceFromWire   = tcTraceKindTRACE_FROM_WIRE
	TraceFlowFound  = tcTraceKindTRACE_FLOW_FOUND
	TraceFlowOpened = tcTraceKindTRACE_FLOW_OPENED
	TraceRules      = tcTraceKindTRACE_RULES
	TraceRoute      = tcTraceKindTRACE_ROUTE
	TraceAddress    = tcTraceKindTRACE_ADDRESS
	TraceMember     = tcTraceKindTRACE_MEMBER
	TraceRewrite    = tcTraceKindTRACE_REWRITE
	TraceSend       = tcTraceKindTRACE_SEND
	TraceDeliver    = tcTraceKindTRACE_DELIVER
	TracePeer       = tcTraceKindTRACE_PEER
	TraceForwarding = tcTraceKindTRACE_FORWARDING
	TraceStateless  = tcTraceKindTRACE_STATELESS
	TraceNoFlow     = tcTraceKindTRACE_NO_FLOW
	TraceLimit      = tcTraceKindTRACE_LIMIT
	TraceMark       = tcTraceKindTRACE_MARK
	TraceDetour     = tcTraceKindTRACE_DETOUR
	TraceDrop       = tcTraceKindTRACE_DROP
)

// The steps of a TraceSend, from enum step in bpf/packet.h.
const (
	SendToPlace      = uint32(tcStepTO_PLACE)
	SendToPhysical   = uint32(tcStepTO_PHYSICAL)
	SendToFlood      = uint32(tcStepTO_FLOOD)
	SendToUnresolved = uint32(tcStepTO_UNRESOLVED)
	// SendToRoute gives it to the port at Place as if that had sent it.
	SendToRoute = uint32(tcStepTO_ROUTE)
	SendToOVS   = uint32(tcStepTO_OVS)
)

// TraceEvent is one step of a packet in a dry run.
type TraceEvent struct {
	Kind                               TraceKind
	Object, Outcome, VNI, Member, Rule uint32
	Step                               uint32
	Direction                          Direction
	Address                            netip.Addr
	Source, Destination                netip.AddrPort
	Place                              Place
	Limits                             Limits
}

func (n *tcTraceEvent) export() TraceEvent {
	return TraceEvent{
		Kind: n.Kind, Object: n.Object, Outcome: n.Outcome, VNI: n.Vni, Member: n.Member, Rule: n.Rule,
		Step: uint32(n.Step), Direction: Direction(n.Direction), Address: IP(n.Address).Addr(),
		Source:      netip.AddrPortFrom(IP(n.Ends.Source).Addr(), n.Ends.SourcePort),
		Destination: netip.AddrPortFrom(IP(n.Ends.Destination).Addr(), n.Ends.DestinationPort),
		Place:       Place{Vni: n.Place.Vni, Ifindex: n.Place.Ifindex, Host: n.Place.Host, Mtu: n.Place.Mtu, Mac: MAC(n.Place.Mac)},
		Limits:      Limits{Bits: Rate(n.Limits.Bits), Packets: Rate(n.Limits.Packets)},
	}
}
