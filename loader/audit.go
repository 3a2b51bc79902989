package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Displaced returns the attachments whose programs someone has removed, or put another before, since Attach.
// The next Attach repairs them. It is cheap enough to call every few seconds.
func (d *Dataplane) Displaced() (displaced []Attachment) {
	changed, all := d.filterEvents.take()
	for attachment, hook := range d.attached {
		// Filters are dear to list, but the kernel announces their changes. It announces none of TCX.
		if hook == HookClsact && !all && !changed[attachment.Ifindex] {
			continue
		}
		for _, l := range linksOf(attachment, hook) {
			if err := l.check(d.dir, d.programID(l.program())); err != nil {
				if !errors.Is(err, unix.ENODEV) {
					d.log.Warn("a device's program was displaced", "role", l.Role, "ifindex", l.Ifindex, "cause", err)
				}
				delete(d.attached, attachment)
				displaced = append(displaced, attachment)
				break
			}
		}
	}
	return displaced
}

// Displaced says what is wrong with each recorded attachment whose programs are not the first to run.
func (v *View) Displaced() (map[Attachment]error, error) {
	links, err := listLinks(v.pins.dir)
	displaced := map[Attachment]error{}
	for _, l := range links {
		var id ebpf.ProgramID
		if info, err := l.info(v.pins.dir); err == nil {
			id = info.Program
		}
		if err := l.check(v.pins.dir, id); err != nil {
			displaced[l.Attachment] = err
		}
	}
	return displaced, err
}

// check says why the program with this id is not the first to run.
func (l pinnedLink) check(dir string, id ebpf.ProgramID) error {
	switch {
	case l.isFilter:
		return checkClsact(l, id)
	case l.Role != RoleXDP:
		return checkTCX(l, id)
	}
	if info, err := l.info(dir); err != nil || info.XDP() == nil || info.XDP().Ifindex == 0 {
		return fmt.Errorf("%s has been removed", l.program())
	}
	return nil
}

func (d *Dataplane) programID(name string) ebpf.ProgramID {
	if d.programIDs[name] == 0 {
		if info, err := d.programs[name].Info(); err == nil {
			d.programIDs[name], _ = info.ID()
		}
	}
	return d.programIDs[name]
}

// filterEvents is a netlink socket that hears of changes to devices, qdiscs and filters. The zero value is not open.
type filterEvents struct{ fd int }

func (e *filterEvents) open() error {
	if e.fd != 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open a netlink socket: %w", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK | unix.RTMGRP_TC}); err != nil {
		_ = unix.Close(fd)
		return fmt.Errorf("subscribe to changes of filters: %w", err)
	}
	e.fd = fd
	return nil
}

// take returns the devices that events have named since the last call, or all if some events were lost.
func (e *filterEvents) take() (changed map[int]bool, all bool) {
	if e.fd == 0 {
		return nil, true
	}
	// The ifindex has the same place in a link's message and in a filter's.
	const ifindexAt, ifindexEnd = 4, 8
	changed, buffer := map[int]bool{}, make([]byte, 32<<10)
	for {
		size, err := unix.Read(e.fd, buffer)
		if errors.Is(err, unix.ENOBUFS) {
			all = true
			continue
		} else if err != nil {
			return changed, all || !errors.Is(err, unix.EAGAIN)
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:size])
		all = all || err != nil
		for _, message := range messages {
			if len(message.Data) >= ifindexEnd {
				changed[int(binary.NativeEndian.Uint32(message.Data[ifindexAt:]))] = true
			}
		}
	}
}

func (e *filterEvents) close() {
	if e.fd != 0 {
		_ = unix.Close(e.fd)
		e.fd = 0
	}
}
