//go:build root

package loader

import (
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// isolate moves the test to a new network namespace. Its thread stays locked, and so ends with it.
func isolate(t *testing.T) {
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
}

func addVeth(t *testing.T, ifindex int) netlink.Link {
	device := netlink.NewVeth(netlink.NewLinkAttrs())
	device.Name, device.PeerName, device.Index = "device", "peer", ifindex
	must(t, netlink.LinkAdd(device))
	return device
}

// running returns the ids of all the programs on a device, however they are attached.
func running(t *testing.T, ifindex int) (ids []ebpf.ProgramID) {
	device, err := netlink.LinkByIndex(ifindex)
	must(t, err)
	if xdp := device.Attrs().Xdp; xdp != nil && xdp.Attached {
		ids = append(ids, ebpf.ProgramID(xdp.ProgId))
	}
	for tcx, parent := range map[ebpf.AttachType]uint32{ebpf.AttachTCXIngress: netlink.HANDLE_MIN_INGRESS, ebpf.AttachTCXEgress: netlink.HANDLE_MIN_EGRESS} {
		// This fails where there is no TCX.
		if found, err := link.QueryPrograms(link.QueryOptions{Target: ifindex, Attach: tcx}); err == nil {
			for _, program := range found.Programs {
				ids = append(ids, program.ID)
			}
		}
		filters, err := netlink.FilterList(device, parent)
		must(t, err)
		for _, filter := range filters {
			ids = append(ids, ebpf.ProgramID(filter.(*netlink.BpfFilter).Id))
		}
	}
	slices.Sort(ids)
	return ids
}

func (d *Dataplane) ids(t *testing.T, names ...string) (ids []ebpf.ProgramID) {
	for _, name := range names {
		info, err := d.programs[name].Info()
		must(t, err)
		id, _ := info.ID()
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

func runs(t *testing.T, ifindex int, when string, want []ebpf.ProgramID) {
	t.Helper()
	if got := running(t, ifindex); !slices.Equal(got, want) {
		t.Fatalf("%s, the device runs programs %v, want %v", when, got, want)
	}
}

func TestKernelAttachReplaceAndDetach(t *testing.T) {
	const ifindex = 70
	isolate(t)
	device, options := addVeth(t, ifindex), newOptions(t)
	wanted := map[Attachment]bool{{RolePort, ifindex}: true, {RoleXDP, ifindex}: true}
	attach := func(d *Dataplane) []ebpf.ProgramID {
		for attachment := range wanted {
			_, err := d.Attach(attachment)
			must(t, err)
		}
		return d.ids(t, "from_port", "to_port", "uplink_xdp")
	}
	first := open(t, options)
	old := attach(first)
	first.Close()

	second := open(t, options)
	runs(t, ifindex, "after a restart", old)
	if found, err := second.Attachments(); err != nil || !maps.Equal(found, wanted) {
		t.Fatalf("found the attachments %v, with error %v", found, err)
	}
	runs(t, ifindex, "once replaced", attach(second))

	must(t, netlink.LinkDel(device))
	addVeth(t, ifindex)
	second.Recheck()
	runs(t, ifindex, "on a new device with the old one's index", attach(second))

	for range 2 {
		for attachment := range wanted {
			must(t, second.Detach(attachment))
		}
		runs(t, ifindex, "once detached", nil)
	}
	runs(t, ifindex, "attached again", attach(second))

	must(t, netlink.LinkDel(device))
	for attachment := range wanted {
		must(t, second.Detach(attachment))
	}
	if _, err := second.Attach(Attachment{RolePort, ifindex}); err == nil {
		t.Error("attached to a device that is gone")
	}
	if found, err := second.Attachments(); err != nil || len(found) > 0 {
		t.Errorf("found the attachments %v, with error %v", found, err)
	}
}
