package loader

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/ringbuf"
)

// Punt is the programs' request for help; enum punt_kind says which fields each kind sets.
type Punt struct {
	Kind    PuntKind
	Ifindex int
	Router  uint32
	About   AddressKey
	// Frame's TCP or UDP checksum may be unfinished, holding only the pseudo-header's sum.
	Frame []byte
}

// MarkAllowed is the socket mark of a frame that the agent sends on a port's device, to bypass its security groups.
const MarkAllowed = 0x4e540001

// InjectMark is the socket mark of a frame that the agent sends on the flood link, for the
// programs to deliver on the network with this VNI wherever its destination MAC is:
// a port, another host or the physical network. A group MAC reaches all of them.
func InjectMark(vni uint32) uint32 { return 0x4d<<24 | vni }

// ReadPunts calls handle with each punt until ctx ends. There may be only one reader.
func (d *Dataplane) ReadPunts(ctx context.Context, handle func(Punt)) error {
	reader, err := ringbuf.NewReader(d.maps["punts"])
	if err != nil {
		return fmt.Errorf("map punts: %w", err)
	}
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { _ = reader.Close() })()
	for {
		record, err := reader.Read()
		if ctx.Err() != nil {
			return nil
		}
		var header bpfPunt
		var size int
		if err == nil {
			size, err = binary.Decode(record.RawSample, binary.NativeEndian, &header)
		}
		if err != nil {
			return fmt.Errorf("map punts: %w", err)
		}
		handle(Punt{header.Kind, int(header.Ifindex), header.Router, header.About, record.RawSample[size:][:header.Length]})
	}
}
