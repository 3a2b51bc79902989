package ovs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"neutrino/agent/hostnet"
)

// DescribeRemoval says, a line for each bridge, what Remove does once the ports of
// `neutrino plug` are gone.
func (d *Database) DescribeRemoval() (lines []string) {
	bridges := d.view().bridges
	for _, name := range slices.Sorted(maps.Keys(bridges)) {
		bridge := bridges[name]
		var foreign []string
		for port, member := range bridge.members {
			if port != name && !member.owned() && member.iface.ExternalIDs[keyTarget] == "" {
				foreign = append(foreign, port)
			}
		}
		slices.Sort(foreign)
		switch {
		case bridge.ExternalIDs[keyOriginal] != "":
			lines = append(lines, fmt.Sprintf("restore bridge %s as it was before the agent used it", name))
		case bridge.owned() && len(foreign) == 0:
			lines = append(lines, "delete bridge "+name)
		case bridge.owned():
			lines = append(lines, fmt.Sprintf("clear bridge %s, which stays while it holds others' ports: %s", name, strings.Join(foreign, ", ")))
		}
	}
	return lines
}

// IsBridgeLink reports whether a device is one of those that Remove deletes.
func IsBridgeLink(link hostnet.Link) bool { return link.Alias == ownedAlias }

// Remove takes away what the agent built: its flows, links and veths, and those of its bridges that
// hold nothing else. It restores the operator's bridges that the agent changed, and touches no
// other. Unplug the ports first, and keep the agent stopped.
func Remove(ctx context.Context, config Config) error {
	config = config.withDefaults()
	db, err := dial(ctx, config, func() {})
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.commitAndWait(ctx, removeStale(db.view(), nil, nil, Config{})); err != nil {
		return err
	}
	for _, bridge := range db.view().bridges {
		if failure := releaseBridge(ctx, db, ofctl{config: config}, bridge); failure != nil {
			err = errors.Join(err, fmt.Errorf("bridge %s: %w", bridge.Name, failure))
		}
	}
	links, listErr := hostnet.Links()
	return errors.Join(err, listErr, deleteVeths(links, nil))
}

func releaseBridge(ctx context.Context, db *Database, tool ofctl, bridge *bridgeView) error {
	if bridge.owned() {
		return errors.Join(tool.replaceFlows(ctx, bridge.Name, nil), db.commit(ctx, (&vlanPool{}).save(bridge)))
	}
	record, changed := bridge.ExternalIDs[keyOriginal]
	if !changed {
		return nil
	}
	var before original
	if err := json.Unmarshal([]byte(record), &before); err != nil {
		return fmt.Errorf("external_ids:%s is damaged: remove it, and restore the bridge by hand: %w", keyOriginal, err)
	}
	return before.restore(ctx, db, tool, bridge)
}
