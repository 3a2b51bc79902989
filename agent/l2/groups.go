package l2

import (
	"neutrino/agent/rules"
	"neutrino/control/model"
)

// group plans the rule sets of a group that a port of this host is in, or a VIP that it serves.
func (p planner) group(id string) {
	if p.isLocalGroup(id) {
		p.Fail(rules.SecurityGroup(p.Entries, p.Secret(p.View), p.Groups.Get(p.View, id), p.groupNumber))
	}
}

func (p planner) isLocalGroup(id string) bool {
	return len(p.LocalGroups.Get(p.View, id)) > 0 || len(p.VIPGroups.Get(p.View, id)) > 0
}

func (p planner) groupNumber(id string) model.Number { return p.GroupNumber(p.View, id) }
