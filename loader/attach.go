package loader

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
)

// Role is what a device is for, which decides the programs that it runs.
type Role string

// The roles.
const (
	RolePort Role = "port"
	// RoleLeg is the veth that stands in for a port or an uplink in Open vSwitch.
	RoleLeg Role = "leg"
	// RoleFloodLink is the veth between br-int and the tunnels.
	RoleFloodLink Role = "trunk"
	// RoleUplink runs at TC alone.
	RoleUplink Role = "uplink"
	// RoleMerger is the far end of the veth that merges tunnelled TCP.
	RoleMerger Role = "merger"
	// RoleXDP puts native XDP in front of a device that also has RoleUplink.
	RoleXDP Role = "xdp"
)

// rolePrograms are each role's ingress and egress programs.
var rolePrograms = map[Role]struct{ ingress, egress string }{
	RolePort:      {"from_port", "to_port"},
	RoleLeg:       {"from_leg", ""},
	RoleFloodLink: {"from_trunk", "to_trunk"},
	RoleUplink:    {"from_uplink", ""},
	RoleMerger:    {"from_uplink", ""},
}

// Hook is how a program is attached.
type Hook string

// The hooks. HookClsact stands in for HookTCX before Linux 6.6.
const (
	HookXDP    Hook = "xdp"
	HookTCX    Hook = "tcx"
	HookClsact Hook = "clsact"
)

// Attachment is a device, in the caller's network namespace, in a role.
type Attachment struct {
	Role    Role
	Ifindex int
}

// Attach makes the device run this version's programs for the role, before any of another's.
// Programs of ours that it already runs are replaced with no gap. Attaching twice costs nothing.
// An error for RoleXDP says why native XDP is unavailable; the uplink still works at TC.
func (d *Dataplane) Attach(attachment Attachment) (hook Hook, err error) {
	if hook, ok := d.attached[attachment]; ok {
		return hook, nil
	}
	if attachment.Role == RoleXDP {
		hook, err = HookXDP, d.attachXDP(attachment)
	} else {
		hook, err = d.attachTC(attachment)
	}
	if err != nil {
		return "", fmt.Errorf("attach the %s programs to device %d: %w", attachment.Role, attachment.Ifindex, err)
	}
	d.attached[attachment] = hook
	return hook, nil
}

// attachTC goes on after a side has failed, since even one program keeps frames from the host's own stack.
func (d *Dataplane) attachTC(attachment Attachment) (hook Hook, failure error) {
	hook = HookTCX
	for _, l := range linksOf(attachment, hook) {
		err := d.attachTCX(l)
		if errors.Is(err, ebpf.ErrNotSupported) {
			hook, err = HookClsact, d.attachClsact(l)
		}
		failure = cmp.Or(failure, err)
	}
	return hook, failure
}

// Detach removes the role's programs from the device, which may be gone already.
func (d *Dataplane) Detach(attachment Attachment) error {
	var errs []error
	delete(d.attached, attachment)
	if attachment.Role == RoleXDP {
		if err := d.maps["xdp_uplinks"].Delete(uint32(attachment.Ifindex)); !errors.Is(err, ebpf.ErrKeyNotExist) {
			errs = append(errs, err)
		}
	}
	errs = append(errs, unlink(d.dir, attachment))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("detach the %s programs from device %d: %w", attachment.Role, attachment.Ifindex, err)
	}
	return nil
}

// Attachments lists what is attached, by this process or an earlier one.
func (d *Dataplane) Attachments() (map[Attachment]bool, error) {
	links, err := listLinks(d.dir)
	found := map[Attachment]bool{}
	for _, l := range links {
		found[l.Attachment] = true
	}
	return found, err
}

// Recheck makes the next Attach of each device ask the kernel again, and so repair a
// program that someone else has removed.
func (d *Dataplane) Recheck() { clear(d.attached) }
