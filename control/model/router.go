package model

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
}
