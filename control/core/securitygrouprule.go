package core

import (
	"net/netip"

	"neutrino/control/model"
)

// SecurityGroupRule allows what matches every attribute that it sets.
type SecurityGroupRule struct {
	Meta
	GroupID   string          `json:"security_group_id" api:"required,key"`
	Direction model.Direction `json:"direction" api:"required,enum=ingress|egress"`
	EtherType string          `json:"ethertype" api:"create,enum=IPv4|IPv6"`
	Protocol  Protocol        `json:"protocol" api:"create,null"`
	// For ICMP, PortMin is the type and PortMax the code.
	PortMin       *int         `json:"port_range_min" api:"create,min=0,max=65535"`
	PortMax       *int         `json:"port_range_max" api:"create,min=0,max=65535"`
	RemotePrefix  netip.Prefix `json:"remote_ip_prefix" api:"create,null"`
	RemoteGroupID string       `json:"remote_group_id" api:"create,null,key"`
}

// Protocol is an IP protocol's name or number, as the client wrote it, or empty for any.
type Protocol string

// SecurityGroupRules cannot be changed, only added and deleted.
var SecurityGroupRules = Declare[SecurityGroupRule](Spec{Singular: "security_group_rule", Omit: []string{"name"}, Quota: true})
