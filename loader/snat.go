package loader

// The constants of bpf/tables/snat.h.
const (
	// SNATHere stands for this host in SNATHosts, whose first entry is for FirstSlice.
	SNATHere   = 0x7fff
	FirstSlice = 64
	sliceSize  = len(Slice{}.Slots)
)

// Holdings has the slices that each port holds and, under port 0, those of all. Only an empty one may be deleted.
func (t Tables) Holdings() Table[SNATLeaseKey, SNATHolding] {
	return TableOf[SNATLeaseKey, SNATHolding](t, "snat_holdings")
}

// HeldSlices returns those of a router that any port of this host holds.
func (t Tables) HeldSlices(router uint32) SliceSet { return t.SlicesOf(0, router) }

// SlicesOf returns those that one port holds.
func (t Tables) SlicesOf(port, router uint32) SliceSet {
	return Read[SNATHolding](t, "snat_holdings", SNATLeaseKey{Port: port, Router: router}).Slices
}

// Slices returns every slice that a port holds.
func (t Tables) Slices() (map[SliceKey]Slice, error) {
	return TableOf[SliceKey, Slice](t, "snat_slices").All()
}

// RoomForSlices is how many the ports of all routers can hold.
func (t Tables) RoomForSlices() int { return t.Room("snat_slices") }

// TendSlices carries out the orders in turn.
func (d *Dataplane) TendSlices(orders []SliceOrder) error {
	return runOnBatches(d, "tend_slices", orders)
}

// Slice names that of a flow with SNAT.
func (f *bpfFlow) Slice() SliceKey {
	key := SliceKey{Router: f.Object, Slice: uint32(int(f.Wire.LocalPort) / sliceSize)}
	if key.Router == 0 {
		key.Router = f.Router
	}
	return key
}
