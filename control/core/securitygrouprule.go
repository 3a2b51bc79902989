package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// SecurityGroupRule allows what matches every attribute that it sets.
type SecurityGroupRule struct {
	engine.Meta
	GroupID   string          `json:"security_group_id" api:"required,key"`
	Direction model.Direction `json:"direction" api:"required,enum=ingress|egress"`
	EtherType string          `json:"ethertype" api:"create,enum=IPv4|IPv6,default=IPv4"`
	Protocol  Protocol        `json:"protocol" api:"create,null"`
	// For ICMP, PortMin is the type and PortMax the code.
	PortMin       *int         `json:"port_range_min" api:"create"`
	PortMax       *int         `json:"port_range_max" api:"create"`
	RemotePrefix  netip.Prefix `json:"remote_ip_prefix" api:"create,null"`
	RemoteGroupID string       `json:"remote_group_id" api:"create,null,key"`

	AddressGroupID string `json:"remote_address_group_id,omitempty" api:"create,null,key"`
}

// storedRule is a SecurityGroupRule without its methods.
type storedRule SecurityGroupRule

// MarshalJSON stores an address group as the remote group too. A server of an earlier release
// then sees a group without ports, and not a rule that allows every address.
func (r *SecurityGroupRule) MarshalJSON() ([]byte, error) {
	stored := storedRule(*r)
	stored.RemoteGroupID = cmp.Or(r.AddressGroupID, r.RemoteGroupID)
	return json.Marshal(stored)
}

// UnmarshalJSON undoes that.
func (r *SecurityGroupRule) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*storedRule)(r))
	if r.AddressGroupID != "" {
		r.RemoteGroupID = ""
	}
	return err
}

// SecurityGroupRules cannot be changed, only added and deleted.
var SecurityGroupRules = engine.Declare[SecurityGroupRule](engine.Spec{Singular: "security_group_rule", Omit: []string{"name"}, Quota: true}).
	WithKeys(func(r *SecurityGroupRule) []store.Key { return []store.Key{r.setKey(), r.meaningKey()} })

var groupRuleRules = engine.Rules[SecurityGroupRule]{
	Create: createSecurityGroupRule,
	Update: func(*Tx, *SecurityGroupRule, *SecurityGroupRule, Input) error {
		return engine.BadRequest("A security group rule cannot be changed: delete it and create another.")
	},
	Shared: func(tx *Tx, r *SecurityGroupRule) (engine.Access, error) {
		return accessThrough(tx, SecurityGroups, r.GroupID)
	},
	SharedUnder: rulesOfSharedGroups,
	BeforeList:  ensureListedDefaultGroup,
}

func touchSecurityGroup(tx *Tx, before, after *SecurityGroupRule) error {
	return SecurityGroups.Touch(tx, versions(before, after)[0].GroupID)
}

// Model is the rule as agents know it.
func (r *SecurityGroupRule) Model() model.SecurityGroupRule {
	m := model.SecurityGroupRule{
		ID: r.ID, Number: r.Number, Direction: r.Direction, IPVersion: 4,
		RemotePrefix: r.RemotePrefix.Masked(), RemoteGroupID: r.RemoteGroupID, RemoteAddressGroupID: r.AddressGroupID,
	}
	if r.EtherType == "IPv6" {
		m.IPVersion = 6
	}
	m.Protocol = r.Protocol.number(m.IPVersion)
	switch {
	case r.PortMin == nil:
	case r.PortMax == nil: // every code of one ICMP type
		m.Ports = &model.PortRange{Min: uint16(*r.PortMin << 8), Max: uint16(*r.PortMin<<8 | math.MaxUint8)}
	case isICMP(m.Protocol):
		typeAndCode := uint16(*r.PortMin<<8 | *r.PortMax)
		m.Ports = &model.PortRange{Min: typeAndCode, Max: typeAndCode}
	default:
		m.Ports = &model.PortRange{Min: uint16(*r.PortMin), Max: uint16(*r.PortMax)}
	}
	return m
}

// setKey is shared by the rules of one direction of a group.
func (r *SecurityGroupRule) setKey() store.Key {
	return store.By("set", r.GroupID+"/"+string(r.Direction))
}

// meaningKey is shared by rules that allow the same, however they are spelt.
func (r *SecurityGroupRule) meaningKey() store.Key {
	m := r.Model()
	if m.RemotePrefix.Bits() == 0 {
		m.RemotePrefix = netip.Prefix{}
	}
	remote, _ := m.RemotePrefix.MarshalText()
	ports := "any"
	if m.Ports != nil {
		ports = fmt.Sprintf("%d-%d", m.Ports.Min, m.Ports.Max)
	}
	return store.By("meaning", fmt.Sprintf("%s/%d/%d/%s/%s%s", r.setKey().Value, m.IPVersion, m.Protocol, ports, remote, cmp.Or(m.RemoteGroupID, m.RemoteAddressGroupID)))
}

