// Package wiring attaches the programs to the host's devices, and admits ports to Open vSwitch.
package wiring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// Stage is how far a starting agent has come.
type Stage uint8

const (
	// StageWatch changes nothing that carries traffic: the replica is not complete yet.
	StageWatch Stage = iota
	// StageAttach attaches programs and assigns VLANs, which the first plans need.
	StageAttach
	// StageAdmit follows the first flush. Only now is anything removed.
	StageAdmit
)

// Desired is what the loop wants of the switch and the devices.
type Desired struct {
	Serial uint64
	Stage  Stage
	// Recheck rises with each full sync.
	Recheck  uint64
	Switch   ovs.Desired
	Underlay []hostnet.Uplink
}

// Observed is what the reconciler found, having acted on the Desired with this Serial.
type Observed struct {
	Serial    uint64
	Datapath  ovs.Datapath
	FloodLink uint32
	Finisher  state.Finisher
	Physical  map[string]state.PhysicalLink
	Plugs     map[string]state.Plug
	Devices   map[string]state.Device
	VLANs     map[string]uint16
	Uplinks   []local.UplinkStatus
	// VLANsAssigned means that each desired network has its local VLAN, if one was free.
	VLANsAssigned bool
	Err           error
}

// Switch is Open vSwitch, as ovs.Switch has it.
type Switch interface {
	Changed() <-chan struct{}
	Sync(ctx context.Context) (ovs.Facts, error)
	AssignVLANs(ctx context.Context, networkIDs []string) (map[string]uint16, error)
	Apply(ctx context.Context, desired ovs.Desired) error
	Recheck()
	Health() ovs.Health
}

// Programs are the attachments, as loader.Dataplane has them.
type Programs interface {
	Attach(attachment loader.Attachment) (loader.Hook, error)
	Detach(attachment loader.Attachment) error
	Attachments() (map[loader.Attachment]bool, error)
	Displaced() []loader.Attachment
	Recheck()
}

// Devices are the host's, as package hostnet has them.
type Devices interface {
	PrepareUplink(name string, promiscuous bool) (stripsTags bool, err error)
	// HasPeer reports whether a device is a veth whose other end is in another namespace.
	HasPeer(ifindex int) (bool, error)
}

// Reconciler drives the switch and attaches the programs. It has its own goroutine, since
// Open vSwitch can take seconds to answer.
type Reconciler struct {
	bridges  Switch
	programs Programs
	devices  Devices
	hook     config.Hook
	desired  atomic.Pointer[Desired]
	wake     worker.Signal

	recheck uint64
	vlans   map[string]uint16
	// admitted has the ifindex of each port that the switch was last known to admit.
	admitted map[string]int
	// These spare the kernel a question on every pass. A full sync forgets them.
	peered  map[int]bool
	uplinks map[uplink]local.UplinkStatus
}

type uplink struct {
	name        string
	ifindex     int
	promiscuous bool
}

// New returns a Reconciler in StageWatch.
func New(bridges Switch, programs Programs, devices Devices, hook config.Hook) *Reconciler {
	r := &Reconciler{bridges: bridges, programs: programs, devices: devices, hook: hook, wake: worker.NewSignal()}
	r.desired.Store(&Desired{})
	return r
}

// Want replaces what is desired.
func (r *Reconciler) Want(desired Desired) {
	r.desired.Store(&desired)
	r.wake.Raise()
}

// auditInterval bounds how long a port stays closed after someone has displaced its programs.
const auditInterval = time.Second

// Run works until ctx ends, and delivers what each pass has found.
func (r *Reconciler) Run(ctx context.Context, deliver func(Observed)) {
	audits := time.NewTicker(auditInterval)
	defer audits.Stop()
	for {
		found := r.pass(ctx, *r.desired.Load())
		if ctx.Err() != nil {
			return
		}
		deliver(found)
		var retry <-chan time.Time
		if found.Err != nil {
			retry = time.After(2 * time.Second)
		}
		for due := false; !due; {
			due = true
			select {
			case <-ctx.Done():
				return
			case <-r.wake:
			case <-r.bridges.Changed():
			case <-retry:
			case <-audits.C:
				due = r.audit()
			}
		}
	}
}

// audit reports whether any device needs its programs again.
func (r *Reconciler) audit() bool {
	displaced := r.programs.Displaced()
	for _, attachment := range displaced {
		delete(r.peered, attachment.Ifindex)
		maps.DeleteFunc(r.uplinks, func(link uplink, _ local.UplinkStatus) bool { return link.ifindex == attachment.Ifindex })
	}
	return len(displaced) > 0
}

