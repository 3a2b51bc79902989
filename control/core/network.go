package core

import "neutrino/control/model"

// Network is a broadcast domain.
type Network struct {
	Meta
	AdminStateUp bool         `json:"admin_state_up" api:"create,update"`
	Status       model.Status `json:"status"`
	Shared       bool         `json:"shared" api:"create,update,admin"`
	External     bool         `json:"router:external" api:"create,update,admin,key"`
	MTU          int          `json:"mtu" api:"create,update,min=0"`
	PortSecurity bool         `json:"port_security_enabled" api:"create,update"`

	Type            model.NetworkType `json:"provider:network_type" api:"create,private,null"`
	PhysicalNetwork string            `json:"provider:physical_network" api:"create,private,null,max=64"`
	// SegmentationID is the VLAN tag or the VNI, and zero on a flat network.
	SegmentationID uint32 `json:"provider:segmentation_id" api:"create,private,null"`
	// Segments is another way to write the provider attributes.
	Segments []Segment `json:"segments,omitempty" api:"create,private,input"`
	VNI      uint32    `json:"vni" api:"hidden"`

	SubnetIDs []string `json:"subnets,omitempty" api:"derived"`
}

// Segment is what carries a network.
type Segment struct {
	Type            model.NetworkType `json:"provider:network_type" api:"null"`
	PhysicalNetwork string            `json:"provider:physical_network" api:"null,max=64"`
	SegmentationID  uint32            `json:"provider:segmentation_id" api:"null"`
}

// Networks are visible to every project when they are shared or external.
var Networks = Declare[Network](Spec{Singular: "network", Quota: true})
