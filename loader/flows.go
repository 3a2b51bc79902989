package loader

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The constants of bpf/flows.h.
const (
	flowsPerBlock = len(bpfFlowBlock{}.Flows)
	serialShift   = 24
)

// StoredFlow is a flow with the handle by which the programs know its entry.
type StoredFlow struct {
	Flow
	Handle uint32
}

// FlowKey tells a flow from all others on its host.
type FlowKey struct {
	Owner    uint32
	Protocol uint8
	Tuple    Tuple
	// A relayed flow that goes on through SNAT has a twin with the same tuple.
	relayed bool
}

// Key names the flow.
func (f *bpfFlow) Key() FlowKey {
	return FlowKey{f.Owner, f.Protocol, f.Tuple, f.Translation == TranslationRelay}
}

// IsOpen reports whether it is established, and has not ended or been revoked.
func (f *bpfFlow) IsOpen() bool {
	return f.Status.State >= FlowEstablished && f.Status.State < FlowRevoked
}

// IsBalanced reports whether it is a member's, at the member's port.
func (f *bpfFlow) IsBalanced() bool {
	return f.Translation == TranslationVIP || f.Translation == TranslationRelay
}

// Timeout is the host's own for a flow in this state, as flow_expired of bpf/flows.h picks it.
func (f *bpfFlow) Timeout(timeouts Timeouts) uint32 {
	switch state, tcp := f.Status.State, f.Protocol == unix.IPPROTO_TCP; {
	case !tcp && state < FlowEstablished:
		return timeouts.DatagramOpening
	case !tcp:
		return timeouts.DatagramEstablished
	case state < FlowEstablished:
		return timeouts.TcpOpening
	case state == FlowEstablished || state == FlowRevoked:
		return timeouts.TcpEstablished
	case state == FlowClosed:
		return timeouts.TcpClosed
	default:
		return timeouts.TcpClosing
	}
}

// LongestTimeout also allows for those of its listener.
func (f *bpfFlow) LongestTimeout(timeouts Timeouts) uint32 {
	if f.Status.State == FlowClosed {
		return f.Timeout(timeouts)
	}
	return max(f.Timeout(timeouts), 1<<f.TimeoutBits-1)
}

// lives is false once packets no longer match it. Only the agent ends a choice.
func (f *bpfFlow) lives(timeouts Timeouts, now uint32) bool {
	return f.Translation == TranslationChoice || int32(now-f.LastSeen) <= int32(f.LongestTimeout(timeouts))
}

// Ends returns the tuple's two ends.
func (t bpfTuple) Ends() (local, remote netip.AddrPort) {
	return netip.AddrPortFrom(t.Local.Addr(), t.LocalPort), netip.AddrPortFrom(t.Remote.Addr(), t.RemotePort)
}

// TupleOf is the inverse of Ends.
func TupleOf(local, remote netip.AddrPort) Tuple {
	return Tuple{Local: IPOf(local.Addr()), LocalPort: local.Port(), Remote: IPOf(remote.Addr()), RemotePort: remote.Port()}
}

// FlowBlocks is how many blocks the table of flows has.
func (d *Dataplane) FlowBlocks() int { return int(d.maps["flows"].MaxEntries()) }

// ReadFlows visits the flows of one block. One that a packet is opening at that moment can be garbled.
func (d *Dataplane) ReadFlows(block int, visit func(*StoredFlow)) error {
	var read bpfFlowBlock
	if err := d.maps["flows"].Lookup(uint32(block), &read); err != nil {
		return fmt.Errorf("map flows: %w", err)
	}
	var stored StoredFlow
	for i := range read.Flows {
		if flow := &read.Flows[i]; flow.Status.State > FlowBusy {
			stored = StoredFlow{*flow, uint32(flow.Status.Serial)<<serialShift | uint32(block*flowsPerBlock+i+1)}
			visit(&stored)
		}
	}
	return nil
}

// EachFlow visits every flow, also those that have timed out.
func (d *Dataplane) EachFlow(visit func(*StoredFlow)) error {
	for block := range d.FlowBlocks() {
		if err := d.ReadFlows(block, visit); err != nil {
			return err
		}
	}
	return nil
}

// TakeChangedBlocks returns the blocks in which a flow that concerns the agent has changed its state since the last call.
func (d *Dataplane) TakeChangedBlocks() (blocks []int, err error) {
	const noteSize, changedAt = 8, 4 // struct block_note
	memory, err := d.maps["flow_notes"].Memory()
	if err != nil {
		return nil, fmt.Errorf("map flow_notes: %w", err)
	}
	var notes [512 * noteSize]byte
	for first := 0; first < d.FlowBlocks() && err == nil; first += len(notes) / noteSize {
		some := notes[:min(len(notes), (d.FlowBlocks()-first)*noteSize)]
		_, err = memory.ReadAt(some, int64(first*noteSize))
		for at := changedAt; at < len(some) && err == nil; at += noteSize {
			if binary.NativeEndian.Uint32(some[at:]) != 0 {
				blocks = append(blocks, first+at/noteSize)
				_, err = memory.WriteAt(make([]byte, 4), int64(first*noteSize+at))
			}
		}
	}
	return blocks, err
}

// EndFlows removes the flows, except any that has had a packet in a later second than it was read.
func (d *Dataplane) EndFlows(flows []StoredFlow) error {
	orders := make([][2]uint32, len(flows))
	for i, flow := range flows {
		orders[i] = [2]uint32{flow.Handle, flow.LastSeen}
	}
	return runOnBatches(d, "end_flows", orders)
}

// AdoptFlows makes the table agree with flows from elsewhere. One whose state is FlowFree is removed.
func (d *Dataplane) AdoptFlows(flows []Flow) error {
	return runOnBatches(d, "adopt_flows", flows)
}

// KeptFlows returns how many flows no flood can evict, and how many the table is meant for.
func (d *Dataplane) KeptFlows() (kept, capacity int, err error) {
	var ring bpfFlowRing
	if err := d.maps["flow_ring"].Lookup(uint32(0), &ring); err != nil {
		return 0, 0, fmt.Errorf("map flow_ring: %w", err)
	}
	return int(ring.Kept), int(ring.Capacity), nil
}

// SetFlowShare says how many kept flows each port and listener is sure of when the table is full.
func (d *Dataplane) SetFlowShare(flows int) error {
	return d.setSignal(bpfSignalSIGNAL_FLOW_SHARE, uint32(flows))
}
