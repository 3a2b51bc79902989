package model

import "net/netip"

// Router joins subnets, on every host that has a port behind it.
type Router struct {
	ID           string            `json:"id"`
	Name         string            `json:"name,omitempty"`
	ProjectID    string            `json:"project_id,omitempty"`
	Number       Number            `json:"number"`
	AdminStateUp bool              `json:"admin_state_up"`
	Interfaces   []RouterInterface `json:"interfaces,omitempty"`
	Gateway      *RouterInterface  `json:"gw_port,omitempty"`
	EnableSNAT   bool              `json:"enable_snat,omitempty"`
	Routes       []Route           `json:"routes,omitempty"`
	// Firewalls are the groups in force on any of the interfaces.
	Firewalls []FirewallGroup `json:"firewall_groups,omitempty"`
	// GatewayHosts are the hosts that the router is scheduled to. The first live one
	// announces its addresses on physical networks and reports its status.
	GatewayHosts []string `json:"gateway_hosts,omitempty"`
	// SNAT is nil while the router leases blocks to single ports, for the sake of hosts without FeatureShares.
	SNAT *SNATShares `json:"snat,omitempty"`
	// SharesEnded means that it has gone back to that, so hosts must forget what they were lent.
	SharesEnded bool `json:"shares_ended,omitempty"`
	// ForwardedIPs are on the gateway's network. Each port carries its own forwardings.
	ForwardedIPs []ForwardedIP `json:"forwarded_ips,omitempty"`
	// ScopedPrefixes are its subnets that share an address scope with the gateway's network, and whose gateway
	// address it holds. They are not translated, and hosts that route that network announce them.
	ScopedPrefixes []netip.Prefix `json:"scoped_prefixes,omitempty"`
}

// ForwardedIP is a floating IP that has port forwardings.
type ForwardedIP struct {
	ID        string     `json:"id"`
	ProjectID string     `json:"project_id"`
	Number    Number     `json:"number"`
	Address   netip.Addr `json:"floating_ip_address"`
	Status    Status     `json:"status"`
	// QoSPolicyID is as a FloatingIP's.
	QoSPolicyID string `json:"qos_policy_id,omitempty"`
	QoSImposed  bool   `json:"qos_imposed,omitempty"`
}

// ForwardedIP returns the one with the id, or nil. The router may be nil.
func (r *Router) ForwardedIP(id string) *ForwardedIP {
	for i := 0; r != nil && i < len(r.ForwardedIPs); i++ {
		if r.ForwardedIPs[i].ID == id {
			return &r.ForwardedIPs[i]
		}
	}
	return nil
}

// SNATAddress is the address that the router translates to, or zero.
func (r *Router) SNATAddress() netip.Addr {
	if !r.EnableSNAT || r.Gateway == nil {
		return netip.Addr{}
	}
	return r.Gateway.FixedIPs.First(false)
}

// Ports lists the gateway, if there is one, and then the interfaces.
func (r *Router) Ports() (ports []*RouterInterface) {
	if r.Gateway != nil {
		ports = append(ports, r.Gateway)
	}
	for i := range r.Interfaces {
		ports = append(ports, &r.Interfaces[i])
	}
	return ports
}

// RouterInterface is a router's port on one network.
type RouterInterface struct {
	PortID       string   `json:"port_id"`
	NetworkID    string   `json:"network_id"`
	MAC          MAC      `json:"mac_address"`
	FixedIPs     FixedIPs `json:"fixed_ips,omitempty"`
	AdminStateUp bool     `json:"admin_state_up"`
	Status       Status   `json:"status"`
	// FirewallID names one of the router's Firewalls, or is empty.
	FirewallID string `json:"firewall_group_id,omitempty"`
	// QoSPolicyID is a gateway's, and as a FloatingIP's. It covers the traffic that no floating IP translates.
	QoSPolicyID string `json:"qos_policy_id,omitempty"`
	QoSImposed  bool   `json:"qos_imposed,omitempty"`
}
