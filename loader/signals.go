package loader

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

func (d *Dataplane) setSignal(signal bpfSignal, value uint32) error {
	if err := d.maps["signals"].Update(signal, value, ebpf.UpdateAny); err != nil {
		return fmt.Errorf("map signals: %w", err)
	}
	return nil
}

// Generation returns the number that rises with each Revalidate.
func (d *Dataplane) Generation() (generation uint32, err error) {
	err = d.maps["signals"].Lookup(bpfSignalSIGNAL_GENERATION, &generation)
	return generation, err
}

// Revalidate implements Barrier. The epochs go first: a flow that sees the new generation and none of them counts as checked.
func (d *Dataplane) Revalidate(objects []uint32) error {
	var epochs bpfEpochs
	generation, err := d.Generation()
	generation++
	if err = errors.Join(err, d.maps["epochs"].Lookup(uint32(0), &epochs)); err == nil {
		for _, number := range objects {
			// epoch_of in bpf/epoch.h
			epochs.Changed[max(number%uint32(len(epochs.Changed)), min(number, 1))] = generation
		}
		err = d.maps["epochs"].Put(uint32(0), &epochs)
	}
	if err != nil {
		return fmt.Errorf("raise the policy generation: %w", err)
	}
	return d.setSignal(bpfSignalSIGNAL_GENERATION, generation)
}

// dependsOnAll is DEPENDS_ON_ALL of bpf/epoch.h.
const dependsOnAll = 1 << 31

// VIPNumber stands for a VIP among the epochs, as vip_number of bpf/epoch.h has it.
func (k bpfAddressKey) VIPNumber() uint32 {
	return k.Vni*61 + binary.BigEndian.Uint32(k.Ip.Bytes[12:])
}
