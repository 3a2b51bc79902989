package loader

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
)

// orderBatch is ORDER_BATCH of bpf/upkeep.h.
const orderBatch = 24

// runOnBatches runs a program that is never attached, on frames that hold up to orderBatch items each.
func runOnBatches[T any](d *Dataplane, program string, items []T) error {
	for batch := range slices.Chunk(items, orderBatch) {
		orders, err := binary.Append(nil, binary.NativeEndian, batch)
		if err == nil {
			_, err = d.runOn(program, orders)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Dataplane) runOn(program string, orders []byte) (result uint32, err error) {
	const ethernetHeader = 14
	d.running.Lock()
	defer d.running.Unlock()
	if result, err = d.programs[program].Run(&ebpf.RunOptions{Data: append(make([]byte, ethernetHeader, ethernetHeader+len(orders)), orders...)}); err != nil {
		return 0, fmt.Errorf("run %s: %w", program, err)
	}
	return result, nil
}
