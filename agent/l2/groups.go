package l2

import (
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/rules"
	"neutrino/control/model"
	"neutrino/loader"
)

// group plans the rule sets of a group that a port of this host is in.
func (p planner) group(id string) (*apply.Entries, error) {
	if !p.isLocalGroup(id) {
		return nil, nil
	}
	entries := &apply.Entries{}
	return entries, rules.SecurityGroup(entries, p.Groups.Get(p.view, id), p.groupNumber)
}

func (p planner) isLocalGroup(id string) bool { return len(p.LocalGroups.Get(p.view, id)) > 0 }

func (p planner) groupNumber(id string) model.Number { return p.GroupNumber(p.view, id) }

// putMemberships adds the port's addresses to each of its groups that a local rule names.
// The port owns these rows, so joining a group costs the same whatever its size.
func (p planner) putMemberships(entries *apply.Entries, port *model.Port) {
	for _, id := range port.SecurityGroupIDs {
		if !slices.ContainsFunc(p.RemoteUsers.Get(p.view, id), p.isLocalGroup) {
			continue
		}
		if number := p.groupNumber(id); number != 0 {
			for _, source := range sourcesOf(port) {
				entries.PrefixSets.Put(loader.NewPrefixKey(number, source.Prefix), true)
			}
		}
	}
}
