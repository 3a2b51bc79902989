package loader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// swapLinks has every device that runs our programs run these instead, and returns once no
// packet is left in the old ones. A role that this version lacks is left for Detach.
func swapLinks(dir string, programs map[string]*ebpf.Program) error {
	links, err := listLinks(dir)
	// The pins are listed by name, so XDP comes last. Replacing it can wait for the kernel, which must not hold up the rest.
	// The other programs deliver through the flood link's, which therefore leads.
	if i := slices.IndexFunc(links, func(l pinnedLink) bool { return l.program() == rolePrograms[RoleFloodLink].ingress }); i > 0 {
		links[0], links[i] = links[i], links[0]
	}
	for _, l := range links {
		if program := programs[l.program()]; program != nil {
			if err := l.swap(dir, program); err != nil {
				return fmt.Errorf("replace the %s program of device %d: %w", l.Role, l.Ifindex, err)
			}
		}
	}
	settle()
	return err
}

// swap attaches nothing anew, and passes over a device that is gone.
func (l pinnedLink) swap(dir string, program *ebpf.Program) error {
	if l.isFilter {
		filter := clsactFilter(l.Ifindex, l.side)
		filter.Fd = program.FD()
		// EINVAL says that the qdisc is gone, and the filter with it.
		if err := netlink.FilterReplace(filter); !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EINVAL) {
			return err
		}
		return nil
	}
	pinned, err := link.LoadPinnedLink(linkPath(dir, l.Attachment, l.side), nil)
	if err != nil {
		return err
	}
	defer pinned.Close()
	if err := pinned.Update(program); !errors.Is(err, unix.ENOLINK) {
		return err
	}
	return nil
}
