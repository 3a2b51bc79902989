package l2

import (
	"neutrino/agent/rules"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// group plans the rule sets of a group that a port of this host is in, or a VIP that it serves.
func (p planner) group(id string) {
	if !p.isLocalGroup(id) {
		return
	}
	group := p.Groups.Get(p.View, id)
	if p.Fail(rules.SecurityGroup(p.Entries, group, p.groupNumber)); p.Err != nil {
		// These keys lead to the old rules, which stay in force.
		for _, direction := range []loader.Direction{loader.DirectionIngress, loader.DirectionEgress} {
			tables.RuleSets.Put(p.Entries, loader.RuleSetKey{Owner: group.Number, Direction: direction}, loader.RuleSet{})
		}
	}
}

func (p planner) isLocalGroup(id string) bool {
	return len(p.LocalGroups.Get(p.View, id)) > 0 || len(p.VIPGroups.Get(p.View, id)) > 0
}

func (p planner) groupNumber(id string) model.Number { return p.GroupNumber(p.View, id) }
