package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/loader"
)

// stage is how far a starting agent has come.
type stage uint8

const (
	// stageWatch changes nothing that carries traffic: the replica is not complete yet.
	stageWatch stage = iota
	// stageAttach attaches programs and assigns VLANs, which the first plans need.
	stageAttach
	// stageAdmit follows the first flush. Only now is anything removed.
	stageAdmit
)

// wish is what the loop wants of the switch and the devices.
type wish struct {
	serial uint64
	stage  stage
	// recheck rises with each full sync.
	recheck  uint64
	desired  ovs.Desired
	underlay []hostnet.Uplink
}

// survey is what the wirer found, and made of a wish.
type survey struct {
	serial   uint64
	datapath ovs.Datapath
	trunk    uint32
	physical map[string]state.PhysicalLink
	plugs    map[string]state.Plug
	devices  map[string]state.Device
	vlans    map[string]uint16
	uplinks  []UplinkStatus
	// numbered means that each of the wish's networks has the VLAN that it can get.
	numbered bool
	err      error
}

// wirer drives the switch and attaches the programs. It has its own goroutine, since
// Open vSwitch can take seconds to answer.
type wirer struct {
	Edges
	hook    Hook
	wish    atomic.Pointer[wish]
	wake    signal
	deliver func(survey)

	recheck uint64
	vlans   map[string]uint16
	// admitted has the ifindex of each port that the switch was last known to admit.
	admitted map[string]int
	// These spare the kernel a question on every pass. A full sync forgets them.
	peered  map[int]bool
	uplinks map[uplink]UplinkStatus
}

type uplink struct {
	name        string
	ifindex     int
	promiscuous bool
}

