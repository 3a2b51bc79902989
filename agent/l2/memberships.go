package l2

import (
	"slices"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// putMemberships adds the port's addresses to each of its groups that a local rule names.
// The port owns these rows, so joining a group costs the same whatever its size.
func (p planner) putMemberships(port *model.Port) {
	for _, id := range port.SecurityGroupIDs {
		if !slices.ContainsFunc(p.RemoteUsers.Get(p.View, id), p.isLocalGroup) {
			continue
		}
		if group := p.groupNumber(id); group != 0 {
			tables.GroupProjects.Put(p.Entries, loader.GroupProject{Group: group, Project: loader.ProjectDigest(port.ProjectID)}, true)
			for _, fixed := range port.FixedIPs {
				tables.PrefixSets.Put(p.Entries, loader.NewPrefixKey(group, alone(fixed.Address)), true)
			}
			for _, pair := range port.AddressPairs {
				p.putPair(group, port, pair)
			}
		}
	}
}

// putPair lists the port's own MAC too, since that is where a route to its fixed address leads.
func (p planner) putPair(group model.Number, port *model.Port, pair model.AddressPair) {
	// No frame or route of this host leads to a network that it does not hold.
	network := p.Networks.Get(p.View, port.NetworkID)
	if network == nil {
		return
	}
	tables.GroupPairs.Put(p.Entries, loader.NewPairKey(group, 0, model.MAC{}, pair.Prefix), true)
	for _, mac := range []model.MAC{{}, port.MAC, pair.MAC} {
		tables.GroupPairs.Put(p.Entries, loader.NewPairKey(group, network.VNI, mac, pair.Prefix), true)
	}
}
