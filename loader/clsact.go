package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A fixed handle and priority make a replacement atomic, instead of adding a second filter.
const (
	filterHandle   = 0x4e54
	filterPriority = 1
)

func clsactFilter(ifindex int, side string) *netlink.BpfFilter {
	parent := uint32(netlink.HANDLE_MIN_INGRESS)
	if side == "egress" {
		parent = netlink.HANDLE_MIN_EGRESS
	}
	return &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: ifindex, Parent: parent, Handle: filterHandle, Priority: filterPriority, Protocol: unix.ETH_P_ALL,
		},
		Fd: -1, Name: "neutrino", DirectAction: true,
	}
}

func clsactQdisc(ifindex int) *netlink.Clsact {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

// ownQdisc is a folder in a filter's record, which says that the qdisc was added for it.
const ownQdisc = "qdisc"

// attachClsact attaches where the kernel has no TCX. A filter cannot be pinned, so a
// folder at path records it for a later agent.
func attachClsact(path string, ifindex int, side string, program *ebpf.Program) error {
	if err := netlink.QdiscAdd(clsactQdisc(ifindex)); err == nil {
		path = filepath.Join(path, ownQdisc)
	} else if !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact qdisc: %w", err)
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	filter := clsactFilter(ifindex, side)
	filter.Fd = program.FD()
	if err := netlink.FilterReplace(filter); err != nil {
		return fmt.Errorf("set the %s filter: %w", side, err)
	}
	return nil
}

func detachClsact(path string, ifindex int, side string) error {
	err := netlink.FilterDel(clsactFilter(ifindex, side))
	// These say that the device, its qdisc or the filter is gone already.
	if err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove the %s filter: %w", side, err)
	}
	if exists(filepath.Join(path, ownQdisc)) && !hasFilters(ifindex) {
		_ = netlink.QdiscDel(clsactQdisc(ifindex)) // fails if it is gone already
	}
	return os.RemoveAll(path)
}

func hasFilters(ifindex int) bool {
	device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ifindex}}
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		if filters, err := netlink.FilterList(device, parent); err != nil || len(filters) > 0 {
			return true
		}
	}
	return false
}
