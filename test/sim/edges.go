package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"

	"neutrino/agent"
	"neutrino/agent/fetch"
	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/control/model"
	"neutrino/loader"
)

func (m *Machine) edges(bus fetch.Bus, tables *hostMaps) agent.Edges {
	return agent.Edges{
		Bus: bus, Tables: tables.watched, Dataplane: fakeDataplane{m}, Switch: fakeSwitch{m}, Links: fakeLinks{m}, Plugger: fakePlugger{m},
	}
}

// fakeSwitch implements wiring.Switch.
type fakeSwitch struct{ *Machine }

func (s fakeSwitch) Changed() <-chan struct{} { return s.changed }
func (fakeSwitch) Recheck()                   {}
func (fakeSwitch) Health() ovs.Health         { return ovs.Health{} }

func (s fakeSwitch) Sync(context.Context) (ovs.Facts, error) {
	defer s.lock()()
	if s.switchDown != nil {
		return ovs.Facts{}, s.switchDown
	}
	facts := ovs.Facts{Datapath: ovs.Userspace, FloodLinkIfindex: FloodLinkIfindex, Devices: maps.Clone(s.devices)}
	if s.external {
		facts.Physical = map[string]ovs.Physical{PhysicalNetwork: {Uplink: "ext0", UplinkIfindex: ExternalIfindex, LegIfindex: ExternalLegIfindex}}
	}
	return facts, nil
}

func (s fakeSwitch) AssignVLANs(_ context.Context, networkIDs []string) (map[string]uint16, error) {
	defer s.lock()()
	for _, id := range networkIDs {
		if s.vlans[id] == 0 {
			s.vlans[id] = uint16(len(s.vlans) + 1)
		}
	}
	return maps.Clone(s.vlans), nil
}

func (s fakeSwitch) Apply(_ context.Context, desired ovs.Desired) error {
	defer s.lock()()
	clear(s.admitted)
	for _, port := range desired.Ports {
		if device := s.devices[port.ID]; device.Ifindex == port.Ifindex {
			s.admitted[port.ID] = port.Ifindex
			if !s.attached[loader.Attachment{Role: loader.RolePort, Ifindex: port.Ifindex}] {
				s.misuse(fmt.Errorf("port %s was admitted without its programs", port.ID))
			}
		}
	}
	return nil
}

// fakeLinks implements agent.Links.
type fakeLinks struct{ *Machine }

var underlay = hostnet.Uplink{Name: "under0", Ifindex: UnderlayIfindex, Device: UnderlayIfindex, MTU: 1500}

func (fakeLinks) Changed() <-chan struct{} { return nil }
func (fakeLinks) UplinksOf(netip.Addr) ([]hostnet.Uplink, error) {
	return []hostnet.Uplink{underlay}, nil
}
func (fakeLinks) PrepareUplink(string, bool) (bool, error)     { return false, nil }
func (fakeLinks) Members(int) ([]hostnet.Link, error)          { return nil, nil }
func (fakeLinks) DeleteIngressQdisc(int) error                 { return nil }
func (fakeLinks) UnplugVanished(context.Context, string) error { return nil }
func (fakeLinks) XDPAbilities(string) (loader.XDPAbilities, error) {
	return hostnet.XDPAbilities(nil), nil
}
func (fakeLinks) HasPeer(int) (bool, error) { return true, nil }

// A simulated host routes no network.
func (fakeLinks) UplinksAt([]int) ([]hostnet.Uplink, error) { return nil, errors.ErrUnsupported }
func (fakeLinks) ReadRouting() (hostnet.Routing, error) {
	return hostnet.Routing{}, errors.ErrUnsupported
}
func (fakeLinks) AllowRouteLookups() error              { return errors.ErrUnsupported }
func (fakeLinks) AddRoute(hostnet.Route) error          { return errors.ErrUnsupported }
func (fakeLinks) DeleteRoute(hostnet.Route) error       { return errors.ErrUnsupported }
func (fakeLinks) Routes() ([]hostnet.Route, error)      { return nil, nil }
func (fakeLinks) WatchRoutes(func()) (io.Closer, error) { return io.NopCloser(nil), nil }

