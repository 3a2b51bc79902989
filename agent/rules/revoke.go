package rules

import (
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// revoke is for a group whose wanted rules cannot be written. It returns the old set, less each allow
// rule that could pass a packet which the wanted rules forbid. That takes no new entry.
func revoke(key loader.RuleSetKey, old loader.RuleSet, written apply.Written, wanted []rule) loader.RuleSet {
	// allows has each wanted allow rule's first place, counted from 1.
	allows := map[loader.Rule]int{}
	var forbids []forbidding
	for i, r := range wanted {
		switch verdict, understood := r.verdict(), r.check() == nil; {
		case r.action != model.FirewallAllow:
			forbids = append(forbids, forbidding{i, verdict, understood})
		case understood && allows[verdict] == 0:
			allows[verdict] = i + 1
		}
	}
	version := tables.VersionOf(key, old)
	for index := range loader.MaxRules {
		verdict, found := tables.Rules.Get(written, ruleKey(version, index))
		if found && verdict.Action != loader.ActionAllow {
			// It still stops its packets before they reach a later rule.
			forbids = slices.DeleteFunc(forbids, func(f forbidding) bool { return f.understood && f.verdict == verdict })
			continue
		}
		place := allows[verdict] - 1
		overrides := func(f forbidding) bool {
			return f.place < place && (!f.understood || wanted[f.place].overlaps(wanted[place]))
		}
		if word, bit := &old.Revoked.Words[index/64], uint64(1)<<(index%64); found && (place < 0 || slices.ContainsFunc(forbids, overrides)) {
			*word |= bit
		} else {
			*word &^= bit
		}
	}
	return old
}

// forbidding is a wanted rule that does not allow.
type forbidding struct {
	place      int
	verdict    loader.Rule
	understood bool
}

// overlaps reports whether some packet matches both rules.
func (r rule) overlaps(other rule) bool {
	meet := func(a, b *model.PortRange) bool { return a == nil || b == nil || a.Min <= b.Max && b.Min <= a.Max }
	return r.ipVersion == other.ipVersion && (r.protocol == 0 || other.protocol == 0 || r.protocol == other.protocol) &&
		meet(r.destinationPorts, other.destinationPorts) && meet(r.sourcePorts, other.sourcePorts) &&
		orWholeFamily(r.address, r.ipVersion).Overlaps(orWholeFamily(other.address, r.ipVersion)) &&
		orWholeFamily(r.otherAddress, r.ipVersion).Overlaps(orWholeFamily(other.otherAddress, r.ipVersion))
}
