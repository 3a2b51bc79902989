package loader

import "errors"

const (
	// handoverSeconds is longer than a member's host takes to report a connection.
	handoverSeconds = 1
	// joiningSeconds is for a new edge, which must first be told of all that are open.
	joiningSeconds = 5
)

// HandOver has this host, for a moment, pass the previous one each packet for the frontend that has no choice
// here and does not open a TCP connection. With no previous host, it passes them to the frontend's other edges.
func (d *Dataplane) HandOver(frontend AddressKey, previous uint16) error {
	table, now := kernelTable[AddressKey, bpfHandover]{"handovers", d.maps["handovers"]}, Now()
	var last uint32
	errs := []error{d.maps["signals"].Lookup(bpfSignalSIGNAL_HANDOVER_UNTIL, &last)}
	if last < now {
		ended, err := table.All()
		errs = append(errs, err)
		for key := range ended {
			errs = append(errs, table.Delete(key))
		}
	}
	handover := bpfHandover{Host: uint32(previous), Until: now + handoverSeconds}
	if previous == 0 {
		handover.Until = now + joiningSeconds
	}
	handover.Last = handover.Until + 2*handoverSeconds
	return errors.Join(append(errs, table.Put(frontend, handover), d.setSignal(bpfSignalSIGNAL_HANDOVER_UNTIL, max(last, handover.Last)))...)
}
