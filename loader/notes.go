package loader

import "net/netip"

// NoteKind is what a stage noted. bpf/trail.h says which fields each kind sets.
type NoteKind = tcNoteKind

// The kinds of note.
const (
	NoteFromPort   = tcNoteKindNOTE_FROM_PORT
	NoteToPort     = tcNoteKindNOTE_TO_PORT
	NoteFromTunnel = tcNoteKindNOTE_FROM_TUNNEL
	NoteFromWire   = tcNoteKindNOTE_FROM_WIRE
	NoteFlowFound  = tcNoteKindNOTE_FLOW_FOUND
	NoteFlowOpened = tcNoteKindNOTE_FLOW_OPENED
	NoteRules      = tcNoteKindNOTE_RULES
	NoteRoute      = tcNoteKindNOTE_ROUTE
	NoteAddress    = tcNoteKindNOTE_ADDRESS
	NoteMember     = tcNoteKindNOTE_MEMBER
	NoteRewrite    = tcNoteKindNOTE_REWRITE
	NoteSend       = tcNoteKindNOTE_SEND
	NoteDeliver    = tcNoteKindNOTE_DELIVER
	NoteDrop       = tcNoteKindNOTE_DROP
)

// The steps of a NoteSend, from enum step in bpf/packet.h.
const (
	SendToPlace      = uint32(tcStepTO_PLACE)
	SendToPhysical   = uint32(tcStepTO_PHYSICAL)
	SendToEveryone   = uint32(tcStepTO_EVERYONE)
	SendToUnresolved = uint32(tcStepTO_UNRESOLVED)
	SendToOVS        = uint32(tcStepTO_OVS)
)

// Note is one step of a rehearsed packet.
type Note struct {
	Kind                               NoteKind
	Object, Outcome, VNI, Member, Rule uint32
	Step                               uint32
	Direction                          Direction
	Address                            netip.Addr
	Source, Destination                netip.AddrPort
	Place                              Place
}

func (n *tcNote) export() Note {
	return Note{
		Kind: n.Kind, Object: n.Object, Outcome: n.Outcome, VNI: n.Vni, Member: n.Member, Rule: n.Rule,
		Step: uint32(n.Step), Direction: Direction(n.Direction), Address: IP(n.Address).Addr(),
		Source:      netip.AddrPortFrom(IP(n.Ends.Source).Addr(), n.Ends.SourcePort),
		Destination: netip.AddrPortFrom(IP(n.Ends.Destination).Addr(), n.Ends.DestinationPort),
		Place:       Place{Vni: n.Place.Vni, Ifindex: n.Place.Ifindex, Host: n.Place.Host, Mtu: n.Place.Mtu, Mac: MAC(n.Place.Mac)},
	}
}
