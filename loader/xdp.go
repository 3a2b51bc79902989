package loader

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const xdpProgram = "uplink_xdp"

func (d *Dataplane) attachXDP(attachment Attachment) error {
	program := d.programs[xdpProgram]
	err := replaceLink(linkPath(d.dir, attachment, "ingress"), program, func() (link.Link, error) {
		return link.AttachXDP(link.XDPOptions{Program: program, Interface: attachment.Ifindex, Flags: link.XDPDriverMode})
	})
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("the driver has no native XDP, or none with these settings: %w", explainRefusal(attachment.Ifindex, program, err))
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		return fmt.Errorf("the device, or a member of it, runs another XDP program: %w", err)
	case err != nil:
		if reason := explainRefusal(attachment.Ifindex, program, err); errors.Unwrap(reason) != nil { // more than a number
			return fmt.Errorf("the driver refuses: %w", reason)
		}
		return fmt.Errorf("the driver refuses, and does not say why: see `dmesg`, and look for a large MTU, SR-IOV, DCB or more queues than it can double: %w", err)
	}
	// Only now may TC trust the verdicts that XDP writes into frames.
	ifindex := uint32(attachment.Ifindex)
	if err := d.maps["xdp_uplinks"].Put(ifindex, ifindex); err != nil {
		return errors.Join(fmt.Errorf("map xdp_uplinks: %w", err), d.Detach(attachment))
	}
	return nil
}

// explainRefusal asks again by netlink, the only way on which the kernel passes on the driver's reason.
func explainRefusal(ifindex int, program *ebpf.Program, refusal error) error {
	const noProgram = -1
	if err := setXDP(ifindex, program.FD(), unix.XDP_FLAGS_UPDATE_IF_NOEXIST); err != nil {
		return err
	}
	return cmp.Or(setXDP(ifindex, noProgram, 0), refusal)
}

func setXDP(ifindex, fd int, flags uint32) error {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer socket.Close()
	if err := socket.SetExtAck(true); err != nil {
		return err
	}
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	device, xdp := nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewRtAttr(unix.IFLA_XDP|unix.NLA_F_NESTED, nil)
	device.Index = int32(ifindex)
	xdp.AddRtAttr(nl.IFLA_XDP_FD, nl.Uint32Attr(uint32(fd)))
	xdp.AddRtAttr(nl.IFLA_XDP_FLAGS, nl.Uint32Attr(flags|unix.XDP_FLAGS_DRV_MODE))
	request.AddData(device)
	request.AddData(xdp)
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// replaceLink points the pinned link at program. It attaches anew if there is no such
// link, or if its device is gone.
func replaceLink(path string, program *ebpf.Program, attach func() (link.Link, error)) error {
	if pinned, err := link.LoadPinnedLink(path, nil); err == nil {
		defer pinned.Close()
		if pinned.Update(program) == nil {
			return nil
		}
		if err := pinned.Unpin(); err != nil {
			return err
		}
	}
	created, err := attach()
	if err != nil {
		return err
	}
	return errors.Join(created.Pin(path), created.Close())
}
