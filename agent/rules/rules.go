// Package rules compiles security groups and firewall groups into the rule sets that
// bpf/tables/policy.h describes.
package rules

import (
	"fmt"
	"net/netip"
	"slices"

	"neutrino/agent/apply"
	"neutrino/control/model"
	"neutrino/loader"
)

// SecurityGroup adds the group's two rule sets to entries. numberOf gives a remote
// group's number, or zero for an unknown group, whose rules then allow nothing.
func SecurityGroup(entries apply.Entries, group *model.SecurityGroup, numberOf func(groupID string) model.Number) error {
	for direction, name := range map[loader.Direction]model.Direction{
		loader.DirectionIngress: model.Ingress, loader.DirectionEgress: model.Egress,
	} {
		// A plain rule decides at once, while each remote group costs a lookup.
		var plain, remote []rule
		for _, source := range group.Rules {
			if source.Direction != name {
				continue
			}
			compiled := rule{
				verdict:   loader.Rule{Number: source.Number, Action: loader.ActionAllow},
				ipVersion: source.IPVersion, protocol: source.Protocol,
				destinationPorts: source.Ports, address: source.RemotePrefix,
			}
			if source.RemoteGroupID == "" {
				plain = append(plain, compiled)
			} else if compiled.verdict.RemoteGroup = numberOf(source.RemoteGroupID); compiled.verdict.RemoteGroup != 0 {
				remote = append(remote, compiled)
			}
		}
		if err := compile(entries, group.Number, direction, slices.Concat(plain, remote)); err != nil {
			return fmt.Errorf("security group %s: %w", group.ID, err)
		}
	}
	return nil
}

var actions = map[model.FirewallAction]loader.Action{
	model.FirewallAllow: loader.ActionAllow, model.FirewallDeny: loader.ActionDeny, model.FirewallReject: loader.ActionReject,
}

// FirewallGroup adds the group's two rule sets to entries. A disabled group has none, and so passes nothing.
func FirewallGroup(entries apply.Entries, group *model.FirewallGroup) error {
	if !group.AdminStateUp {
		return nil
	}
	for direction, policy := range map[loader.Direction][]model.FirewallRule{
		loader.DirectionIngress: group.IngressRules, loader.DirectionEgress: group.EgressRules,
	} {
		var set []rule
		for _, source := range policy {
			action, known := actions[source.Action]
			if !known {
				return fmt.Errorf("firewall rule %s has the unknown action %q: upgrade this agent", source.ID, source.Action)
			}
			set = append(set, rule{
				verdict:   loader.Rule{Number: source.Number, Action: action},
				ipVersion: source.IPVersion, protocol: source.Protocol,
				destinationPorts: source.DestinationPorts, sourcePorts: source.SourcePorts,
				address: source.Source, otherAddress: source.Destination,
			})
		}
		if err := compile(entries, group.Number, direction, set); err != nil {
			return fmt.Errorf("firewall group %s: %w", group.ID, err)
		}
	}
	return nil
}

// rule is either kind of rule, in the terms of a rule set's fields. What is unset accepts anything.
type rule struct {
	verdict                       loader.Rule
	ipVersion                     int
	protocol                      uint8
	destinationPorts, sourcePorts *model.PortRange
	address, otherAddress         netip.Prefix
}

func (r rule) needsBothEnds() bool { return r.sourcePorts != nil || r.otherAddress.IsValid() }

func (r rule) check() error {
	if r.ipVersion != 4 && r.ipVersion != 6 {
		return fmt.Errorf("its IP version is %d, not 4 or 6", r.ipVersion)
	}
	for _, prefix := range []netip.Prefix{r.address, r.otherAddress} {
		if prefix.IsValid() && prefix.Addr().Is4() != (r.ipVersion == 4) {
			return fmt.Errorf("%s is not an IPv%d prefix", prefix, r.ipVersion)
		}
	}
	for _, ports := range []*model.PortRange{r.destinationPorts, r.sourcePorts} {
		if ports != nil && (r.protocol == 0 || ports.Min > ports.Max) {
			return fmt.Errorf("ports %d to %d need a protocol, and the lower port first", ports.Min, ports.Max)
		}
	}
	return nil
}