// pass is one round of work, in the order that keeps a port closed until it is filtered.
type pass struct {
	Observed
	attached map[loader.Attachment]bool
}

// fail keeps the first error, which is usually the cause of the rest.
func (p *pass) fail(err error) { p.Err = cmp.Or(p.Err, err) }

func (r *Reconciler) pass(ctx context.Context, desired Desired) Observed {
	if desired.Recheck != r.recheck || r.uplinks == nil {
		r.recheck, r.uplinks, r.peered = desired.Recheck, map[uplink]local.UplinkStatus{}, map[int]bool{}
		r.bridges.Recheck()
		r.programs.Recheck()
	}
	facts, syncErr := r.bridges.Sync(ctx)
	p := &pass{attached: map[loader.Attachment]bool{}, Observed: Observed{
		Serial: desired.Serial, Err: syncErr, Datapath: facts.Datapath, FloodLink: uint32(facts.FloodLinkIfindex),
		Physical: map[string]state.PhysicalLink{}, Plugs: map[string]state.Plug{}, Devices: map[string]state.Device{},
	}}
	for id, device := range facts.Devices {
		p.Plugs[id] = state.Plug{Problem: device.Problem}
	}
	if desired.Stage == StageWatch || facts.Datapath == "" {
		return p.Observed
	}
	// The other programs deliver through the flood link's, which therefore come first.
	_, floodErr := r.attach(p, loader.RoleFloodLink, facts.FloodLinkIfindex)
	if floodErr != nil {
		floodErr = fmt.Errorf("flood link %s: %w", ovs.FloodLinkDevice, floodErr)
		p.fail(floodErr)
	}
	if _, err := r.attach(p, loader.RoleLeg, facts.FinishedIfindex); err != nil {
		p.fail(fmt.Errorf("the finisher: %w", err))
	} else {
		p.Finisher = state.Finisher{Near: uint32(facts.FinisherIfindex), Far: uint32(facts.FinishedIfindex)}
	}
	r.attachUplinks(p, facts, desired.Underlay)
	r.attachPorts(p, facts.Devices)
	if floodErr != nil {
		for id := range p.Devices {
			p.Plugs[id] = state.Plug{Problem: floodErr.Error()}
		}
	}
	r.assignVLANs(ctx, p, desired.Switch)
	if desired.Stage == StageAdmit {
		r.admit(ctx, p, desired.Switch)
	}
	for id, ifindex := range r.admitted {
		if plug, plugged := p.Plugs[id]; plugged && int(p.Devices[id].Ifindex) == ifindex {
			plug.Admitted = true
			p.Plugs[id] = plug
		}
	}
	return p.Observed
}

func (r *Reconciler) attach(p *pass, role loader.Role, ifindex int) (loader.Hook, error) {
	if ifindex == 0 {
		return "", nil
	}
	attachment := loader.Attachment{Role: role, Ifindex: ifindex}
	p.attached[attachment] = true
	return r.programs.Attach(attachment)
}

func (r *Reconciler) attachPorts(p *pass, devices map[string]ovs.Device) {
	peered := make(map[int]bool, len(devices))
	for id, device := range devices {
		// A device with a problem gets the programs too: with no entry, they pass nothing.
		_, err := r.attach(p, loader.RolePort, device.Ifindex)
		if err == nil {
			_, err = r.attach(p, loader.RoleLeg, device.LegIfindex)
		}
		if device.Problem != "" {
			continue
		}
		hasPeer, known := r.peered[device.Ifindex]
		if err == nil && !known {
			hasPeer, err = r.devices.HasPeer(device.Ifindex)
		}
		if err != nil {
			p.Plugs[id] = state.Plug{Problem: fmt.Sprintf("device %s: %v", device.Name, err)}
			p.fail(fmt.Errorf("device %s: %w", device.Name, err))
			continue
		}
		peered[device.Ifindex] = hasPeer
		p.Devices[id] = state.Device{PortID: id, Ifindex: uint32(device.Ifindex), LegIfindex: uint32(device.LegIfindex), HasPeer: hasPeer}
	}
	r.peered = peered
}

