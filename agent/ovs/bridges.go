package ovs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/ovn-org/libovsdb/ovsdb"
	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
)

// The two ends of the flood link, the veth between the integration bridge and the tunnels.
const (
	FloodLinkDevice = "nt-trunk"
	floodLinkPort   = "nt-trunk-ovs"
)

// The ends of two veths in no bridge: see finish in bpf/send.h, and bpf/merge.h.
const (
	finisherDevice = "nt-finish"
	finisherFarEnd = "nt-finish-far"
	MergerDevice   = "nt-merge"
	mergerFarEnd   = "nt-merge-far"
)

// ownedAlias marks the veths that join bridges to the programs.
const ownedAlias = "neutrino bridge link"

func integrationPatch(bridge string) string { return "int-" + bridge }
func physicalPatch(bridge string) string    { return "phy-" + bridge }

// uplinkLeg names the host's and the bridge's end. A bridge's name may fill all of the
// 15 bytes that a device's can have, hence the hash.
func uplinkLeg(bridge string) (device, port string) {
	device = fmt.Sprintf("ntu%08x", crc32.ChecksumIEEE([]byte(bridge)))
	return device, device + "-ovs"
}

// bridgeLink is a port that the agent keeps in a bridge: a patch, or one end of a veth.
type bridgeLink struct {
	bridge string
	// One of these is set.
	patchPeer, vethPeer string
}

// wantedLinks returns the agent's own ports by name.
func wantedLinks(config Config, now view) map[string]bridgeLink {
	wanted := map[string]bridgeLink{floodLinkPort: {bridge: config.IntegrationBridge, vethPeer: FloodLinkDevice}}
	for network, bridge := range config.BridgeMappings {
		wanted[integrationPatch(bridge)] = bridgeLink{bridge: config.IntegrationBridge, patchPeer: physicalPatch(bridge)}
		wanted[physicalPatch(bridge)] = bridgeLink{bridge: bridge, patchPeer: integrationPatch(bridge)}
		if now.bridgeHolding(config.Uplinks[network]) == nil {
			device, port := uplinkLeg(bridge)
			wanted[port] = bridgeLink{bridge: bridge, vethPeer: device}
		}
	}
	return wanted
}

// ensureBridges builds whatever is missing of the bridges and their links, and removes
// what the agent made for a mapping that is gone. It writes nothing when all is in place.
func (s *Switch) ensureBridges(ctx context.Context, db *Database) error {
	now := db.view()
	datapath, err := chooseDatapath(now, s.config.IntegrationBridge)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkControllers(s.config, now), checkMappings(s.config, now, datapath)); err != nil {
		return err
	}
	if err := s.recordOriginals(ctx, db, now); err != nil {
		return err
	}
	links, err := s.links()
	if err != nil {
		return err
	}
	wanted := wantedLinks(s.config, now)
	first := slices.Concat(removeStale(now, wanted, links, s.config), createBridges(s.config, now, datapath))
	if err := db.commitAndWait(ctx, first); err != nil {
		return err
	}
	if err := s.ensureVeths(wanted, links, datapath); err != nil {
		return err
	}
	if len(first) > 0 {
		now = db.view()
	}
	return db.commitAndWait(ctx, createLinks(now, wanted))
}

func chooseDatapath(now view, integrationBridge string) (Datapath, error) {
	switch bridge := now.bridges[integrationBridge]; {
	case now.root.UUID == "":
		return "", errors.New("the Open vSwitch database is empty: run `ovs-vsctl init`")
	case bridge != nil:
		return bridge.datapath(), nil
	case len(now.root.DatapathTypes) == 0:
		return "", errors.New("ovs-vswitchd has not yet run against this database: start it")
	}
	// ovs-vswitchd lists the kernel datapath even without the module, but loads the module if it can.
	if _, err := netlink.GenlFamilyGet("ovs_datapath"); err == nil && slices.Contains(now.root.DatapathTypes, string(Kernel)) {
		return Kernel, nil
	}
	return Userspace, nil
}

func checkMappings(config Config, now view, datapath Datapath) error {
	for _, network := range slices.Sorted(maps.Keys(config.BridgeMappings)) {
		name, uplink := config.BridgeMappings[network], config.Uplinks[network]
		switch bridge, owner := now.bridges[name], now.bridgeHolding(uplink); {
		case bridge != nil && bridge.datapath() != datapath:
			return fmt.Errorf("%w: bridge %s has the %s datapath and %s has %s, so they cannot be patched: "+
				"run `ovs-vsctl set Bridge %[2]s datapath_type=%[5]s`", ErrConfig, name, bridge.datapath(), config.IntegrationBridge, datapath)
		case owner != nil && owner.datapath() == Userspace:
			return fmt.Errorf("%w: uplink %s is a port of %s, whose userspace datapath would read it before the programs do: "+
				"run `ovs-vsctl del-port %[3]s %[2]s`, and the agent will connect it", ErrConfig, uplink, owner.Name)
		case owner != nil && owner != bridge:
			return fmt.Errorf("%w: uplink %s is a port of %s, but physical network %q is mapped to %s: map it to %[3]s",
				ErrConfig, uplink, owner.Name, network, name)
		}
	}
	return nil
}

