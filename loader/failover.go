package loader

import "fmt"

// The types of gateway failover. bpf/tables/liveness.h says what each field means.
//
//nolint:revive // each alias is documented where it is defined, in C
type (
	HAState     = bpfHaState
	ProbePath   = bpfProbePath
	Probe       = bpfProbe
	ProbeSecret = bpfProbeSecret
	ProbeAnswer = bpfProbeAnswer
	Hello       = bpfHello
	OwnState    = bpfOwnState
	PeerKey     = bpfPeerKey
	PeerState   = bpfPeerState
	AddressMark = bpfAddressMark
)

// The values of its enumerations.
const (
	StateSilent    = bpfHaStateSTANDING_SILENT
	StateUnlinked  = bpfHaStateSTANDING_UNLINKED
	StateListening = bpfHaStateSTANDING_LISTENING
	StateImpaired  = bpfHaStateSTANDING_IMPAIRED
	StateWaiting   = bpfHaStateSTANDING_WAITING
	StateAlone     = bpfHaStateSTANDING_ALONE
	StateFit       = bpfHaStateSTANDING_FIT

	PathUnderlay = bpfProbePathPATH_UNDERLAY
	PathSegment  = bpfProbePathPATH_SEGMENT

	ProbeAsk     = bpfProbeKindPROBE_ASK
	ProbeReplace = bpfProbeKindPROBE_REPLACE
)

// The constants of bpf/liveness.h.
const (
	ProbeMagic         = 0x3170746e
	ProbeEtherType     = 0x88b5
	ProbePort          = 9698
	AgentTimeoutMillis = 1000
)

func (s bpfHaState) String() string {
	names := []string{"silent", "unlinked", "listening", "impaired", "waiting", "alone", "fit"}
	if int(s) >= len(names) {
		return fmt.Sprint("standing ", uint8(s))
	}
	return names[s]
}

// Liveness is the maps that the agent shares with the programs that answer probes.
type Liveness struct {
	Own       Table[uint32, OwnState]
	Answers   Table[PeerKey, ProbeAnswer]
	Peers     Table[PeerKey, PeerState]
	Upstreams Table[AddressKey, uint64]
}

// Liveness returns the maps, which the applier leaves alone.
func (d *Dataplane) Liveness() Liveness {
	return Liveness{
		Own:       kernelTable[uint32, OwnState]{"own_standings", d.maps["own_standings"]},
		Answers:   kernelTable[PeerKey, ProbeAnswer]{"probe_answers", d.maps["probe_answers"]},
		Peers:     kernelTable[PeerKey, PeerState]{"peer_standings", d.maps["peer_standings"]},
		Upstreams: kernelTable[AddressKey, uint64]{"upstream_answers", d.maps["upstream_answers"]},
	}
}

// MarkAddresses changes whether this host announces addresses, and skips those that have no entry.
func (d *Dataplane) MarkAddresses(marks []AddressMark) error {
	return runOnBatches(d, "mark_addresses", marks)
}
