package ovs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovn-org/libovsdb/ovsdb"
	"github.com/vishvananda/netlink"

	"neutrino/agent/hostnet"
)

// ensureBridges builds whatever is missing of the bridges and their links, and removes
// what the agent made for a mapping that is gone. It writes nothing when all is in place.
func (s *Switch) ensureBridges(ctx context.Context, db *Database) error {
	now := db.view()
	datapath, err := chooseDatapath(now, s.config.IntegrationBridge)
	if err != nil {
		return err
	}
	if err := cmp.Or(checkControllers(s.config, now), checkMappings(s.config, now, datapath), checkLinkNames(s.config, now)); err != nil {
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
	for _, name := range config.bridges() {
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

// removeStale removes the agent's ports that are unwanted or broken, and its bridges that this leaves empty.
func removeStale(now view, wanted map[string]bridgeLink, links map[string]hostnet.Link, config Config) []ovsdb.Operation {
	var operations []ovsdb.Operation
	for _, bridge := range now.bridges {
		kept := len(bridge.members)
		for name, member := range bridge.members {
			if link, isWanted := wanted[name]; member.owned() && (!isWanted || !link.matches(bridge, member.iface, links)) {
				operations = append(operations, removePort(bridge, member.port))
				kept--
			}
		}
		const localPort = 1
		if bridge.owned() && kept <= localPort && !slices.Contains(config.bridges(), bridge.Name) {
			operations = append(operations,
				mutateRow("Open_vSwitch", now.root.UUID, "bridges", ovsdb.MutateOperationDelete, setOf(ovsdb.UUID{GoUUID: bridge.UUID})))
		}
	}
	return operations
}