func (l fakeLinks) NextHops(local netip.Addr, peers []netip.Addr) (map[netip.Addr]hostnet.NextHop, error) {
	macOf := func(address netip.Addr) model.MAC { return model.MAC(append([]byte{2, 0}, address.AsSlice()...)) }
	hops := map[netip.Addr]hostnet.NextHop{}
	for _, peer := range peers {
		hops[peer] = hostnet.NextHop{Uplink: underlay, Source: macOf(local), Destination: macOf(peer)}
		if l.Unresolved {
			hops[peer] = hostnet.NextHop{Problem: "it does not answer"}
		}
	}
	return hops, nil
}

func (l fakeLinks) Send(ifindex int, frame []byte, mark uint32) error {
	defer l.lock()()
	l.sent = append(l.sent, Frame{ifindex, mark, frame})
	return nil
}

// fakeDataplane implements agent.Dataplane, with programs that see no packets.
type fakeDataplane struct{ *Machine }

func (fakeDataplane) Displaced() []loader.Attachment         { return nil }
func (fakeDataplane) TendSlices([]loader.SliceOrder) error   { return nil }
func (fakeDataplane) SetUplinks([]loader.Uplink) error       { return nil }
func (fakeDataplane) CanUnmarkTunnels() bool                 { return false }
func (fakeDataplane) Recheck()                               {}
func (fakeDataplane) Overflows() (map[string]uint64, error)  { return nil, nil }
func (fakeDataplane) Capacities() map[string]loader.Capacity { return nil }
func (fakeDataplane) CountEntries(string) (int, error)       { return 0, nil }
func (fakeDataplane) FlowCounts() (map[uint32]uint32, error) { return nil, nil }
func (fakeDataplane) CountersID() (uint32, error)            { return 1, nil }

func (fakeDataplane) ReadCounters() (map[loader.CounterKey]loader.Counter, error) { return nil, nil }

func (fakeDataplane) Drops() (map[string]uint64, error) {
	return map[string]uint64{"unknown_peer": 0}, nil
}

func (d fakeDataplane) Neighbors() loader.Table[loader.AddressKey, loader.Neighbor] {
	return d.neighbors
}

func (d fakeDataplane) Neighbor(key loader.AddressKey) (loader.Neighbor, error) {
	all, err := d.neighbors.All()
	return all[key], err
}

func (d fakeDataplane) Attach(attachment loader.Attachment) (loader.Hook, error) {
	defer d.lock()()
	hook := loader.HookTCX
	if attachment.Role == loader.RoleXDP {
		if hook = loader.HookXDP; d.NoXDP {
			return "", errors.New("the driver has no native XDP")
		} else if !d.attached[loader.Attachment{Role: loader.RoleUplink, Ifindex: attachment.Ifindex}] {
			d.misuse(errors.New("XDP was attached before TC"))
		}
	}
	d.attached[attachment] = true
	return hook, nil
}

func (d fakeDataplane) Detach(attachment loader.Attachment) error {
	defer d.lock()()
	if slices.Contains(slices.Collect(maps.Values(d.admitted)), attachment.Ifindex) {
		d.misuse(fmt.Errorf("device %d lost its programs while admitted", attachment.Ifindex))
	}
	delete(d.attached, attachment)
	return nil
}

func (d fakeDataplane) Attachments() (map[loader.Attachment]bool, error) {
	defer d.lock()()
	return maps.Clone(d.attached), nil
}

func (d fakeDataplane) ReadPunts(ctx context.Context, handle func(loader.Punt)) error {
	for {
		select {
		case punt := <-d.punts:
			handle(punt)
		case <-ctx.Done():
			return nil
		}
	}
}

// fakePlugger implements manager.Plugger.
type fakePlugger struct{ machine *Machine }

func (p fakePlugger) Plug(_ context.Context, port model.Port, _ model.Network) (*hostnet.Namespace, error) {
	p.machine.Plug(port.ID)
	// Without a namespace, no probe leaves the process.
	return nil, errors.New("the simulator has no network")
}

func (p fakePlugger) Unplug(_ context.Context, portID string) error {
	p.machine.Unplug(portID)
	return nil
}
