package core

import (
	"net/netip"

	"neutrino/control/model"
)

// FloatingIP is a public address that can stand for a port's. Every Insert, Save,
// SaveStatus and Remove logs a port_update of its old and new ports.
type FloatingIP struct {
	Meta
	NetworkID    string       `json:"floating_network_id" api:"required,key"`
	Address      netip.Addr   `json:"floating_ip_address" api:"create,admin,null,key"`
	SubnetID     string       `json:"subnet_id,omitempty" api:"create,input,null"`
	PortID       string       `json:"port_id" api:"create,update,null,key"`
	FixedAddress netip.Addr   `json:"fixed_ip_address" api:"create,update,null"`
	RouterID     string       `json:"router_id" api:"null,key"`
	Status       model.Status `json:"status"`
	// HolderPortID is the port on the external network that reserves the address.
	HolderPortID string `json:"floating_port_id" api:"hidden"`
	PortDetails  Object `json:"port_details,omitempty" api:"derived,null"`
}

// FloatingIPs are visible only to their project.
var FloatingIPs = Declare[FloatingIP](Spec{Singular: "floatingip", Title: "FloatingIP", Omit: []string{"name"}, Quota: true})
