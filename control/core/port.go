package core

import (
	"net/netip"

	"neutrino/control/model"
)

// Port is a place on a network. Beside its tagged keys it has "subnet_id" and "ip_address".
//
// The server makes a port of its own with CreatePort, and deletes it with Ports.Remove.
// Every Insert, Save, SaveStatus and Remove logs the port's casts.
type Port struct {
	Meta
	NetworkID    string       `json:"network_id" api:"required,key"`
	MAC          model.MAC    `json:"mac_address" api:"create,update,null,key"`
	FixedIPs     []FixedIP    `json:"fixed_ips" api:"create,update,key,max=64"`
	AdminStateUp bool         `json:"admin_state_up" api:"create,update"`
	Status       model.Status `json:"status"`
	DeviceOwner  string       `json:"device_owner" api:"create,update,key"`
	DeviceID     string       `json:"device_id" api:"create,update,key"`

	// PortSecurity is what the client set. Filtered says what is in force.
	PortSecurity     bool          `json:"port_security_enabled" api:"create,update"`
	SecurityGroupIDs []string      `json:"security_groups,omitempty" api:"create,update,key"`
	AddressPairs     []AddressPair `json:"allowed_address_pairs,omitempty" api:"create,update,max=10"`
	DHCPOptions      []DHCPOption  `json:"extra_dhcp_opts,omitempty" api:"create,update,max=32"`

	Host string `json:"binding:host_id" api:"create,update,private,key"`
	// BoundImplicitly means that Host took the port by plugging it, and gives it up on unplugging.
	BoundImplicitly bool           `json:"bound_implicitly,omitempty" api:"hidden"`
	VNICType        string         `json:"binding:vnic_type" api:"create,update,enum=normal"`
	Profile         map[string]any `json:"binding:profile,omitempty" api:"create,update,private"`
	VIFType         string         `json:"binding:vif_type,omitempty" api:"derived,private"`
	VIFDetails      map[string]any `json:"binding:vif_details,omitempty" api:"derived,private"`
}

// FixedIP is one of a port's addresses. A request may leave out either half.
type FixedIP struct {
	SubnetID string     `json:"subnet_id" api:"key"`
	Address  netip.Addr `json:"ip_address" api:"key"`
}

// AddressPair is a further source that a port may send from.
type AddressPair struct {
	// Address is an address or a CIDR, whichever the client wrote.
	Address string    `json:"ip_address" api:"required"`
	MAC     model.MAC `json:"mac_address" api:"null"`
}

// DHCPOption is one of a port's extra_dhcp_opts.
type DHCPOption struct {
	Name string `json:"opt_name" api:"required,min=1,max=64"`
	// Value is nil only in an update that removes the option.
	Value     *string `json:"opt_value"`
	IPVersion int     `json:"ip_version"`
}

// Ports are visible only to their project.
var Ports = Declare[Port](Spec{Singular: "port", Quota: true})
