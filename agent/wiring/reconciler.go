// Package wiring attaches the programs to the host's devices, and admits ports to Open vSwitch.
package wiring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/agent/worker"
	"neutrino/control/model"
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
	// Exits has those, and the further uplinks of the Routed networks.
	Exits  []hostnet.Uplink
	Routed []string
	// The programs take the packets of such tunnels that are for LocalIP.
	TunnelType model.TunnelType
	LocalIP    netip.Addr
}

// Observed is what the reconciler found, having acted on the Desired with this Serial.
type Observed struct {
	Serial           uint64
	Datapath         ovs.Datapath
	FloodLink        uint32
	Finisher, Merger state.Loop
	Physical         map[string]state.PhysicalLink
	Plugs            map[string]state.Plug
	Devices          map[string]state.Device
	// MACs are by the name of each device that tells its port only so.
	MACs    map[string]state.DeviceMAC
	VLANs   map[string]uint16
	Uplinks []local.UplinkStatus
	// MergedBy names the device that merges tunnelled TCP, if the underlay runs at TC.
	MergedBy string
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
	CanUnmarkTunnels() bool
	SetUplinks(uplinks []loader.Uplink) error
	Recheck()
}

// Devices are the host's, as package hostnet has them.
type Devices interface {
	PrepareUplink(name string, promiscuous bool) (stripsTags bool, err error)
	Members(ifindex int) ([]hostnet.Link, error)
	XDPAbilities(uplink string) (loader.XDPAbilities, error)
	DeleteIngressQdisc(ifindex int) error
	UnplugVanished(ctx context.Context, portID string) error
	// HasPeer reports whether a device is a veth whose other end is in another namespace.
	HasPeer(ifindex int) (bool, error)
}

// Reconciler drives the switch and attaches the programs. It has its own goroutine, since
// Open vSwitch can take seconds to answer.
type Reconciler struct {
	bridges   Switch
	programs  Programs
	devices   Devices
	hook      config.Hook
	desired   atomic.Pointer[Desired]
	wake      worker.Signal
	vanished  atomic.Pointer[[]string]
	vanishing worker.Signal

	recheck uint64
	vlans   map[string]uint16
	// admitted has the ifindex of each port that the switch was last known to admit.
	admitted map[string]int
	// These spare the kernel a question on every pass. A full sync forgets them.
	peered  map[int]bool
	uplinks map[uplink]readyUplink
}

