package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
)

// The types of gateway failover. bpf/tables/liveness.h says what each field means.
//
//nolint:revive // each alias is documented where it is defined, in C
type (
	Standing     = bpfHaState
	ProbePath    = bpfProbePath
	Probe        = bpfProbe
	ProbeSecret  = bpfProbeSecret
	ProbeAnswer  = bpfProbeAnswer
	Testimony    = bpfHello
	OwnStanding  = bpfOwnState
	PeerKey      = bpfPeerKey
	PeerStanding = bpfPeerState
	AddressMark  = bpfAddressMark
)

// The values of its enumerations.
const (
	StandingSilent    = bpfHaStateSTANDING_SILENT
	StandingUnlinked  = bpfHaStateSTANDING_UNLINKED
	StandingListening = bpfHaStateSTANDING_LISTENING
	StandingImpaired  = bpfHaStateSTANDING_IMPAIRED
	StandingWaiting   = bpfHaStateSTANDING_WAITING
	StandingAlone     = bpfHaStateSTANDING_ALONE
	StandingFit       = bpfHaStateSTANDING_FIT

	PathUnderlay = bpfProbePathPATH_UNDERLAY
	PathSegment  = bpfProbePathPATH_SEGMENT

	ProbeAsk     = bpfProbeKindPROBE_ASK
	ProbeReplace = bpfProbeKindPROBE_REPLACE
)

// The constants of bpf/liveness.h.
const (
	ProbeMagic          = 0x3170746e
	ProbeEtherType      = 0x88b5
	ProbePort           = 9698
	AgentPatienceMillis = 1000
	failoverBatch       = 32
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
	Own     Table[uint32, OwnStanding]
	Answers Table[PeerKey, ProbeAnswer]
	Peers   Table[PeerKey, PeerStanding]
}

func newLiveness(loaded map[string]*ebpf.Map) Liveness {
	return Liveness{
		Own:     kernelTable[uint32, OwnStanding]{"own_standings", loaded["own_standings"]},
		Answers: kernelTable[PeerKey, ProbeAnswer]{"probe_answers", loaded["probe_answers"]},
		Peers:   kernelTable[PeerKey, PeerStanding]{"peer_standings", loaded["peer_standings"]},
	}
}

// Liveness returns the maps, which the applier leaves alone.
func (d *Dataplane) Liveness() Liveness { return newLiveness(d.maps) }

// MarkAddresses changes whether this host announces addresses, and skips those that have no entry.
func (d *Dataplane) MarkAddresses(marks []AddressMark) error {
	return runOnBatches(d, "mark_addresses", marks, failoverBatch)
}

// Choice is the member that a load balancer has picked for a client.
type Choice struct {
	Key FlowKey
	// Member is zero, for CopyChoices, if the connection is over.
	Member, LastSeen uint32
}

// Choices visits the choices of established connections.
func (d *Dataplane) Choices(visit func(Choice)) error {
	return d.eachFlow("flows", func(key FlowKey, flow Flow) {
		if key.View == ViewChoice {
			visit(Choice{key, flow.Member, flow.LastSeen})
		}
	})
}

// CopyChoices adopts another host's choices. A program does it, to keep the shared tallies right.
func (d *Dataplane) CopyChoices(choices []Choice) error {
	return runOnBatches(d, "copy_choices", choices, failoverBatch)
}

// runOnBatches runs a program that is never attached, on frames that hold up to size items each.
func runOnBatches[T any](d *Dataplane, program string, items []T, size int) error {
	const ethernetHeader = 14
	for batch := range slices.Chunk(items, size) {
		frame, encodeErr := binary.Append(make([]byte, ethernetHeader), binary.NativeEndian, batch)
		_, runErr := d.programs[program].Run(&ebpf.RunOptions{Data: frame})
		if err := errors.Join(encodeErr, runErr); err != nil {
			return fmt.Errorf("run %s: %w", program, err)
		}
	}
	return nil
}
