package core

import (
	"net/netip"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// FirewallRule matches by every attribute that it sets.
type FirewallRule struct {
	engine.Meta
	Action    model.FirewallAction `json:"action" api:"create,update,enum=allow|deny|reject,default=deny"`
	Enabled   bool                 `json:"enabled" api:"create,update,default=true"`
	Shared    bool                 `json:"shared" api:"create,update,admin"`
	IPVersion int                  `json:"ip_version" api:"create,update,default=4"`
	Protocol  Protocol             `json:"protocol" api:"create,update,null"`
	// Source and Destination are an address or a CIDR, whichever the client wrote.
	Source           string    `json:"source_ip_address" api:"create,update,null"`
	Destination      string    `json:"destination_ip_address" api:"create,update,null"`
	SourcePorts      PortRange `json:"source_port" api:"create,update,null"`
	DestinationPorts PortRange `json:"destination_port" api:"create,update,null"`
	PolicyIDs        []string  `json:"firewall_policy_id,omitempty" api:"derived"`
}

// FirewallRules are visible to every project when they are shared.
var FirewallRules = engine.Declare[FirewallRule](engine.Spec{Singular: "firewall_rule", Path: "fwaas/firewall_rules", Quota: true})

var firewallRuleRules = engine.Rules[FirewallRule]{
	Create: func(_ *Tx, r *FirewallRule, _ Input) error { return r.check() },
	Update: updateFirewallRule,
	Delete: func(tx *Tx, r *FirewallRule) error {
		policy, err := FirewallPolicies.First(tx, "firewall_rules", r.ID)
		if policy != nil {
			return engine.Conflict("FirewallRuleInUse", "Firewall rule %s is being used: remove it from its policies first.", r.ID)
		}
		return err
	},
	Expand: func(tx *Tx, r *FirewallRule) error {
		ids, err := FirewallPolicies.FindIDs(tx, "firewall_rules", r.ID)
		for _, id := range ids {
			if policy, err := FirewallPolicies.Peek(tx, id); err != nil {
				return err
			} else if policy.Shared || tx.Caller.Owns(policy.ProjectID) {
				r.PolicyIDs = append(r.PolicyIDs, id)
			}
		}
		return err
	},
	Shared: func(_ *Tx, r *FirewallRule) (engine.Access, error) { return engine.GrantedIf(r.Shared), nil },
}

// Model is the rule as agents know it.
func (r *FirewallRule) Model() model.FirewallRule {
	prefix := func(text string) netip.Prefix {
		parsed, _ := engine.ParsePrefix(text) // empty, or checked before it was stored
		return parsed.Masked()
	}
	return model.FirewallRule{
		ID: r.ID, Number: r.Number, Action: r.Action, IPVersion: r.IPVersion, Protocol: r.Protocol.number(r.IPVersion),
		Source: prefix(r.Source), Destination: prefix(r.Destination),
		SourcePorts: r.SourcePorts.model(), DestinationPorts: r.DestinationPorts.model(),
	}
}

func (r *FirewallRule) check() error {
	switch {
	case r.IPVersion != 4 && r.IPVersion != 6:
		return engine.BadRequest("Invalid input for ip_version. Reason: %d is not 4 or 6.", r.IPVersion)
	case r.IPVersion == 4 && r.Protocol.needsIPv6():
		return engine.BadRequestAs("FirewallRuleInvalidProtocol", "Protocol %s needs ip_version 6.", r.Protocol)
	case (r.SourcePorts != "" || r.DestinationPorts != "") && !hasPorts(r.Protocol.number(r.IPVersion)):
		return engine.BadRequestAs("FirewallRuleWithPortWithoutProtocolInvalid", "A source or destination port needs the protocol tcp, udp or sctp.")
	}
	for _, text := range []string{r.Source, r.Destination} {
		switch prefix, err := engine.ParsePrefix(text); {
		case text == "":
		case err != nil:
			return engine.BadRequest("Invalid input for a firewall rule's address. Reason: %v.", err)
		case ipVersionOf(prefix.Addr()) != r.IPVersion:
			return engine.BadRequestAs("FirewallIpAddressConflict", "The address %s does not agree with the ip_version %d.", text, r.IPVersion)
		}
	}
	return nil
}

// updateFirewallRule also clears the audit of each policy that has the rule, which
// carries the change on to their groups.
func updateFirewallRule(tx *Tx, _, r *FirewallRule, _ Input) error {
	if err := r.check(); err != nil {
		return err
	}
	return FirewallPolicies.Each(tx, "firewall_rules", r.ID, func(policy *FirewallPolicy) error {
		if !policy.canHold(r) {
			return engine.Conflict("FirewallRuleInUse", "Firewall rule %s must stay shared while a shared policy or another project's has it.", r.ID)
		}
		policy.Audited = false
		return FirewallPolicies.Save(tx, policy)
	})
}
