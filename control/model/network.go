package model

import "net/netip"

// NetworkType is how a network's frames travel between hosts: "flat", "vlan" or a TunnelType.
type NetworkType string

// The types that are carried by a physical network.
const (
	NetworkFlat NetworkType = "flat"
	NetworkVLAN NetworkType = "vlan"
)

// IsPhysical reports whether frames travel on a physical network, not in tunnels.
func (t NetworkType) IsPhysical() bool { return t == NetworkFlat || t == NetworkVLAN }

// MaxMTU is the largest that a network may have.
const MaxMTU = 9216

// Network is a broadcast domain with its subnets, and names what is attached to it.
type Network struct {
	ID        string `json:"id"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Number    Number `json:"number"`
	// VNI is the segmentation id of a tunnelled network. A physical one has one too, for steering.
	VNI             uint32      `json:"vni"`
	Type            NetworkType `json:"network_type"`
	PhysicalNetwork string      `json:"physical_network,omitempty"`
	// VLAN is the tag of a NetworkVLAN on its physical network.
	VLAN uint16 `json:"vlan,omitempty"`
	MTU  int    `json:"mtu"`
	// These two are set if the network is so for any other project.
	External     bool     `json:"external,omitempty"`
	Shared       bool     `json:"shared,omitempty"`
	AdminStateUp bool     `json:"admin_state_up"`
	Subnets      []Subnet `json:"subnets,omitempty"`
	// RouterIDs are the routers with an interface here. Those with only their gateway
	// here are left out, or every host would hear of every tenant.
	RouterIDs []string `json:"router_ids,omitempty"`
	// LoadBalancerIDs are the load balancers with their VIP or a member here. A VIP
	// on an external network is left out for the same reason.
	LoadBalancerIDs []string `json:"loadbalancer_ids,omitempty"`
	// QoSPolicyID is for each of its ports, floating IPs and routers' gateways that has none of its own. If it is
	// enforced, it is for the others too: the lower of two limits then holds, and its DSCP mark.
	QoSPolicyID string `json:"qos_policy_id,omitempty"`
	QoSEnforced bool   `json:"qos_enforced,omitempty"`
	// QoSImposed means that an admin attached the policy. No member's DSCP mark then replaces its own.
	QoSImposed bool `json:"qos_imposed,omitempty"`
}

// Subnet is a range of a network's addresses, and what guests are told about it.
type Subnet struct {
	ID             string       `json:"id"`
	CIDR           netip.Prefix `json:"cidr"`
	GatewayIP      netip.Addr   `json:"gateway_ip,omitzero"`
	EnableDHCP     bool         `json:"enable_dhcp,omitempty"`
	DNSNameservers []netip.Addr `json:"dns_nameservers,omitempty"`
	HostRoutes     []Route      `json:"host_routes,omitempty"`
	// The modes are "", "slaac", "dhcpv6-stateful" or "dhcpv6-stateless".
	IPv6AddressMode string `json:"ipv6_address_mode,omitempty"`
	IPv6RAMode      string `json:"ipv6_ra_mode,omitempty"`
}

// Route sends a destination to a next hop.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}
