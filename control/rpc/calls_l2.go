package rpc

import (
	"net/netip"

	"neutrino/control/model"
)

// Fetches of the l2 manager.
var (
	GetDeviceDetails      = Call[ID, *model.Port]{TopicL2, "get_device_details"}
	GetDevicesDetailsList = Call[IDs, []model.Port]{TopicL2, "get_devices_details_list"}
	// GetDevicesOnHost pages through the ports that are bound to the caller.
	GetDevicesOnHost       = Call[PortQuery, PortPage]{TopicL2, "get_devices_on_host"}
	GetNetworksDetailsList = Call[IDs, []model.Network]{TopicL2, "get_networks_details_list"}
	// SecurityGroupRulesForDevices takes the ids of the devices' groups, so that a
	// group is sent once however many ports have it. Remote groups are not expanded.
	SecurityGroupRulesForDevices = Call[IDs, []model.SecurityGroup]{TopicL2, "security_group_rules_for_devices"}
	// GetSecurityGroupMembers pages through the ports of PortQuery.SecurityGroupID.
	GetSecurityGroupMembers = Call[PortQuery, PortPage]{TopicL2, "get_security_group_members"}
	GetAddressGroups        = Call[IDs, []model.AddressGroup]{TopicL2, "get_address_groups"}
	GetQoSPolicies          = Call[IDs, []model.QoSPolicy]{TopicL2, "get_qos_policies"}
	// GetDVRMACAddressList returns every host.
	GetDVRMACAddressList = Call[None, []model.Host]{TopicL2, "get_dvr_mac_address_list"}
)

// Reports of the l2 manager.
var (
	// TunnelSync registers the caller's endpoint and returns every host's.
	TunnelSync = Call[Endpoint, TunnelsReply]{TopicL2, "tunnel_sync"}
	// GetDVRMACAddressByHost returns the caller's MAC, allotting it on first use.
	GetDVRMACAddressByHost = Call[None, model.MAC]{TopicL2, "get_dvr_mac_address_by_host"}
	// BindDevices binds to the caller those of the ports that are unbound. Such a
	// binding ends when the host reports the port unplugged.
	BindDevices = Call[IDs, None]{TopicL2, "bind_devices"}
	// PrepareDevices makes the caller the destination of those of the ports that another host has, and could hand over.
	PrepareDevices = Call[IDs, None]{TopicL2, "prepare_devices"}
	// HandOverDevice binds one of the caller's ports to the host to which it has given it.
	HandOverDevice = Call[Handover, None]{TopicL2, "hand_over_device"}
	// SettleDevices says that the caller's ports need their origins no longer.
	SettleDevices = Call[IDs, None]{TopicL2, "settle_devices"}
	// UpdateDeviceUp and UpdateDeviceDown ignore ports that are bound to another host.
	UpdateDeviceUp   = Call[IDs, None]{TopicL2, "update_device_up"}
	UpdateDeviceDown = Call[DevicesDown, None]{TopicL2, "update_device_down"}
)

// PortQuery asks for one page of ports. Each call says which field it reads.
type PortQuery struct {
	NetworkID       string `json:"network_id,omitempty"`
	SubnetID        string `json:"subnet_id,omitempty"`
	SecurityGroupID string `json:"security_group_id,omitempty"`
	// Marker is the previous page's Next.
	Marker string `json:"marker,omitempty"`
	// OnlyIDs asks for the page's IDs in place of its Ports.
	OnlyIDs bool `json:"only_ids,omitempty"`
}

// PortPage holds up to MaxBatch ports. Next is empty on the last page.
type PortPage struct {
	Ports []model.Port `json:"ports"`
	IDs   []string     `json:"ids,omitempty"`
	Next  string       `json:"next,omitempty"`
}

// Endpoint is how a host is reached.
type Endpoint struct {
	TunnelIP netip.Addr `json:"tunnel_ip"`
	// TunnelType is empty to accept the deployment's. Any other than that is refused.
	TunnelType       model.TunnelType `json:"tunnel_type,omitempty"`
	UnderlayMTU      int              `json:"underlay_mtu"`
	PhysicalNetworks []string         `json:"physical_networks,omitempty"`
	RoutedNetworks   []string         `json:"routed_networks,omitempty"`
	// ECN and KeepsRelaying are as in model.Host.
	ECN           bool `json:"ecn,omitempty"`
	KeepsRelaying bool `json:"keeps_relaying,omitempty"`
	// IntegrationBridge is empty from the first release.
	IntegrationBridge string `json:"integration_bridge,omitempty"`
}

// TunnelsReply is the deployment's tunnel type and its hosts, the caller among them.
type TunnelsReply struct {
	TunnelType model.TunnelType `json:"tunnel_type"`
	Tunnels    []model.Host     `json:"tunnels"`
}

// DevicesDown names ports that carry no traffic.
type DevicesDown struct {
	IDs []string `json:"ids"`
	// Unplugged means that the devices have left the host.
	Unplugged bool `json:"unplugged,omitempty"`
	// Failed means that the host could not program them: their status is ERROR, not DOWN.
	Failed bool `json:"failed,omitempty"`
}

// Handover says that a host has closed a port for good, and that another has opened it.
type Handover struct {
	ID string `json:"id"`
	To string `json:"to"`
	// Moves is the port's as it was handed over. With any other the report is out of date.
	Moves uint32 `json:"moves"`
	// SNAT has the slices that the port holds of the caller's shares, by router id. Any that are left out follow with UpdateSNATShare.
	SNAT map[string]model.SliceSet `json:"snat,omitempty"`
}
