package model

import "net/netip"

// Device owners that the server gives to the ports that it makes.
const (
	OwnerRouterInterface = "network:router_interface"
	OwnerRouterGateway   = "network:router_gateway"
	OwnerFloatingIP      = "network:floatingip"
	// OwnerVIP holds a load balancer's address.
	OwnerVIP = "Octavia"
	// OwnerProbe is where a host probes members from.
	OwnerProbe = "neutron:LOADBALANCER"
	// OwnerProxy is a port of a load balancer's proxy. Its device is the load balancer.
	OwnerProxy = "neutron:LOADBALANCER_PROXY"
)

// Port is what Neutron calls a device's details. It also carries the port's share of
// its router's state, so that one port's change costs one port's work.
//
// Ports owned by a router or a floating IP are never sent as a Port: Router and
// FloatingIP describe them.
type Port struct {
	ID        string   `json:"port_id"`
	Name      string   `json:"name,omitempty"`
	ProjectID string   `json:"project_id,omitempty"`
	Number    Number   `json:"number"`
	Revision  int64    `json:"revision_number"`
	NetworkID string   `json:"network_id"`
	MAC       MAC      `json:"mac_address"`
	FixedIPs  FixedIPs `json:"fixed_ips,omitempty"`
	// Host is where the port is bound, or empty.
	Host         string `json:"host,omitempty"`
	Status       Status `json:"status"`
	AdminStateUp bool   `json:"admin_state_up"`
	DeviceOwner  string `json:"device_owner,omitempty"`
	DeviceID     string `json:"device_id,omitempty"`

	// Pinned means that an admin has bound it, so that it moves only through the API.
	Pinned bool `json:"pinned,omitempty"`
	// Destination is a host that prepares to take it over. Origin is the one that it has just left, which forwards for a while.
	Destination string `json:"destination,omitempty"`
	Origin      string `json:"origin,omitempty"`
	// Moves rises whenever Host changes.
	Moves uint32 `json:"moves,omitempty"`

	// PortSecurity is false for ports that are never filtered, whatever the reason.
	PortSecurity     bool          `json:"port_security_enabled"`
	SecurityGroupIDs []string      `json:"security_groups,omitempty"`
	AddressPairs     []AddressPair `json:"allowed_address_pairs,omitempty"`
	DHCPOptions      []DHCPOption  `json:"extra_dhcp_opts,omitempty"`

	// QoSPolicyID replaces its network's, unless that is enforced.
	QoSPolicyID string `json:"qos_policy_id,omitempty"`
	QoSImposed  bool   `json:"qos_imposed,omitempty"`

	FloatingIPs []FloatingIP     `json:"floating_ips,omitempty"`
	Forwardings []PortForwarding `json:"port_forwardings,omitempty"`
	// SNAT counts only for a router that has no shares.
	SNAT []SNATLease `json:"snat,omitempty"`
}

// IsAgents reports whether an agent plugs the port for its own use.
func (p *Port) IsAgents() bool { return p.DeviceOwner == OwnerProbe || p.DeviceOwner == OwnerProxy }

// Involves reports whether the host has the port, is about to, or forwards for it.
func (p *Port) Involves(host string) bool {
	return p.Host == host || p.Destination == host || p.Origin == host
}

// FreedPort is one that an admin has taken from a dead host. Host is where it has gone, if it had a destination.
type FreedPort struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Host string `json:"binding:host_id"`
}

// FixedIP is an address that a subnet gave to a port.
type FixedIP struct {
	SubnetID string     `json:"subnet_id" api:"key"`
	Address  netip.Addr `json:"ip_address" api:"key"`
}

// FixedIPs are a port's addresses. Its lookups return the zero Addr if there is no match.
type FixedIPs []FixedIP

func (f FixedIPs) find(matches func(FixedIP) bool) netip.Addr {
	for _, fixed := range f {
		if matches(fixed) {
			return fixed.Address
		}
	}
	return netip.Addr{}
}

// Has reports whether the address is one of them.
func (f FixedIPs) Has(address netip.Addr) bool {
	return f.find(func(ip FixedIP) bool { return ip.Address == address }).IsValid()
}

// On returns the first address on a subnet.
func (f FixedIPs) On(subnetID string) netip.Addr {
	return f.find(func(ip FixedIP) bool { return ip.SubnetID == subnetID })
}

// First returns the first address of an IP version.
func (f FixedIPs) First(ipv6 bool) netip.Addr {
	return f.find(func(ip FixedIP) bool { return ip.Address.Is6() == ipv6 })
}

// AddressPair is a further source that a port may send from.
type AddressPair struct {
	Prefix netip.Prefix `json:"ip_address"`
	MAC    MAC          `json:"mac_address"`
}

// DHCPOption is one of a port's extra_dhcp_opts.
type DHCPOption struct {
	Name      string `json:"opt_name"`
	Value     string `json:"opt_value"`
	IPVersion int    `json:"ip_version"`
}

// FloatingIP is a public address that stands for one of a port's fixed addresses.
type FloatingIP struct {
	ID           string     `json:"id"`
	Number       Number     `json:"number"`
	Address      netip.Addr `json:"floating_ip_address"`
	FixedAddress netip.Addr `json:"fixed_ip_address"`
	// NetworkID is the external network.
	NetworkID string `json:"floating_network_id"`
	RouterID  string `json:"router_id"`
	Status    Status `json:"status"`
	// Translated means that the port's host is ready, and that the host which announces the address has yet to say so.
	Translated bool `json:"translated,omitempty"`
	// QoSPolicyID replaces that of the external network, unless that is enforced.
	QoSPolicyID string `json:"qos_policy_id,omitempty"`
	QoSImposed  bool   `json:"qos_imposed,omitempty"`
}

// PortForwarding leads some ports of a floating IP to one of a port's fixed addresses.
type PortForwarding struct {
	ID     string `json:"id"`
	Number Number `json:"number"`
	// FloatingIPID is one of the router's ForwardedIPs.
	FloatingIPID string     `json:"floatingip_id"`
	RouterID     string     `json:"router_id"`
	Protocol     uint8      `json:"protocol"`
	FixedAddress netip.Addr `json:"internal_ip_address"`
	// Inside is as long as Outside, or a single port.
	Outside PortRange `json:"external_ports"`
	Inside  PortRange `json:"internal_ports"`
}
