package core

import (
	"net/netip"

	"neutrino/control/model"
)

// Subnet is a range of a network's addresses.
type Subnet struct {
	Meta
	NetworkID       string           `json:"network_id" api:"required,key"`
	IPVersion       int              `json:"ip_version" api:"required"`
	CIDR            netip.Prefix     `json:"cidr" api:"create,null"`
	GatewayIP       netip.Addr       `json:"gateway_ip" api:"create,update,null"`
	AllocationPools []AllocationPool `json:"allocation_pools" api:"create,update,max=256"`
	EnableDHCP      bool             `json:"enable_dhcp" api:"create,update"`
	DNSNameservers  []netip.Addr     `json:"dns_nameservers" api:"create,update,max=5"`
	HostRoutes      []model.Route    `json:"host_routes" api:"create,update,max=20"`
	IPv6AddressMode string           `json:"ipv6_address_mode" api:"create,null,enum=slaac|dhcpv6-stateful|dhcpv6-stateless"`
	IPv6RAMode      string           `json:"ipv6_ra_mode" api:"create,null,enum=slaac|dhcpv6-stateful|dhcpv6-stateless"`

	SubnetPoolID   string `json:"subnetpool_id" api:"create,null,key"`
	PrefixLength   int    `json:"prefixlen,omitempty" api:"create,input,null,min=1,max=128"`
	UseDefaultPool bool   `json:"use_default_subnetpool,omitempty" api:"create,input"`
}

// AllocationPool is addresses that a subnet hands out unasked. It includes both ends.
type AllocationPool struct {
	Start netip.Addr `json:"start" api:"required"`
	End   netip.Addr `json:"end" api:"required"`
}

// Subnets are visible to every project when their network is shared.
var Subnets = Declare[Subnet](Spec{Singular: "subnet", Quota: true})
