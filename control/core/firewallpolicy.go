package core

import (
	"cmp"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// FirewallPolicy is an ordered list of rules.
type FirewallPolicy struct {
	engine.Meta
	RuleIDs []string `json:"firewall_rules" api:"create,update,key"`
	// Audited is cleared by any change to the policy or its rules.
	Audited bool `json:"audited" api:"create,update"`
	Shared  bool `json:"shared" api:"create,update,admin"`
}

// FirewallPolicies are visible to every project when they are shared.
var FirewallPolicies = engine.Declare[FirewallPolicy](engine.Spec{
	Singular: "firewall_policy", Plural: "firewall_policies", Path: "fwaas/firewall_policies", Quota: true,
})

var firewallPolicyRules = engine.Rules[FirewallPolicy]{
	Create: func(tx *Tx, p *FirewallPolicy, _ Input) error { return checkFirewallPolicy(tx, p) },
	Update: func(tx *Tx, _, p *FirewallPolicy, given Input) error {
		p.Audited = p.Audited && given.Has("audited")
		return checkFirewallPolicy(tx, p)
	},
	Delete: func(tx *Tx, p *FirewallPolicy) error {
		groups, err := groupsWithPolicy(tx, p.ID)
		if len(groups) > 0 {
			return engine.Conflict("FirewallPolicyInUse", "Firewall policy %s is being used: remove it from its groups first.", p.ID)
		}
		return err
	},
	Shared: func(_ *Tx, p *FirewallPolicy) (engine.Access, error) { return engine.GrantedIf(p.Shared), nil },
}

func touchFirewallGroups(tx *Tx, _, after *FirewallPolicy) error {
	if after == nil {
		return nil
	}
	groups, err := groupsWithPolicy(tx, after.ID)
	for _, group := range groups {
		if !after.Shared && group.ProjectID != after.ProjectID {
			return engine.Conflict("FirewallPolicyInUse", "Firewall policy %s must stay shared while other projects use it.", after.ID)
		}
		if err := FirewallGroups.Touch(tx, group.ID); err != nil {
			return err
		}
	}
	return err
}

func groupsWithPolicy(tx *Tx, policyID string) ([]*FirewallGroup, error) {
	ingress, err := FirewallGroups.Find(tx, "ingress_firewall_policy_id", policyID)
	if err != nil {
		return nil, err
	}
	egress, err := FirewallGroups.Find(tx, "egress_firewall_policy_id", policyID)
	return append(ingress, slices.DeleteFunc(egress, func(g *FirewallGroup) bool { return g.IngressPolicyID == policyID })...), err
}

func (p *FirewallPolicy) canHold(r *FirewallRule) bool {
	return r.Shared || !p.Shared && r.ProjectID == p.ProjectID
}

func checkFirewallPolicy(tx *Tx, p *FirewallPolicy) error {
	if len(p.RuleIDs) > model.MaxRulesPerSet {
		return engine.BadRequest("A firewall policy can have at most %d rules.", model.MaxRulesPerSet)
	}
	if id, found := firstDuplicate(p.RuleIDs); found {
		return engine.Conflict("FirewallRuleAlreadyAssociated", "Firewall rule %s can be in the policy only once.", id)
	}
	for _, id := range p.RuleIDs {
		rule, err := FirewallRules.Lookup(tx, id)
		if err != nil {
			return err
		}
		if !p.canHold(rule) {
			return engine.Conflict("FirewallRuleSharingConflict", "Firewall rule %s must be shared to be in a shared policy or another project's.", id)
		}
	}
	return nil
}

type rulePlacement struct {
	RuleID string `json:"firewall_rule_id" api:"required"`
	Before string `json:"insert_before" api:"null"`
	After  string `json:"insert_after" api:"null"`
}

func editFirewallPolicy(edit func(*FirewallPolicy, rulePlacement) error) func(*Tx, *FirewallPolicy) (any, error) {
	return func(tx *Tx, p *FirewallPolicy) (any, error) {
		var placement rulePlacement
		if err := tx.Body.Decode(&placement); err != nil {
			return nil, err
		}
		if _, err := FirewallRules.Lookup(tx, placement.RuleID); err != nil {
			return nil, err
		}
		if err := edit(p, placement); err != nil {
			return nil, err
		}
		if err := checkFirewallPolicy(tx, p); err != nil {
			return nil, err
		}
		p.Audited = false
		if err := FirewallPolicies.Save(tx, p); err != nil {
			return nil, err
		}
		return FirewallPolicies.Render(tx, p)
	}
}

func (p *FirewallPolicy) positionOf(ruleID string) (int, error) {
	position := slices.Index(p.RuleIDs, ruleID)
	if position < 0 {
		return 0, engine.BadRequestAs("FirewallRuleNotAssociatedWithPolicy", "Firewall rule %s is not associated with firewall policy %s.", ruleID, p.ID)
	}
	return position, nil
}

// insertFirewallRule puts a rule first unless it is told where. Before beats After.
func insertFirewallRule(p *FirewallPolicy, placement rulePlacement) (err error) {
	position := 0
	if neighbour := cmp.Or(placement.Before, placement.After); neighbour != "" {
		if position, err = p.positionOf(neighbour); err != nil {
			return err
		}
		if placement.Before == "" {
			position++
		}
	}
	p.RuleIDs = slices.Insert(p.RuleIDs, position, placement.RuleID)
	return nil
}

func removeFirewallRule(p *FirewallPolicy, placement rulePlacement) error {
	position, err := p.positionOf(placement.RuleID)
	if err == nil {
		p.RuleIDs = slices.Delete(p.RuleIDs, position, position+1)
	}
	return err
}
