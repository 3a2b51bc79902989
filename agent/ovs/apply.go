package ovs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"

	"neutrino/agent/hostnet"
)

// observed is the switch and the host's devices at one moment.
type observed struct {
	view
	integration *bridgeView
	links       map[string]hostnet.Link
	devices     map[string]pluggedDevice
}

func (s *Switch) observe(db *Database) (observed, error) {
	now := observed{view: db.view()}
	var err error
	if now.integration, err = now.integrationBridge(s.config.IntegrationBridge); err != nil {
		return now, err
	}
	if now.links, err = s.links(); err != nil {
		return now, err
	}
	now.devices = pluggedDevices(now.integration, now.links)
	if s.vlans == nil {
		s.vlans = loadVLANs(now.integration.ExternalIDs)
	}
	return now, nil
}

func (now observed) facts(config Config) Facts {
	facts := Facts{
		Datapath: now.integration.datapath(), FloodLinkIfindex: now.links[FloodLinkDevice].Ifindex,
		Finisher: Loop{now.links[finisherDevice].Ifindex, now.links[finisherFarEnd].Ifindex},
		Merger:   Loop{now.links[MergerDevice].Ifindex, now.links[mergerFarEnd].Ifindex},
		ByMAC:    now.deviceMACs(), Tunnels: now.tunnels(),
		Physical: map[string]Physical{}, Devices: make(map[string]Device, len(now.devices)),
	}
	if socket := now.links[SocketDevice]; socket.Up {
		facts.SocketIfindex = socket.Ifindex
	}
	for network, bridge := range config.BridgeMappings {
		uplink := config.Uplinks[network]
		physical := Physical{Uplink: uplink, UplinkIfindex: now.links[uplink].Ifindex}
		if now.bridgeHolding(uplink) == nil {
			leg, _ := uplinkLeg(bridge)
			physical.LegIfindex = now.links[leg].Ifindex
		}
		facts.Physical[network] = physical
	}
	for id, device := range now.devices {
		facts.Devices[id] = device.Device
	}
	return facts
}

func (now observed) member(bridge, name string) member {
	if found := now.bridges[bridge]; found != nil {
		return found.members[name]
	}
	return member{}
}

// enforce writes whatever differs from s.desired. The flows alone decide what passes;
// the tags only show it to people.
func (s *Switch) enforce(ctx context.Context, db *Database, now observed) error {
	if err := cmp.Or(checkControllers(s.config, now.view), checkLinkNames(s.config, now.view)); err != nil {
		return err
	}
	segments, tags, conflicts := now.segments(s.config, *s.desired, s.vlans.byNetwork)
	flows := now.physicalFlows(s.config)
	flows[now.integration.Name] = integrationFlows(segments)
	if err := s.writeFlows(ctx, now, flows); err != nil {
		return err
	}
	operations := slices.Concat(s.vlans.save(now.integration), retag(now.integration, tags), now.rename(s.desired.Namings))
	return errors.Join(db.commit(ctx, operations), conflicts, s.keepSocket(now), now.checkLinks(s.config))
}

// segments lays out the desired networks, and returns the admitted ports' tags by row.
func (now observed) segments(config Config, desired Desired, vlans map[string]uint16) ([]segment, map[string]int, error) {
	ports, tags := map[string][]segmentPort{}, map[string]int{}
	for _, port := range desired.Ports {
		device, plugged := now.devices[port.ID]
		if plugged && device.Problem == "" && device.Ifindex == port.Ifindex && vlans[port.NetworkID] != 0 && tags[device.port.UUID] == 0 {
			admitted := segmentPort{ofport: device.ofport(), macs: port.MACs, unfiltered: port.Unfiltered}
			if device.LegIfindex == 0 {
				admitted.ifindex = device.Ifindex
			}
			ports[port.NetworkID] = append(ports[port.NetworkID], admitted)
			tags[device.port.UUID] = int(vlans[port.NetworkID])
		}
	}
	var segments []segment
	var conflicts error
	owners := map[Network]string{}
	for _, network := range slices.SortedFunc(slices.Values(desired.Networks), func(a, b Network) int { return strings.Compare(a.ID, b.ID) }) {
		next := segment{vlan: vlans[network.ID], floodLink: now.integration.members[floodLinkPort].ofport(), ports: ports[network.ID]}
		wire := Network{PhysicalNetwork: network.PhysicalNetwork, VLAN: network.VLAN}
		switch bridge, mapped := config.BridgeMappings[network.PhysicalNetwork]; {
		case network.PhysicalNetwork == "":
			next.exit, next.exitTag = next.floodLink, next.vlan
		case !mapped || len(next.ports) == 0:
		case owners[wire] != "":
			conflicts = errors.Join(conflicts, fmt.Errorf("networks %s and %s both claim VLAN %d of physical network %q, so the second is cut off: delete one",
				owners[wire], network.ID, network.VLAN, network.PhysicalNetwork))
		default:
			owners[wire] = network.ID
			next.exit, next.exitTag = now.integration.members[integrationPatch(bridge)].ofport(), network.VLAN
		}
		segments = append(segments, next)
	}
	return segments, tags, conflicts
}

// physicalFlows covers the bridges that forward nothing unless told to. An operator's
// bridge in standalone mode is a learning switch already.
func (now observed) physicalFlows(config Config) map[string]flowList {
	flows := map[string]flowList{}
	for _, name := range config.BridgeMappings {
		bridge := now.bridges[name]
		if bridge == nil || !bridge.secure() {
			continue
		}
		_, legPort := uplinkLeg(name)
		patch, leg := bridge.members[physicalPatch(name)].ofport(), bridge.members[legPort].ofport()
		const localPatchAndLeg = 3
		if bridge.owned() && patch != 0 && leg != 0 && len(bridge.members) == localPatchAndLeg {
			flows[name] = wireFlows(patch, leg)
		} else {
			flows[name] = switchFlows()
		}
	}
	return flows
}

func (s *Switch) writeFlows(ctx context.Context, now observed, wanted map[string]flowList) error {
	s.mu.Lock()
	written, err := s.written.byBridge, s.hung
	current := maps.EqualFunc(written, wanted, slices.Equal)
	if !current {
		// What is counted while the flows change means nothing.
		s.written = &writtenFlows{}
	}
	s.mu.Unlock()
	if current {
		return nil
	}
	for bridge, flows := range wanted {
		if err == nil && !slices.Equal(flows, written[bridge]) {
			err = s.writeBridge(ctx, now.bridges[bridge], flows)
		}
	}
	s.updateHealth(func(health *Health) {
		if err != nil {
			health.Flows = err.Error()
			return
		}
		s.written, health.Flows, health.Switch = &writtenFlows{wanted}, "", ""
	})
	return err
}

func (s *Switch) writeBridge(ctx context.Context, bridge *bridgeView, flows flowList) error {
	if !bridge.owned() && bridge.Name != s.config.IntegrationBridge {
		// An operator's flows are never replaced.
		if count, err := s.ofctl.countFlows(ctx, bridge.Name, ""); err != nil || count > 0 {
			return err
		}
	}
	return s.ofctl.replaceFlows(ctx, bridge.Name, flows)
}

func retag(bridge *bridgeView, tags map[string]int) []ovsdb.Operation {
	var operations []ovsdb.Operation
	for _, member := range bridge.members {
		tag, admitted := tags[member.port.UUID]
		if !admitted {
			tag = DeadVLAN
		}
		if member.isWorkload() && (member.port.Tag == nil || *member.port.Tag != tag) {
			operations = append(operations, updateRow("Port", member.port.UUID, ovsdb.Row{"tag": tag}))
		}
	}
	return operations
}