func (w *wirer) run(ctx context.Context) {
	for {
		found := w.pass(ctx, *w.wish.Load())
		if ctx.Err() != nil {
			return
		}
		w.deliver(found)
		var retry <-chan time.Time
		if found.err != nil {
			retry = time.After(lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-w.Switch.Changed():
		case <-retry:
		}
	}
}

// pass is one round of work, in the order that keeps a port closed until it is filtered.
type pass struct {
	survey
	attached map[loader.Attachment]bool
}

// fail keeps the first error, which is usually the cause of the rest.
func (p *pass) fail(err error) { p.err = cmp.Or(p.err, err) }

func (w *wirer) pass(ctx context.Context, wish wish) survey {
	if wish.recheck != w.recheck || w.uplinks == nil {
		w.recheck, w.uplinks, w.peered = wish.recheck, map[uplink]UplinkStatus{}, map[int]bool{}
		w.Switch.Recheck()
		w.Dataplane.Distrust()
	}
	facts, syncErr := w.Switch.Sync(ctx)
	p := &pass{attached: map[loader.Attachment]bool{}, survey: survey{
		serial: wish.serial, err: syncErr, datapath: facts.Datapath, trunk: uint32(facts.TrunkIfindex),
		physical: map[string]state.PhysicalLink{}, plugs: map[string]state.Plug{}, devices: map[string]state.Device{},
	}}
	for id, device := range facts.Devices {
		p.plugs[id] = state.Plug{Problem: device.Problem}
	}
	if wish.stage == stageWatch || facts.Datapath == "" {
		return p.survey
	}
	w.attachUplinks(p, facts, wish.underlay)
	w.attachPorts(p, facts.Devices)
	w.assignVLANs(ctx, p, wish.desired)
	if wish.stage == stageAdmit {
		w.admit(ctx, p, wish.desired)
	}
	for id, ifindex := range w.admitted {
		if plug, plugged := p.plugs[id]; plugged && int(p.devices[id].Ifindex) == ifindex {
			plug.Admitted = true
			p.plugs[id] = plug
		}
	}
	return p.survey
}

func (w *wirer) attach(p *pass, role loader.Role, ifindex int) (loader.Hook, error) {
	if ifindex == 0 {
		return "", nil
	}
	attachment := loader.Attachment{Role: role, Ifindex: ifindex}
	p.attached[attachment] = true
	return w.Dataplane.Attach(attachment)
}

func (w *wirer) attachPorts(p *pass, devices map[string]ovs.Device) {
	peered := make(map[int]bool, len(devices))
	for id, device := range devices {
		// A device with a problem gets the programs too: with no entry, they pass nothing.
		_, err := w.attach(p, loader.RolePort, device.Ifindex)
		if err == nil {
			_, err = w.attach(p, loader.RoleLeg, device.LegIfindex)
		}
		if device.Problem != "" {
			continue
		}
		hasPeer, known := w.peered[device.Ifindex]
		if err == nil && !known {
			hasPeer, err = w.Links.HasPeer(device.Ifindex)
		}
		if err != nil {
			p.plugs[id] = state.Plug{Problem: fmt.Sprintf("device %s: %v", device.Name, err)}
			p.fail(fmt.Errorf("device %s: %w", device.Name, err))
			continue
		}
		peered[device.Ifindex] = hasPeer
		p.devices[id] = state.Device{Ifindex: uint32(device.Ifindex), LegIfindex: uint32(device.LegIfindex), HasPeer: hasPeer}
	}
	w.peered = peered
}

func (w *wirer) attachUplinks(p *pass, facts ovs.Facts, underlay []hostnet.Uplink) {
	_, err := w.attach(p, loader.RoleTrunk, facts.TrunkIfindex)
	p.fail(err)
	wanted := map[int]uplink{}
	for _, link := range underlay {
		wanted[link.Ifindex] = uplink{link.Name, link.Ifindex, false}
	}
	for name, link := range facts.Physical {
		if link.UplinkIfindex == 0 {
			p.uplinks = append(p.uplinks, UplinkStatus{Name: link.Uplink, Problem: "there is no such device: create it, or correct physical_interfaces"})
			continue
		}
		wanted[link.UplinkIfindex] = uplink{link.Uplink, link.UplinkIfindex, true}
		p.physical[name] = state.PhysicalLink{Ifindex: uint32(link.UplinkIfindex), LegIfindex: uint32(link.LegIfindex)}
		_, err := w.attach(p, loader.RoleLeg, link.LegIfindex)
		p.fail(err)
	}
	known := w.uplinks
	w.uplinks = map[uplink]UplinkStatus{}
	for _, link := range wanted {
		status, done := known[link]
		if !done || status.Problem != "" {
			status = w.attachUplink(p, link)
		}
		p.attached[loader.Attachment{Role: loader.RoleUplink, Ifindex: link.ifindex}] = true
		p.attached[loader.Attachment{Role: loader.RoleXDP, Ifindex: link.ifindex}] = status.Hook == loader.HookXDP || status.Problem != ""
		w.uplinks[link], p.uplinks = status, append(p.uplinks, status)
	}
}

func (w *wirer) attachUplink(p *pass, link uplink) UplinkStatus {
	status := UplinkStatus{Name: link.name}
	stripsTags, err := w.Links.PrepareUplink(link.name, link.promiscuous)
	if err == nil {
		// XDP leaves some frames for TC to finish, so TC comes first.
		status.Hook, err = w.attach(p, loader.RoleUplink, link.ifindex)
	}
	switch {
	case err != nil:
		status.Problem = err.Error()
		p.fail(fmt.Errorf("uplink %s: %w", link.name, err))
	case w.hook == HookTC:
		status.WhyNotXDP = "hook is set to tc"
	case stripsTags:
		status.WhyNotXDP = "the hardware strips VLAN tags before XDP sees them"
	default:
		if hook, err := w.attach(p, loader.RoleXDP, link.ifindex); err != nil {
			status.WhyNotXDP = err.Error()
		} else {
			status.Hook = hook
		}
	}
	return status
}

func (w *wirer) assignVLANs(ctx context.Context, p *pass, desired ovs.Desired) {
	ids := make([]string, len(desired.Networks))
	for i, network := range desired.Networks {
		ids[i] = network.ID
	}
	vlans, err := w.Switch.AssignVLANs(ctx, ids)
	if vlans != nil {
		w.vlans = vlans
	}
	exhausted := errors.Is(err, ovs.ErrNoLocalVLAN)
	if p.numbered = err == nil || exhausted; !p.numbered {
		p.fail(err)
	}
	p.vlans = make(map[string]uint16, len(ids))
	for _, id := range ids {
		if vlan := w.vlans[id]; vlan != 0 {
			p.vlans[id] = vlan
		}
	}
	for _, port := range desired.Ports {
		if _, plugged := p.plugs[port.ID]; plugged && exhausted && p.vlans[port.NetworkID] == 0 {
			p.plugs[port.ID] = state.Plug{Problem: err.Error()}
		}
	}
}

func (w *wirer) admit(ctx context.Context, p *pass, desired ovs.Desired) {
	if err := w.Switch.Apply(ctx, desired); err != nil && !errors.Is(err, ovs.ErrNoLocalVLAN) {
		p.fail(err)
		return
	}
	w.admitted = map[string]int{}
	for _, port := range desired.Ports {
		if p.vlans[port.NetworkID] != 0 {
			w.admitted[port.ID] = port.Ifindex
		}
	}
	// Only a device that the switch has closed may lose its programs.
	attached, err := w.Dataplane.Attachments()
	p.fail(err)
	stale := slices.DeleteFunc(slices.Collect(maps.Keys(attached)), func(a loader.Attachment) bool { return p.attached[a] })
	for _, xdp := range []bool{true, false} {
		for _, attachment := range stale {
			if (attachment.Role == loader.RoleXDP) == xdp {
				p.fail(w.Dataplane.Detach(attachment))
			}
		}
	}
}
