package loader

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/ringbuf"
)

// Punt is the programs' request for help; enum punt_kind says which fields each kind sets.
type Punt struct {
	Kind     PuntKind
	Ifindex  int
	Router   uint32
	About    AddressKey
	Fragment FragmentKey
	// Tenant is the same for all of one project's ports. From a physical network it is the router, if any.
	Tenant uint32
	// Frame's TCP or UDP checksum may be unfinished, holding only the pseudo-header's sum.
	Frame []byte
}

// The socket marks of a frame that the agent sends on a port's device.
const (
	// MarkAllowed bypasses the port's security groups.
	MarkAllowed = 0x4e540001
	// MarkReturned has the frame handled as if the workload had sent it.
	MarkReturned = 0x4e540010
)

// InjectMark is the socket mark of a frame that the agent sends on the flood link, for the
// programs to deliver on the network with this VNI wherever its destination MAC is:
// a port, another host or the physical network. A group MAC reaches all of them.
func InjectMark(vni uint32) uint32 { return 0x4d<<24 | vni }

// ReceivedMark is the same for a frame that the programs take as if that network's uplink had received it.
func ReceivedMark(vni uint32) uint32 { return 0x49<<24 | vni }

// MaxIfindex is the highest that a port's device may have, since it must fit in a mark.
const MaxIfindex = 1<<24 - 1

// PassedMark is on each frame that the program of a port's device leaves to Open vSwitch.
func PassedMark(ifindex int) uint32 { return 0x4a<<24 | uint32(ifindex) }

// SwitchedMark is on a frame that Open vSwitch sends on the flood link, for the programs to filter and give to that port.
func SwitchedMark(ifindex int) uint32 { return 0x4b<<24 | uint32(ifindex) }

// TrustedMark does the same for a frame that the agent sends on the flood link, and which may bear reserved MACs.
func TrustedMark(ifindex int) uint32 { return 0x4c<<24 | uint32(ifindex) }

// SteeredMAC is the source of a frame, sent with TrustedMark, that is for a frontend on the network with this VNI.
func SteeredMAC(vni uint32) []byte {
	return []byte{0x0e, 0x4e, 0x54, byte(vni >> 16), byte(vni >> 8), byte(vni)}
}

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
		tenant := header.Router
		if port := new(Port); d.maps["ports"].Lookup(header.Ifindex, port) == nil {
			tenant = cmp.Or(port.Project, port.Number)
		}
		handle(Punt{header.Kind, int(header.Ifindex), header.Router, header.About, header.Fragment, tenant, record.RawSample[size:][:header.Length]})
	}
}
