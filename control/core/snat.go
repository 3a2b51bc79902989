package core

import (
	"errors"
	"fmt"

	"neutrino/control/model"
	"neutrino/control/store"
)

// DefaultSNATPorts leaves out the privileged ports.
var DefaultSNATPorts = model.PortRange{Min: 1024, Max: 65535}

// snatReservePart is the part of a router's ports that the busy cannot borrow.
const snatReservePart = 8

// snatBlocks returns the whole blocks within a range of ports.
func snatBlocks(ports model.PortRange) (first, count int) {
	first = (int(ports.Min) + model.SNATBlockSize - 1) / model.SNATBlockSize
	return first, (int(ports.Max)+1)/model.SNATBlockSize - first
}

func checkSNATPorts(ports model.PortRange) error {
	if _, count := snatBlocks(ports); count < 1 || ports.Min < DefaultSNATPorts.Min {
		return fmt.Errorf("the SNAT ports %d-%d must lie above 1023 and hold a block of %d that begins at a multiple of %[3]d, such as 1024-1087",
			ports.Min, ports.Max, model.SNATBlockSize)
	}
	return nil
}

// lendableSlices returns the whole slices within the range of ports.
func lendableSlices(tx *Tx) (set model.SliceSet) {
	ports := ConfigOf(tx).SNATPorts
	for slice := (int(ports.Min) + model.SliceSize - 1) / model.SliceSize; slice < (int(ports.Max)+1)/model.SliceSize; slice++ {
		set.Add(slice)
	}
	return set
}

// countWithoutSNAT counts the ports that can get no public port.
func countWithoutSNAT(tx *Tx) (int, error) {
	count, countErr := snatLeases.Count(tx, keyUnserved)
	short, err := snatShares.List(tx, store.Query{Key: keyUnserved})
	for _, shares := range short {
		for _, share := range shares.Shares {
			count += share.waiting()
		}
	}
	return count, errors.Join(countErr, err)
}
