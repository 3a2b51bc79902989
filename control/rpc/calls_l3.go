package rpc

import "neutrino/control/model"

// Fetches of the l3 manager.
var (
	// GetRouterIDs returns the routers that are scheduled to the caller, or have lent it a share.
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
	// UpdateFloatingIPStatuses comes from the port's host, and from the router's gateway host.
	UpdateFloatingIPStatuses = Call[FloatingIPStatuses, None]{TopicL3, "update_floatingip_statuses"}
	// UpdateRouterStatus comes from the gateway host, and covers the router's ports and firewalls.
	UpdateRouterStatus = Call[RouterStatus, None]{TopicL3, "update_router_status"}
	// UpdateSNATShare says what share of a router's public ports the caller wants. The server lends what it can spare.
	UpdateSNATShare = Call[SNATStatement, None]{TopicL3, "update_snat_share"}
	// LendSNATBlocks asks that a port of the caller's hold at least so many blocks, of a router that has no shares.
	LendSNATBlocks = Call[SNATRequest, None]{TopicL3, "lend_snat_blocks"}
)

// FloatingIPStatuses maps floating IP ids to their status. Those that no longer
// belong to the port are skipped. With no port, they are the router's ForwardedIPs.
type FloatingIPStatuses struct {
	RouterID string                  `json:"router_id"`
	PortID   string                  `json:"port_id"`
	Statuses map[string]model.Status `json:"fip_statuses"`
	// AnnouncedElsewhere, from the port's host, are those that are ACTIVE only once a gateway host says so too.
	AnnouncedElsewhere []string `json:"announced_elsewhere,omitempty"`
	// PortHost, from a gateway host, is where it sends their packets.
	PortHost string `json:"port_host,omitempty"`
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

// SNATStatement is the request of UpdateSNATShare.
type SNATStatement struct {
	RouterID string `json:"router_id"`
	// Serial is that of the share as the host knows it. If that has changed, the statement is ignored.
	Serial int64 `json:"serial"`
	// Keep are the slices that the host goes on with. It has stopped using the rest of its share.
	Keep model.SliceSet `json:"keep"`
	// Restored means that it was lent them before the database was restored, so they are its own whatever that says.
	Restored bool `json:"restored,omitempty"`
	// Needs is how many its workloads hold, and one for each that has none. Wants adds what it would keep ahead.
	Needs int `json:"needs"`
	Wants int `json:"wants"`
	// Leaving has, by host, the slices of the ports that have moved there.
	Leaving map[string][]model.PortSlices `json:"leaving,omitempty"`
}
