// Package rules compiles security groups and firewall groups into the rule sets that
// bpf/tables/rules.h describes.
package rules

import (
	"cmp"
	"fmt"
	"slices"

	"neutrino/agent/apply"
	"neutrino/control/model"
	"neutrino/loader"
)

var directions = [...]model.Direction{loader.DirectionIngress: model.Ingress, loader.DirectionEgress: model.Egress}

// NumberOf gives a remote group's or an address group's number, or zero for an unknown one, whose rules then allow nothing.
type NumberOf func(groupID string) model.Number

// SecurityGroup adds the group's two rule sets to entries. The secret keys their digests.
func SecurityGroup(entries apply.Entries, secret []byte, group *model.SecurityGroup, numberOf NumberOf) (err error) {
	for direction, name := range directions {
		// A plain rule decides at once, an address group costs a lookup, and a remote group may cost several.
		var plain, listed, remote []rule
		for _, source := range group.Rules {
			if source.Direction != name {
				continue
			}
			switch r := groupRule(source, numberOf); {
			case source.RemoteGroupID == "" && source.RemoteAddressGroupID == "":
				plain = append(plain, r)
			case r.remoteGroup == 0:
			case r.ofAddresses:
				listed = append(listed, r)
			default:
				remote = append(remote, r)
			}
		}
		// The order of allow rules means nothing, so it must not keep equal groups apart.
		slices.SortFunc(plain, rule.compare)
		slices.SortFunc(listed, rule.compare)
		slices.SortFunc(remote, rule.compare)
		key := loader.RuleSetKey{Owner: group.Number, Direction: loader.Direction(direction)}
		err = cmp.Or(err, put(entries, secret, key, slices.Concat(plain, listed, remote)))
	}
	if err != nil {
		return fmt.Errorf("security group %s: %w", group.ID, err)
	}
	return nil
}

func groupRule(source model.SecurityGroupRule, numberOf NumberOf) rule {
	r := rule{
		id: source.ID, action: model.FirewallAllow, ipVersion: source.IPVersion, protocol: source.Protocol,
		destinationPorts: source.Ports, address: source.RemotePrefix,
	}
	if source.RemoteGroupID != "" {
		r.remoteGroup = numberOf(source.RemoteGroupID)
	} else if source.RemoteAddressGroupID != "" {
		r.remoteGroup, r.ofAddresses = numberOf(source.RemoteAddressGroupID), true
	}
	return r
}

// FindGroupRule returns the rule that has this number in the map rules, or nil.
func FindGroupRule(group *model.SecurityGroup, direction model.Direction, number uint32, numberOf NumberOf) *model.SecurityGroupRule {
	for _, source := range group.Rules {
		if source.Direction == direction && groupRule(source, numberOf).number() == number {
			return &source
		}
	}
	return nil
}

// FirewallGroup adds the group's two rule sets to entries. A disabled group has none, and so passes nothing.
func FirewallGroup(entries apply.Entries, secret []byte, group *model.FirewallGroup) (err error) {
	if !group.AdminStateUp {
		return nil
	}
	for direction, name := range directions {
		key := loader.RuleSetKey{Owner: group.Number, Direction: loader.Direction(direction)}
		err = cmp.Or(err, put(entries, secret, key, firewallRules(policyOf(group, name))))
	}
	if err != nil {
		return fmt.Errorf("firewall group %s: %w", group.ID, err)
	}
	return nil
}

func policyOf(group *model.FirewallGroup, direction model.Direction) []model.FirewallRule {
	if direction == model.Ingress {
		return group.IngressRules
	}
	return group.EgressRules
}

func firewallRules(policy []model.FirewallRule) []rule {
	set := make([]rule, len(policy))
	for i, source := range policy {
		set[i] = firewallRule(source)
	}
	return set
}

func firewallRule(source model.FirewallRule) rule {
	return rule{
		id: source.ID, action: source.Action, ipVersion: source.IPVersion, protocol: source.Protocol,
		destinationPorts: source.DestinationPorts, sourcePorts: source.SourcePorts, address: source.Source, otherAddress: source.Destination,
	}
}

// FindFirewallRule returns the first rule that has this number in the map rules, or nil.
func FindFirewallRule(group *model.FirewallGroup, direction model.Direction, number uint32) *model.FirewallRule {
	for _, source := range policyOf(group, direction) {
		if firewallRule(source).number() == number {
			return &source
		}
	}
	return nil
}
