package l2

import (
	"slices"

	"neutrino/agent/rules"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// group plans the rule sets of a group that a port of this host is in, or a VIP that it serves.
func (p planner) group(id string) {
	if p.isLocalGroup(id) {
		p.Fail(rules.SecurityGroup(p.Entries, p.Secret(p.View), p.Groups.Get(p.View, id), p.groupNumber))
	}
}

// addressGroup keeps the prefixes apart from the rules, so that changing one is one write. A host has only the groups that its rules name.
func (p planner) addressGroup(id string) {
	group := p.AddressGroups.Get(p.View, id)
	for _, prefix := range group.Addresses {
		tables.PrefixSets.Put(p.Entries, loader.NewPrefixKey(group.Number, prefix), true)
	}
}

func (p planner) isStateless(port *model.Port) bool {
	return port.PortSecurity && slices.ContainsFunc(port.SecurityGroupIDs, func(id string) bool { return len(p.StatelessGroups.Get(p.View, id)) > 0 })
}

func (p planner) isLocalGroup(id string) bool {
	return len(p.LocalGroups.Get(p.View, id)) > 0 || len(p.VIPGroups.Get(p.View, id)) > 0
}

func (p planner) groupNumber(id string) model.Number { return p.GroupNumber(p.View, id) }