// New returns a Reconciler in StageWatch.
func New(bridges Switch, programs Programs, devices Devices, hook config.Hook) *Reconciler {
	r := &Reconciler{bridges: bridges, programs: programs, devices: devices, hook: hook, wake: worker.NewSignal(), vanishing: worker.NewSignal()}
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
	var helper sync.WaitGroup
	defer helper.Wait()
	helper.Go(func() { r.unplugVanished(ctx) })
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
		maps.DeleteFunc(r.uplinks, func(link uplink, _ readyUplink) bool { return link.ifindex == attachment.Ifindex })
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

func (p *pass) refuse(portID string, err error) {
	p.Plugs[portID] = state.Plug{Problem: err.Error(), ByMAC: p.Plugs[portID].ByMAC}
}

func (r *Reconciler) pass(ctx context.Context, desired Desired) Observed {
	if desired.Recheck != r.recheck || r.uplinks == nil {
		r.recheck, r.uplinks, r.peered = desired.Recheck, map[uplink]readyUplink{}, map[int]bool{}
		r.bridges.Recheck()
		r.programs.Recheck()
	}
	facts, syncErr := r.bridges.Sync(ctx)
	p := &pass{attached: map[loader.Attachment]bool{}, Observed: Observed{
		Serial: desired.Serial, Err: syncErr, Datapath: facts.Datapath, FloodLink: uint32(facts.FloodLinkIfindex),
		Physical: map[string]state.PhysicalLink{}, Plugs: map[string]state.Plug{}, Devices: map[string]state.Device{},
	}}
	p.MACs = make(map[string]state.DeviceMAC, len(facts.ByMAC))
	for name, device := range facts.ByMAC {
		p.MACs[name] = state.DeviceMAC(device)
	}
	for id, device := range facts.Devices {
		p.Plugs[id] = state.Plug{Problem: device.Problem, ByMAC: device.ByMAC}
	}
	if desired.Stage == StageWatch || facts.Datapath == "" {
		return p.Observed
	}
	if err := facts.CheckTunnels(desired.TunnelType, desired.LocalIP); err != nil {
		// The uplinks' programs would take those tunnels' packets. If ours came first, they go on.
		if p.fail(err); desired.Stage == StageAttach && !r.runsAnywhere() {
			return p.Observed
		}
	}
	// The other programs deliver through the flood link's, which therefore come first.
	_, floodErr := r.attach(p, loader.RoleFloodLink, facts.FloodLinkIfindex)
	if floodErr != nil {
		floodErr = fmt.Errorf("flood link %s: %w", ovs.FloodLinkDevice, floodErr)
		p.fail(floodErr)
	}
	p.Finisher = r.attachLoop(p, "finisher", loader.RoleLeg, facts.Finisher)
	p.Merger = r.attachLoop(p, "merger", loader.RoleMerger, facts.Merger)
	r.attachUplinks(p, facts, desired)
	desired.Switch.Socket = r.chooseMerging(p, desired, facts.SocketIfindex)
	r.attachPorts(p, facts.Devices)
	if floodErr != nil {
		for id := range p.Devices {
			p.refuse(id, floodErr)
		}
	}
	r.assignVLANs(ctx, p, desired.Switch)
	if desired.Stage == StageAdmit {
		r.admit(ctx, p, desired.Switch)
		if syncErr != nil {
			facts.Vanished = nil
		}
		r.vanished.Store(&facts.Vanished)
		r.vanishing.Raise()
	}
	for id, ifindex := range r.admitted {
		if plug, plugged := p.Plugs[id]; plugged && int(p.Devices[id].Ifindex) == ifindex {
			plug.Admitted = true
			p.Plugs[id] = plug
		}
	}
	return p.Observed
}

func (r *Reconciler) runsAnywhere() bool {
	attached, _ := r.programs.Attachments()
	return len(attached) > 0
}

func (r *Reconciler) attach(p *pass, role loader.Role, ifindex int) (loader.Hook, error) {
	if ifindex == 0 {
		return "", nil
	}
	attachment := loader.Attachment{Role: role, Ifindex: ifindex}
	p.attached[attachment] = true
	return r.programs.Attach(attachment)
}

// attachLoop returns zero unless the programs can use the veth.
func (r *Reconciler) attachLoop(p *pass, name string, role loader.Role, loop ovs.Loop) state.Loop {
	if _, err := r.attach(p, role, loop.Far); err != nil {
		p.fail(fmt.Errorf("the %s: %w", name, err))
		return state.Loop{}
	}
	return state.Loop{Near: uint32(loop.Near), Far: uint32(loop.Far)}
}

func (r *Reconciler) attachPorts(p *pass, devices map[string]ovs.Device) {
	peered := make(map[int]bool, len(devices))
	for id, device := range devices {
		// A device with a problem gets the programs too: with no entry, they pass nothing.
		_, err := r.attach(p, loader.RolePort, device.Ifindex)
		// That qdisc is how Open vSwitch would enforce the limits, which the programs do in its place.
		if errors.Is(err, loader.ErrIngressQdisc) && device.Limits.Sent != (loader.Limits{}) && r.devices.DeleteIngressQdisc(device.Ifindex) == nil {
			_, err = r.attach(p, loader.RolePort, device.Ifindex)
		}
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
			err = fmt.Errorf("device %s: %w", device.Name, err)
			p.refuse(id, err)
			p.fail(err)
			continue
		}
		peered[device.Ifindex] = hasPeer
		p.Devices[id] = state.Device{
			PortID: id, Ifindex: uint32(device.Ifindex), LegIfindex: uint32(device.LegIfindex), HasPeer: hasPeer,
			Sent: device.Limits.Sent, Received: device.Limits.Received,
		}
	}
	r.peered = peered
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
			p.refuse(port.ID, err)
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