func createBridges(config Config, now view, datapath Datapath) []ovsdb.Operation {
	var operations []ovsdb.Operation
	for _, name := range append(slices.Collect(maps.Values(config.BridgeMappings)), config.IntegrationBridge) {
		bridge := now.bridges[name]
		if bridge == nil {
			operations = append(operations, addBridge(now.root, name, datapath)...)
			continue
		}
		if name == config.IntegrationBridge && !bridge.secure() {
			operations = append(operations, updateRow("Bridge", bridge.UUID, ovsdb.Row{"fail_mode": "secure"}))
		}
		if !bridge.speaksBundles() {
			operations = append(operations, mutateRow("Bridge", bridge.UUID, "protocols", ovsdb.MutateOperationInsert, setOf(openFlowVersion)))
		}
	}
	return operations
}

// removeStale removes the agent's ports that are unwanted or broken, the ports of others
// that have a wanted name but the wrong shape, and the bridges that this leaves empty.
func removeStale(now view, wanted map[string]bridgeLink, links map[string]hostnet.Link, config Config) []ovsdb.Operation {
	var operations []ovsdb.Operation
	mapped := slices.Collect(maps.Values(config.BridgeMappings))
	for _, bridge := range now.bridges {
		kept := len(bridge.members)
		for name, member := range bridge.members {
			link, isWanted := wanted[name]
			if isWanted && !link.matches(bridge, member.iface, links) || !isWanted && member.iface.ExternalIDs[keyOwned] != "" {
				operations = append(operations, removePort(bridge, member.port))
				kept--
			}
		}
		const localPort = 1
		if bridge.owned() && kept <= localPort && bridge.Name != config.IntegrationBridge && !slices.Contains(mapped, bridge.Name) {
			operations = append(operations,
				mutateRow("Open_vSwitch", now.root.UUID, "bridges", ovsdb.MutateOperationDelete, setOf(ovsdb.UUID{GoUUID: bridge.UUID})))
		}
	}
	return operations
}

func (l bridgeLink) matches(bridge *bridgeView, iface *interfaceRow, links map[string]hostnet.Link) bool {
	if l.patchPeer != "" {
		return bridge.Name == l.bridge && iface.Type == "patch" && iface.Options["peer"] == l.patchPeer
	}
	// The userspace datapath does not follow a name to a new device, so the port goes too.
	return bridge.Name == l.bridge && links[iface.Name].Ifindex != 0
}

func (s *Switch) ensureVeths(wanted map[string]bridgeLink, links map[string]hostnet.Link, datapath Datapath) error {
	veths := []hostnet.Veth{
		{Name: finisherDevice, Peer: finisherFarEnd, Alias: ownedAlias, FinishPackets: true},
		{Name: MergerDevice, Peer: mergerFarEnd, Alias: ownedAlias, FinishPackets: true, Merge: true},
	}
	for port, link := range wanted {
		if link.vethPeer != "" {
			veths = append(veths, hostnet.Veth{Name: link.vethPeer, Peer: port, Alias: ownedAlias, FinishPackets: datapath == Userspace})
		}
	}
	ends := map[string]bool{SocketDevice: true}
	for _, veth := range veths {
		ends[veth.Name], ends[veth.Peer] = true, true
		if end := links[veth.Peer]; end.Up && end.Alias == ownedAlias && end.MTU >= hostnet.DeviceMTU && datapath == s.facts.Datapath && s.vethsChecked {
			continue
		}
		s.linksStale.Store(true)
		if err := hostnet.EnsureVeth(veth); err != nil {
			return err
		}
	}
	s.vethsChecked = true
	return deleteVeths(links, ends)
}

func deleteVeths(links map[string]hostnet.Link, keep map[string]bool) error {
	var err error
	for name, link := range links {
		if link.Alias == ownedAlias && !keep[name] {
			err = errors.Join(err, hostnet.DeleteLink(name))
		}
	}
	return err
}

func createLinks(now view, wanted map[string]bridgeLink) []ovsdb.Operation {
	var operations []ovsdb.Operation
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		link := wanted[name]
		bridge := now.bridges[link.bridge]
		if bridge == nil || bridge.members[name].iface != nil {
			continue
		}
		port := newPort{name: name, externalIDs: map[string]string{keyOwned: "true"}}
		if link.patchPeer != "" {
			port.kind, port.options = "patch", map[string]string{"peer": link.patchPeer}
		}
		operations = append(operations, addPort(bridge, port)...)
	}
	return operations
}
