package wiring

import (
	"fmt"
	"slices"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/loader"
)

// uplink is all that decides how one is set up.
type uplink struct {
	name        string
	ifindex     int
	promiscuous bool
	// members lists a bond's, since a new one must be prepared too.
	members string
}

// readyUplink is one that has been set up.
type readyUplink struct {
	status local.UplinkStatus
	xdp    loader.XDPAbilities
}

func (r *Reconciler) attachUplinks(p *pass, facts ovs.Facts, desired Desired) {
	wanted := map[int]uplink{}
	for _, link := range slices.Concat(desired.Underlay, desired.Exits) {
		wanted[link.Ifindex] = uplink{name: link.Name, ifindex: link.Ifindex}
	}
	for name, link := range facts.Physical {
		if link.UplinkIfindex == 0 {
			p.Uplinks = append(p.Uplinks, local.UplinkStatus{Name: link.Uplink, Problem: "there is no such device: create it, or correct physical_interfaces"})
			continue
		}
		wanted[link.UplinkIfindex] = uplink{name: link.Uplink, ifindex: link.UplinkIfindex, promiscuous: true}
		p.Physical[name] = state.PhysicalLink{Ifindex: uint32(link.UplinkIfindex), LegIfindex: uint32(link.LegIfindex)}
		if _, err := r.attach(p, loader.RoleLeg, link.LegIfindex); err != nil {
			p.fail(fmt.Errorf("the leg of uplink %s: %w", link.Uplink, err))
		}
	}
	known := r.uplinks
	r.uplinks = map[uplink]readyUplink{}
	var listed []loader.Uplink
	for _, link := range wanted {
		members, err := r.devices.Members(link.ifindex)
		p.fail(err)
		var receiving []int
		for _, member := range members {
			if link.members += fmt.Sprint(member.Ifindex, " "); !member.Backup {
				receiving = append(receiving, member.Ifindex)
			}
		}
		ready, done := known[link]
		if !done || ready.status.Problem != "" {
			ready = r.attachUplink(p, link)
		}
		p.attached[loader.Attachment{Role: loader.RoleUplink, Ifindex: link.ifindex}] = true
		p.attached[loader.Attachment{Role: loader.RoleXDP, Ifindex: link.ifindex}] = ready.status.Hook == loader.HookXDP || ready.status.Problem != ""
		r.uplinks[link], p.Uplinks = ready, append(p.Uplinks, ready.status)
		if ready.status.Hook != loader.HookXDP {
			receiving = nil // XDP may be there still, and a new member strip its tags.
		}
		listed = append(listed, loader.Uplink{Ifindex: link.ifindex, Members: receiving, XDP: ready.xdp})
	}
	p.fail(r.programs.SetUplinks(listed))
	if i := slices.IndexFunc(desired.Exits, func(exit hostnet.Uplink) bool {
		return slices.ContainsFunc(p.Uplinks, func(status local.UplinkStatus) bool { return status.Name == exit.Name && status.Hook != "" })
	}); i >= 0 {
		for _, name := range desired.Routed {
			p.Physical[name] = state.PhysicalLink{Ifindex: uint32(desired.Exits[i].Ifindex), VLAN: desired.Exits[i].VLAN, Routed: true}
		}
	}
}

func (r *Reconciler) attachUplink(p *pass, link uplink) (ready readyUplink) {
	status := &ready.status
	status.Name = link.name
	stripsTags, err := r.devices.PrepareUplink(link.name, link.promiscuous)
	if err == nil {
		// XDP leaves some frames for TC to finish, so TC comes first.
		status.Hook, err = r.attach(p, loader.RoleUplink, link.ifindex)
	}
	switch {
	case err != nil:
	case r.hook == config.HookTC:
		status.WhyNotXDP = "hook is set to tc"
	case stripsTags:
		status.WhyNotXDP = "the hardware strips VLAN tags before XDP sees them"
	default:
		if hook, refusal := r.attach(p, loader.RoleXDP, link.ifindex); refusal != nil {
			status.WhyNotXDP = refusal.Error()
		} else {
			status.Hook = hook
			ready.xdp, err = r.devices.XDPAbilities(link.name)
			status.XDPLimit = limitOf(ready.xdp)
		}
	}
	if err != nil {
		status.Problem = err.Error()
		p.fail(fmt.Errorf("uplink %s: %w", link.name, err))
	}
	return ready
}

func limitOf(xdp loader.XDPAbilities) string {
	switch {
	case !xdp.Turns:
		return "its driver cannot send XDP's frames, so TC steers into tunnels"
	case !xdp.Redirects || !xdp.Sends:
		return "its driver cannot exchange XDP's frames with another uplink, so TC steers between them"
	}
	return ""
}

// chooseMerging returns the socket by which the kernel is to merge tunnelled TCP, and leaves the merger out once it does.
// That is the faster way, but it takes the port on all of the host's addresses, and helps a guest only on a recent kernel.
func (r *Reconciler) chooseMerging(p *pass, desired Desired, socketIfindex int) ovs.Socket {
	atTC := slices.ContainsFunc(p.Uplinks, func(status local.UplinkStatus) bool {
		return status.Hook != loader.HookXDP && slices.ContainsFunc(desired.Underlay, func(link hostnet.Uplink) bool { return link.Name == status.Name })
	})
	if atTC && p.Merger.Near != 0 {
		p.MergedBy = ovs.MergerDevice
	}
	if !atTC || !r.programs.CanUnmarkTunnels() {
		return ovs.Socket{}
	}
	// As a leg that leads nowhere, the device drops what strangers send to its port.
	if _, err := r.attach(p, loader.RoleLeg, socketIfindex); socketIfindex != 0 && err == nil {
		p.Merger.Near, p.MergedBy = 0, ovs.SocketDevice
	}
	return ovs.Socket{Type: desired.TunnelType, Local: desired.LocalIP}
}
