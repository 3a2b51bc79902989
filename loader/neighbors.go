package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

// Neighbors is the table of learnt MACs, which the programs write too. An unresolved
// entry asks them to learn that address.
func (d *Dataplane) Neighbors() Table[AddressKey, Neighbor] {
	return kernelTable[AddressKey, Neighbor]{"neighbors", d.maps["neighbors"]}
}

// Neighbor reads one entry of Neighbors. An absent one is zero, and so unresolved.
func (d *Dataplane) Neighbor(key AddressKey) (Neighbor, error) {
	var neighbor Neighbor
	if err := d.maps["neighbors"].Lookup(&key, &neighbor); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return neighbor, fmt.Errorf("map neighbors: %w", err)
	}
	return neighbor, nil
}
