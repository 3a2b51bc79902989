package rpc

import "neutrino/control/model"

// Fetches of the l3 manager.
var (
	// GetRouterIDs returns the routers that are scheduled to the caller.
	GetRouterIDs = Call[None, []string]{TopicL3, "get_router_ids"}
	// SyncRouters is the wire name of Neutron's get_routers.
	SyncRouters = Call[IDs, []model.Router]{TopicL3, "sync_routers"}
	// GetPortsBySubnet pages through the ports of PortQuery.SubnetID or, where that
	// is empty, of all of PortQuery.NetworkID.
	GetPortsBySubnet = Call[PortQuery, PortPage]{TopicL3, "get_ports_by_subnet"}
	// GetExternalNetworkID returns the only external network, or "" if there is none.
	// Several are an error.
	GetExternalNetworkID = Call[None, string]{TopicL3, "get_external_network_id"}
	// GetServicePluginList names the services that the server offers.
	GetServicePluginList = Call[None, []string]{TopicL3, "get_service_plugin_list"}
)

// The names in GetServicePluginList.
const (
	ServiceRouter       = "L3_ROUTER_NAT"
	ServiceFirewall     = "FIREWALL_V2"
	ServiceLoadBalancer = "LOADBALANCERV2"
)

// Reports of the l3 manager.
var (
	// UpdateFloatingIPStatuses comes from the port's host or, for a port that has
	// none, from the router's gateway host.
	UpdateFloatingIPStatuses = Call[FloatingIPStatuses, None]{TopicL3, "update_floatingip_statuses"}
	// UpdateRouterStatus comes from the gateway host, and covers the router's ports and firewalls.
	UpdateRouterStatus = Call[RouterStatus, None]{TopicL3, "update_router_status"}
	// LendSNATBlocks asks that a port of the caller's hold at least so many blocks.
	// The server lends what it can spare.
	LendSNATBlocks = Call[SNATRequest, None]{TopicL3, "lend_snat_blocks"}
)

// FloatingIPStatuses maps floating IP ids to their status. Those that no longer
// belong to the port are skipped.
type FloatingIPStatuses struct {
	RouterID string                  `json:"router_id"`
	PortID   string                  `json:"port_id"`
	Statuses map[string]model.Status `json:"fip_statuses"`
}

// RouterStatus says what became of a router's ports and firewalls.
type RouterStatus struct {
	RouterID string                  `json:"router_id"`
	Ports    map[string]model.Status `json:"ports,omitempty"`
	// Firewalls maps each group's id to the revision that is in force.
	Firewalls map[string]int64 `json:"firewall_groups,omitempty"`
	// Failed means that the router could not be programmed.
	Failed bool `json:"failed,omitempty"`
}

// SNATRequest is the request of LendSNATBlocks.
type SNATRequest struct {
	RouterID string `json:"router_id"`
	PortID   string `json:"port_id"`
	Blocks   int    `json:"blocks"`
}