func createSecurityGroupRule(tx *Tx, r *SecurityGroupRule, _ Input) error {
	if err := r.check(); err != nil {
		return err
	}
	group, err := SecurityGroups.Owned(tx, r.GroupID)
	if err != nil {
		return err
	}
	r.ProjectID = group.ProjectID
	if r.RemoteGroupID != "" {
		if _, err := SecurityGroups.Lookup(tx, r.RemoteGroupID); err != nil {
			return err
		}
	}
	if r.AddressGroupID != "" {
		if _, err := AddressGroups.Lookup(tx, r.AddressGroupID); err != nil {
			return err
		}
	}
	same, err := SecurityGroupRules.IDs(tx, store.Query{Key: r.meaningKey()})
	if err != nil {
		return err
	}
	if len(same) > 0 {
		return engine.Conflict("SecurityGroupRuleExists", "Security group rule already exists. Rule id is %s.", same[0])
	}
	count, err := SecurityGroupRules.Count(tx, r.setKey())
	if err == nil && count >= model.MaxRulesPerSet {
		return engine.Conflict("OverQuota", "Security group %s has the limit of %d %s rules: use a further group.", group.ID, model.MaxRulesPerSet, r.Direction)
	}
	return err
}

func (r *SecurityGroupRule) check() error {
	switch ipv4 := r.EtherType == "IPv4"; {
	case r.RemotePrefix.IsValid() && r.RemoteGroupID != "", r.AddressGroupID != "" && (r.RemotePrefix.IsValid() || r.RemoteGroupID != ""):
		return engine.BadRequestAs("SecurityGroupMultipleRemoteEntites", "Only one of remote_ip_prefix, remote_group_id and remote_address_group_id may be provided.")
	case r.RemotePrefix.IsValid() && r.RemotePrefix.Addr().Is4() != ipv4:
		return engine.BadRequestAs("SecurityGroupRuleParameterConflict", "Conflicting value ethertype %s for CIDR %s.", r.EtherType, r.RemotePrefix)
	case ipv4 && r.Protocol.needsIPv6():
		return engine.BadRequestAs("SecurityGroupEthertypeConflictWithProtocol", "Invalid ethertype IPv4 for protocol %s.", r.Protocol)
	}
	for _, port := range []*int{r.PortMin, r.PortMax} {
		if port != nil && (*port < 0 || *port > math.MaxUint16) {
			return engine.BadRequestAs("SecurityGroupInvalidPortValue", "Invalid value for port %d: use 1 to 65535.", *port)
		}
	}
	switch protocol := r.Protocol.number(4); {
	case r.PortMin == nil && r.PortMax == nil:
		return nil
	case isICMP(protocol):
		return r.checkICMP()
	case protocol == 0:
		return engine.BadRequestAs("SecurityGroupProtocolRequiredWithPorts", "Must also specify protocol if port range is given.")
	case !hasPorts(protocol):
		return engine.BadRequestAs("SecurityGroupInvalidProtocolForPort", "Ports cannot be specified for protocol %s, only for tcp, udp and sctp.", r.Protocol)
	case r.PortMin == nil || r.PortMax == nil || *r.PortMin > *r.PortMax:
		return engine.BadRequestAs("SecurityGroupInvalidPortRange", "Both ends of a range are needed, and port_range_min must be <= port_range_max.")
	case *r.PortMin == 0:
		return engine.BadRequestAs("SecurityGroupInvalidPortValue", "Invalid value for port 0: use 1 to 65535.")
	}
	return nil
}

func (r *SecurityGroupRule) checkICMP() error {
	switch {
	case r.PortMin == nil:
		return engine.BadRequestAs("SecurityGroupMissingIcmpType", "ICMP code (port-range-max) %d is provided but ICMP type (port-range-min) is missing.", *r.PortMax)
	case *r.PortMin > math.MaxUint8:
		return engine.BadRequestAs("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP type (port_range_min) %d: use 0 to 255.", *r.PortMin)
	case r.PortMax != nil && *r.PortMax > math.MaxUint8:
		return engine.BadRequestAs("SecurityGroupInvalidIcmpValue", "Invalid value for ICMP code (port_range_max) %d: use 0 to 255.", *r.PortMax)
	}
	return nil
}
