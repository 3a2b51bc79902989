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
		if number := p.groupNumber(id); number != 0 {
			for _, source := range sourcesOf(port) {
				tables.PrefixSets.Put(p.Entries, loader.NewPrefixKey(number, source.Prefix), true)
			}
		}
	}
}
