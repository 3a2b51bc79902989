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
