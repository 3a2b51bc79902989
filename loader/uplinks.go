package loader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
)

// XDPAbilities is what an uplink's drivers can do with XDP's frames. bpf/tables/uplinks.h says what each field means.
type XDPAbilities = bpfXdpAbilities

// Uplink is a NIC or a bond, as the programs must know it.
type Uplink struct {
	Ifindex int
	// Members are those of a bond whose frames it accepts.
	Members []int
	XDP     XDPAbilities
}

// UplinkCounts is how many packets each hook has acted on. One counts at the first hook that did, and the host's own at none.
type UplinkCounts struct {
	XDPSteered  uint64 `json:"xdp_steered"`
	XDPStripped uint64 `json:"xdp_stripped"`
	XDPDropped  uint64 `json:"xdp_dropped"`
	TC          uint64 `json:"tc"`
}

// SetUplinks replaces the list of uplinks. One that stays keeps its counts. On a device that is not listed, XDP sends nothing.
func (d *Dataplane) SetUplinks(uplinks []Uplink) error {
	var old, next bpfUplinks
	if err := d.maps["uplinks"].Lookup(uint32(0), &old); err != nil {
		return fmt.Errorf("map uplinks: %w", err)
	}
	var failures error
	for _, uplink := range uplinks {
		own := 0
		for _, ifindex := range append([]int{uplink.Ifindex}, uplink.Members...) {
			place := placeFor(&old, &next, uint32(ifindex))
			if place == 0 {
				failures = fmt.Errorf("a host can have %d uplinks and members of bonds: use fewer", len(next.Devices)-1)
				break
			}
			if ifindex == uplink.Ifindex {
				own = place
			}
			device := &next.Devices[place]
			device.Ifindex, device.Uplink, device.Place, device.Xdp = uint32(ifindex), uint32(uplink.Ifindex), uint8(own), uplink.XDP
		}
		if own != 0 && old.Devices[own].Uplink != uint32(uplink.Ifindex) {
			failures = errors.Join(failures, d.maps["uplink_counts"].Put(uint32(own), make([]bpfUplinkCounts, ebpf.MustPossibleCPU())))
		}
	}
	if next == old {
		return failures
	}
	return errors.Join(failures, d.maps["uplinks"].Put(uint32(0), &next))
}

// placeFor takes no place that is just being given up, since a packet could read half of each entry. It returns 0 for none.
func placeFor(old, next *bpfUplinks, ifindex uint32) int {
	free := 0
	for place := len(old.Devices) - 1; place > 0; place-- {
		if old.Devices[place].Ifindex == ifindex {
			return place
		} else if old.Devices[place].Ifindex == 0 && next.Devices[place].Ifindex == 0 {
			free = place
		}
	}
	return free
}

// UplinkCounts returns those of each uplink, by its ifindex.
func (d *Dataplane) UplinkCounts() (map[int]UplinkCounts, error) {
	var listed bpfUplinks
	if err := d.maps["uplinks"].Lookup(uint32(0), &listed); err != nil {
		return nil, fmt.Errorf("map uplinks: %w", err)
	}
	all := map[int]UplinkCounts{}
	for device := range slices.Values(listed.Devices[:]) {
		if device.Ifindex == 0 || device.Ifindex != device.Uplink {
			continue
		}
		var perCPU []bpfUplinkCounts
		if err := d.maps["uplink_counts"].Lookup(uint32(device.Place), &perCPU); err != nil {
			return nil, fmt.Errorf("map uplink_counts: %w", err)
		}
		var sum UplinkCounts
		for _, c := range perCPU {
			sum = UplinkCounts{sum.XDPSteered + c.XdpSteered, sum.XDPStripped + c.XdpStripped, sum.XDPDropped + c.XdpDropped, sum.TC + c.Tc}
		}
		all[int(device.Ifindex)] = sum
	}
	return all, nil
}
