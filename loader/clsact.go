package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A fixed handle and priority make a replacement atomic, instead of adding a second filter.
const (
	filterHandle   = 0x4e54
	filterPriority = 1
	standInHandle  = filterHandle + 1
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

// ErrIngressQdisc keeps a device's programs off it before Linux 6.6.
var ErrIngressQdisc = errors.New("another's ingress qdisc leaves no place for an egress filter")

// ownQdisc is a folder in a filter's record, which says that the qdisc was added for it.
const ownQdisc = "qdisc"

// attachClsact attaches where the kernel has no TCX. A filter cannot be pinned, so a
// folder in its link's place records it for a later agent.
func (d *Dataplane) attachClsact(l pinnedLink) error {
	if err := d.filterEvents.open(); err != nil {
		return err
	}
	path := linkPath(d.dir, l.Attachment, l.side)
	switch err := netlink.QdiscAdd(clsactQdisc(l.Ifindex)); {
	case err == nil:
		path = filepath.Join(path, ownQdisc)
	case !errors.Is(err, unix.EEXIST):
		return fmt.Errorf("add a clsact qdisc: %w", err)
	// An ingress qdisc would take an egress filter, and run it at ingress. An empty change tells the two kinds apart.
	case l.side == "egress" && errors.Is(netlink.QdiscChange(clsactQdisc(l.Ifindex)), unix.EINVAL):
		return fmt.Errorf("%w: run `tc qdisc del dev %s ingress`, and stop what adds it", ErrIngressQdisc, deviceName(l.Ifindex))
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	filter := clsactFilter(l.Ifindex, l.side)
	filter.Fd = d.programs[l.program()].FD()
	switch err := netlink.FilterReplace(filter); {
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("another's %[1]s filter has priority %[2]d, which ours needs: see `tc filter show dev %[3]s %[1]s`, and give it a higher number",
			l.side, filterPriority, deviceName(l.Ifindex))
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("another's qdisc shares its %s filters with other devices: see `tc qdisc show dev %s`, and delete the one with a block",
			l.side, deviceName(l.Ifindex))
	case err != nil:
		return fmt.Errorf("set the %s filter: %w", l.side, err)
	case checkClsact(l, 0) == nil:
		return nil
	}
	// Of one priority's filters the newest runs first. A copy filters while ours is added anew.
	standIn := *filter
	standIn.Handle = standInHandle
	err := errors.Join(netlink.FilterReplace(&standIn), netlink.FilterDel(clsactFilter(l.Ifindex, l.side)), netlink.FilterAdd(filter),
		deleteFilter(l.Ifindex, l.side, standInHandle))
	if err != nil {
		return fmt.Errorf("put the %s filter first: %w", l.side, err)
	}
	return checkClsact(l, 0)
}

// checkClsact says why our filter is not the first to run. Unless id is 0, it must have that program.
func checkClsact(l pinnedLink, id ebpf.ProgramID) error {
	ours := clsactFilter(l.Ifindex, l.side)
	filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.Ifindex}}, ours.Parent)
	if err != nil {
		return fmt.Errorf("list the %s filters: %w", l.side, err)
	}
	// Packets start at chain 0, whose filters are listed in the order in which they run.
	filters = slices.DeleteFunc(filters, func(filter netlink.Filter) bool { return filter.Attrs().Chain != nil && *filter.Attrs().Chain != 0 })
	switch slices.IndexFunc(filters, func(filter netlink.Filter) bool {
		found, ok := filter.(*netlink.BpfFilter)
		return ok && found.Handle == ours.Handle && found.Priority == ours.Priority && (id == 0 || found.Id == int(id))
	}) {
	case 0:
		return nil
	case -1:
		return fmt.Errorf("%s has been removed", l.program())
	default:
		return fmt.Errorf("another's %s filter, with the handle %#x, runs before %s", l.side, filters[0].Attrs().Handle, l.program())
	}
}

func deviceName(ifindex int) string {
	if device, err := netlink.LinkByIndex(ifindex); err == nil {
		return device.Attrs().Name
	}
	return "DEVICE"
}

func deleteFilter(ifindex int, side string, handle uint32) error {
	filter := clsactFilter(ifindex, side)
	filter.Handle = handle
	err := netlink.FilterDel(filter)
	// These say that the device, its qdisc or the filter is gone already.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func detachClsact(path string, ifindex int, side string) error {
	if err := errors.Join(deleteFilter(ifindex, side, filterHandle), deleteFilter(ifindex, side, standInHandle)); err != nil {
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
