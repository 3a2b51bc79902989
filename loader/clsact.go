package loader

import (
	"errors"
	"fmt"
	"os"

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

// attachClsact attaches where the kernel has no TCX. A filter cannot be pinned, so an
// empty folder at path records it for a later agent.
func attachClsact(path string, ifindex int, side string, program *ebpf.Program) error {
	qdisc := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
	if err := netlink.QdiscAdd(qdisc); err != nil && !errors.Is(err, unix.EEXIST) {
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
	return os.Remove(path)
}
