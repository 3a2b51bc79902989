package rpc

import (
	"time"

	"neutrino/control/model"
)

// GetDeployment returns what `neutrino doctor` checks a host against, and the MTU that `neutrino check` tries.
var GetDeployment = Call[None, Deployment]{TopicL2, "get_deployment"}

// GetPhysicalNetworks returns the names that flat and VLAN networks have as theirs, in order.
var GetPhysicalNetworks = Call[None, []string]{TopicL2, "get_physical_networks"}

// Deployment is those of the server's settings that every host must suit, and its clock.
type Deployment struct {
	TunnelType   model.TunnelType `json:"tunnel_type"`
	UnderlayMTU  int              `json:"underlay_mtu"`
	IPv6Underlay bool             `json:"ipv6_underlay"`
	PhysicalMTU  int              `json:"physical_mtu"`
	Now          time.Time        `json:"now"`
}
