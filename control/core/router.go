package core

import "neutrino/control/model"

// Router joins subnets. Its interfaces and gateway are the ports whose device_id is its id.
//
// Every Save, SaveStatus and Remove of a router or of one of its ports logs its casts,
// except those in a host's scope.
type Router struct {
	Meta
	AdminStateUp bool          `json:"admin_state_up" api:"create,update"`
	Status       model.Status  `json:"status"`
	Routes       []model.Route `json:"routes" api:"update,max=30"`
	Distributed  bool          `json:"distributed" api:"create,update,private"`
	HA           bool          `json:"ha" api:"create,update,private"`

	Gateway          *GatewayInfo `json:"external_gateway_info,omitempty" api:"create,update,derived"`
	GatewayPortID    string       `json:"gw_port_id,omitempty" api:"hidden"`
	GatewayNetworkID string       `json:"gw_network_id,omitempty" api:"hidden,key"`
	EnableSNAT       bool         `json:"enable_snat,omitempty" api:"hidden"`

	ZoneHints []string `json:"availability_zone_hints" api:"create,max=16"`
	// The scheduler sets GatewayHosts, in order of preference, and their Zones.
	GatewayHosts []string `json:"gateway_hosts,omitempty" api:"hidden,key"`
	Zones        []string `json:"availability_zones"`
}

// GatewayInfo is a router's link to an external network.
type GatewayInfo struct {
	NetworkID  string    `json:"network_id"`
	EnableSNAT *bool     `json:"enable_snat"`
	FixedIPs   []FixedIP `json:"external_fixed_ips" api:"max=8"`
}

// Routers are visible only to their project.
var Routers = Declare[Router](Spec{Singular: "router", Quota: true})
