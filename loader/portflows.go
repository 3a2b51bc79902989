package loader

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"
)

// A guest waits while its port's flows change hosts, so they are never encoded field by field. Hosts
// of different versions exchange them: a change to struct flow needs a new field in the parcel.

const flowSize = int(unsafe.Sizeof(Flow{}))

func asFlows(memory []byte) []Flow {
	return unsafe.Slice((*Flow)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/flowSize) //nolint:gosec // Flow has the kernel's layout.
}

// FlowsOf returns those of a port's flows that a packet can still meet.
func (d *Dataplane) FlowsOf(port uint32) (found []StoredFlow, err error) {
	timeouts, now := Read[Settings](d.Tables, "settings", uint32(0)).Timeouts, Now()
	for block := uint32(0); err == nil; block++ {
		// A program passes over the rest of the table several times as fast as the agent could.
		block, err = d.runOn("find_flows", binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, port), block))
		if err != nil || int(block) >= d.FlowBlocks() {
			break
		}
		err = d.ReadFlows(int(block), func(flow *StoredFlow) {
			if flow.Owner == port && flow.lives(timeouts, now) {
				found = append(found, *flow)
			}
		})
	}
	return found, err
}

// PackFlows writes flows for another host. Hosts share no clock, so LastSeen counts from now.
func PackFlows(flows []StoredFlow) []byte {
	packed, now := make([]byte, len(flows)*flowSize), Now()
	for i, into := 0, asFlows(packed); i < len(flows); i++ {
		into[i] = flows[i].Flow
		into[i].LastSeen -= now
	}
	return packed
}

// AdoptPortFlows stores those of the packed flows that are the port's, and returns how many. Each is revalidated at its next packet.
func (d *Dataplane) AdoptPortFlows(port uint32, packed []byte) (int, error) {
	generation, err := d.Generation()
	flows, now := slices.DeleteFunc(asFlows(packed), func(flow Flow) bool { return flow.Owner != port }), Now()
	for i := range flows {
		flow := &flows[i]
		flow.LastSeen += now
		flow.Generation, flow.Depends, flow.HopStamp, flow.SourceChecked = generation-1, dependsOnAll, 0, false
	}
	for batch := range slices.Chunk(packed[:len(flows)*flowSize], orderBatch*flowSize) {
		_, runErr := d.runOn("adopt_flows", batch)
		err = errors.Join(err, runErr)
	}
	return len(flows), err
}

// FramesFrom counts what a port has sent while it was watched.
func (t Tables) FramesFrom(port uint32) uint32 { return Read[bpfCounts](t, "tallies", port).Frames }