func (r *Reconciler) attachUplinks(p *pass, facts ovs.Facts, underlay []hostnet.Uplink) {
	wanted := map[int]uplink{}
	for _, link := range underlay {
		wanted[link.Ifindex] = uplink{link.Name, link.Ifindex, false}
	}
	for name, link := range facts.Physical {
		if link.UplinkIfindex == 0 {
			p.Uplinks = append(p.Uplinks, local.UplinkStatus{Name: link.Uplink, Problem: "there is no such device: create it, or correct physical_interfaces"})
			continue
		}
		wanted[link.UplinkIfindex] = uplink{link.Uplink, link.UplinkIfindex, true}
		p.Physical[name] = state.PhysicalLink{Ifindex: uint32(link.UplinkIfindex), LegIfindex: uint32(link.LegIfindex)}
		if _, err := r.attach(p, loader.RoleLeg, link.LegIfindex); err != nil {
			p.fail(fmt.Errorf("the leg of uplink %s: %w", link.Uplink, err))
		}
	}
	known := r.uplinks
	r.uplinks = map[uplink]local.UplinkStatus{}
	for _, link := range wanted {
		status, done := known[link]
		if !done || status.Problem != "" {
			status = r.attachUplink(p, link)
		}
		p.attached[loader.Attachment{Role: loader.RoleUplink, Ifindex: link.ifindex}] = true
		p.attached[loader.Attachment{Role: loader.RoleXDP, Ifindex: link.ifindex}] = status.Hook == loader.HookXDP || status.Problem != ""
		r.uplinks[link], p.Uplinks = status, append(p.Uplinks, status)
	}
}

func (r *Reconciler) attachUplink(p *pass, link uplink) local.UplinkStatus {
	status := local.UplinkStatus{Name: link.name}
	stripsTags, err := r.devices.PrepareUplink(link.name, link.promiscuous)
	if err == nil {
		// XDP leaves some frames for TC to finish, so TC comes first.
		status.Hook, err = r.attach(p, loader.RoleUplink, link.ifindex)
	}
	switch {
	case err != nil:
		status.Problem = err.Error()
		p.fail(fmt.Errorf("uplink %s: %w", link.name, err))
	case r.hook == config.HookTC:
		status.WhyNotXDP = "hook is set to tc"
	case stripsTags:
		status.WhyNotXDP = "the hardware strips VLAN tags before XDP sees them"
	default:
		if hook, err := r.attach(p, loader.RoleXDP, link.ifindex); err != nil {
			status.WhyNotXDP = err.Error()
		} else {
			status.Hook = hook
		}
	}
	return status
}

func (r *Reconciler) assignVLANs(ctx context.Context, p *pass, desired ovs.Desired) {
	ids := make([]string, len(desired.Networks))
	for i, network := range desired.Networks {
		ids[i] = network.ID
	}
	vlans, err := r.bridges.AssignVLANs(ctx, ids)
	if vlans != nil {
		r.vlans = vlans
	}
	exhausted := errors.Is(err, ovs.ErrNoLocalVLAN)
	if p.VLANsAssigned = err == nil || exhausted; !p.VLANsAssigned {
		p.fail(err)
	}
	p.VLANs = make(map[string]uint16, len(ids))
	for _, id := range ids {
		if vlan := r.vlans[id]; vlan != 0 {
			p.VLANs[id] = vlan
		}
	}
	for _, port := range desired.Ports {
		if _, plugged := p.Plugs[port.ID]; plugged && exhausted && p.VLANs[port.NetworkID] == 0 {
			p.Plugs[port.ID] = state.Plug{Problem: err.Error()}
		}
	}
}

func (r *Reconciler) admit(ctx context.Context, p *pass, desired ovs.Desired) {
	if err := r.bridges.Apply(ctx, desired); err != nil && !errors.Is(err, ovs.ErrNoLocalVLAN) {
		p.fail(err)
		return
	}
	r.admitted = map[string]int{}
	for _, port := range desired.Ports {
		if p.VLANs[port.NetworkID] != 0 {
			r.admitted[port.ID] = port.Ifindex
		}
	}
	// Only a device that the switch has closed may lose its programs.
	attached, err := r.programs.Attachments()
	p.fail(err)
	stale := slices.DeleteFunc(slices.Collect(maps.Keys(attached)), func(a loader.Attachment) bool { return p.attached[a] })
	for _, xdp := range []bool{true, false} {
		for _, attachment := range stale {
			if (attachment.Role == loader.RoleXDP) == xdp {
				p.fail(r.programs.Detach(attachment))
			}
		}
	}
}
