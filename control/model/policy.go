package model

import (
	"fmt"
	"net/netip"
)

// Direction is seen from a workload, or for a firewall from a subnet.
type Direction string

// The directions.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// PortRange includes both ends.
type PortRange struct {
	Min uint16 `json:"min"`
	Max uint16 `json:"max"`
}

func (r PortRange) String() string {
	if r.Min == r.Max {
		return fmt.Sprint(r.Min)
	}
	return fmt.Sprint(r.Min, "-", r.Max)
}

// SecurityGroup is a set of rules that allow traffic.
type SecurityGroup struct {
	ID        string              `json:"id"`
	Name      string              `json:"name,omitempty"`
	ProjectID string              `json:"project_id,omitempty"`
	Number    Number              `json:"number"`
	Rules     []SecurityGroupRule `json:"rules,omitempty"`
	// Stateless means that replies need rules too. A port's groups are all of one kind.
	Stateless bool `json:"stateless,omitempty"`
}

// AddressGroup is a named set of prefixes.
type AddressGroup struct {
	ID        string `json:"id"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Number    Number `json:"number"`
	// Addresses are masked and sorted.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
}

// SecurityGroupRule allows what matches every field that it sets.
type SecurityGroupRule struct {
	ID        string    `json:"id"`
	Number    Number    `json:"number"`
	Direction Direction `json:"direction"`
	IPVersion int       `json:"ip_version"`
	// Protocol is an IP protocol number, or zero for any. ICMP is 58 in an IPv6 rule.
	Protocol uint8 `json:"protocol,omitempty"`
	// Ports are destination ports. For ICMP they are type*256+code.
	Ports        *PortRange   `json:"ports,omitempty"`
	RemotePrefix netip.Prefix `json:"remote_ip_prefix,omitzero"`
	// RemoteGroupID stands for the fixed addresses and address pairs of that group's ports.
	RemoteGroupID string `json:"remote_group_id,omitempty"`
	// RemoteAddressGroupID stands for that group's prefixes, each as RemotePrefix would.
	RemoteAddressGroupID string `json:"remote_address_group_id,omitempty"`
}

// FirewallAction is what a firewall rule does with a match.
type FirewallAction string

// The actions.
const (
	FirewallAllow  FirewallAction = "allow"
	FirewallDeny   FirewallAction = "deny"
	FirewallReject FirewallAction = "reject"
)

// FirewallGroup filters what a router forwards through some of its interfaces.
type FirewallGroup struct {
	ID           string `json:"id"`
	Name         string `json:"name,omitempty"`
	Number       Number `json:"number"`
	Revision     int64  `json:"revision_number"`
	Status       Status `json:"status"`
	AdminStateUp bool   `json:"admin_state_up"`
	// The enabled rules of each policy, in order. What matches none is dropped.
	IngressRules FirewallRules `json:"ingress_rules,omitempty"`
	EgressRules  FirewallRules `json:"egress_rules,omitempty"`
}

// FirewallRule matches by every field that it sets.
type FirewallRule struct {
	ID               string         `json:"id"`
	Number           Number         `json:"number"`
	Action           FirewallAction `json:"action"`
	IPVersion        int            `json:"ip_version"`
	Protocol         uint8          `json:"protocol,omitempty"`
	Source           netip.Prefix   `json:"source_ip_address,omitzero"`
	Destination      netip.Prefix   `json:"destination_ip_address,omitzero"`
	SourcePorts      *PortRange     `json:"source_port,omitempty"`
	DestinationPorts *PortRange     `json:"destination_port,omitempty"`
}
