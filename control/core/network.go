package core

import (
	"cmp"
	"errors"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Network is a broadcast domain.
type Network struct {
	engine.Meta
	QoSAttachment
	AdminStateUp bool         `json:"admin_state_up" api:"create,update,default=true"`
	Status       model.Status `json:"status" api:"default=ACTIVE"`
	Shared       bool         `json:"shared" api:"create,update,admin"`
	External     bool         `json:"router:external" api:"create,update,admin,key"`
	// IsDefault marks the one external network that tools should pick by default.
	IsDefault    bool `json:"is_default" api:"create,update,admin,key"`
	MTU          int  `json:"mtu" api:"create,update,min=0"`
	PortSecurity bool `json:"port_security_enabled" api:"create,update,default=true"`

	Type            model.NetworkType `json:"provider:network_type" api:"create,private,null"`
	PhysicalNetwork string            `json:"provider:physical_network" api:"create,private,null,max=64"`
	// SegmentationID is the VLAN tag or the VNI, and zero on a flat network.
	SegmentationID uint32 `json:"provider:segmentation_id" api:"create,private,null"`
	// Segments is another way to write the provider attributes.
	Segments []Segment `json:"segments,omitempty" api:"create,private,input"`
	VNI      uint32    `json:"vni" api:"hidden"`

	SubnetIDs []string `json:"subnets,omitempty" api:"derived"`
	// The scopes are those of its subnets. settleNetworkScopes keeps them so.
	IPv4ScopeID string `json:"ipv4_address_scope,omitempty" api:"null,key"`
	IPv6ScopeID string `json:"ipv6_address_scope,omitempty" api:"null,key"`
}

// Segment is what carries a network.
type Segment struct {
	Type            model.NetworkType `json:"provider:network_type" api:"null"`
	PhysicalNetwork string            `json:"provider:physical_network" api:"null,max=64"`
	SegmentationID  uint32            `json:"provider:segmentation_id" api:"null"`
}

// Networks can be shared, or external, for single projects or for all. Shared and External say the latter.
var Networks = engine.Declare[Network](engine.Spec{Singular: "network", RBACType: "network", Quota: true}).WithKeys((*Network).keys)

const (
	maxVNI     = 1<<24 - 1
	maxVLAN    = 4094
	minMTU     = 68
	minIPv6MTU = 1280

	vnis store.Pool = "vni"
)

// segmentsOf holds a physical network's VLAN tags. Its flat network claims tag zero.
func segmentsOf(physicalNetwork string) store.Pool { return store.Pool("vlan/" + physicalNetwork) }

var networkRules = engine.Rules[Network]{
	Create:  createNetwork,
	Update:  updateNetwork,
	Delete:  deleteNetwork,
	Expand:  expandNetwork,
	Sharing: networkSharing,
}

func networkChanged(tx *Tx, before, after *Network) error {
	if after == nil {
		logObject(tx, rpc.NetworkDelete, before.ID)
		return macsOf(before.ID).Drop(tx)
	}
	logObject(tx, rpc.NetworkUpdate, after.ID)
	return nil
}

func expandNetwork(tx *Tx, n *Network) error {
	subnets, err := SubnetsOf(tx, n.ID)
	for _, subnet := range subnets {
		n.SubnetIDs = append(n.SubnetIDs, subnet.ID)
	}
	return err
}

func createNetwork(tx *Tx, n *Network, given Input) error {
	if err := settleNewNetworkQoS(tx, n, given); err != nil {
		return err
	}
	if len(n.Segments) > 1 || len(n.Segments) == 1 && (n.Type != "" || n.PhysicalNetwork != "" || n.SegmentationID != 0) {
		return engine.Invalid("a network has one segment: give either one entry in segments or the provider attributes.")
	}
	for _, segment := range n.Segments {
		n.Type, n.PhysicalNetwork, n.SegmentationID = segment.Type, segment.PhysicalNetwork, segment.SegmentationID
	}
	n.Type = cmp.Or(n.Type, model.NetworkType(ConfigOf(tx).TunnelType))
	claim := claimTunnelSegment
	if n.Type.IsPhysical() {
		claim = claimPhysicalSegment
	}
	if err := claim(tx, n); err != nil {
		return err
	}
	if err := checkDefaultNetwork(tx, n); err != nil {
		return err
	}
	return settleMTU(tx, n)
}

func checkDefaultNetwork(tx *Tx, n *Network) error {
	if !n.IsDefault {
		return nil
	}
	if !n.External {
		return engine.Invalid("only a network that is external for every project can have is_default set.")
	}
	other, err := Networks.First(tx, "is_default", "true")
	if other != nil && other.ID != n.ID {
		return engine.Conflict("DefaultExternalNetworkExists", "Network %s is already the default external network: clear its is_default first.", other.ID)
	}
	return err
}

func claimTunnelSegment(tx *Tx, n *Network) error {
	switch {
	case n.Type != model.NetworkType(ConfigOf(tx).TunnelType):
		return engine.Invalid("network_type value %s is not supported: this deployment has %s, flat and vlan.", engine.Quote(n.Type), ConfigOf(tx).TunnelType)
	case n.PhysicalNetwork != "":
		return engine.Invalid("a %s network has no provider:physical_network.", n.Type)
	case n.SegmentationID > maxVNI:
		return engine.Invalid("provider:segmentation_id is out of range (1 through %d).", maxVNI)
	case n.SegmentationID == 0:
		err := claimNextVNI(tx, n)
		n.SegmentationID = n.VNI
		return err
	}
	n.VNI = n.SegmentationID
	err := vnis.Claim(tx, store.Uint(uint64(n.VNI)), n.ID)
	if errors.Is(err, store.ErrClaimed) {
		return engine.Conflict("TunnelIdInUse", "The tunnel ID %d is in use: choose another, or leave it out.", n.VNI)
	}
	return err
}

func claimNextVNI(tx *Tx, n *Network) error {
	vni, err := vnis.ClaimNext(tx, n.ID, store.Range{First: store.Uint(1), Last: store.Uint(maxVNI)})
	if errors.Is(err, store.ErrExhausted) {
		return engine.Conflict("NoNetworkAvailable", "All %d VNIs are in use: delete a network.", maxVNI)
	}
	n.VNI = uint32(vni.Uint())
	return err
}

func claimPhysicalSegment(tx *Tx, n *Network) error {
	switch {
	case n.PhysicalNetwork == "":
		return engine.Invalid("a %s network needs a provider:physical_network.", n.Type)
	case n.Type == model.NetworkFlat && n.SegmentationID != 0:
		return engine.Invalid("a flat network has no provider:segmentation_id.")
	case n.Type == model.NetworkVLAN && (n.SegmentationID == 0 || n.SegmentationID > maxVLAN):
		return engine.Invalid("a vlan network needs a provider:segmentation_id from 1 to %d.", maxVLAN)
	}
	err := segmentsOf(n.PhysicalNetwork).Claim(tx, store.Uint(uint64(n.SegmentationID)), n.ID)
	switch {
	case err == nil:
		return claimNextVNI(tx, n)
	case !errors.Is(err, store.ErrClaimed):
		return err
	case n.Type == model.NetworkFlat:
		return engine.Conflict("FlatNetworkInUse", "Physical network %s already has its flat network: use that one, or a VLAN.", n.PhysicalNetwork)
	}
	return engine.Conflict("VlanIdInUse", "The VLAN %d on physical network %s is in use: choose another.", n.SegmentationID, n.PhysicalNetwork)
}

// PhysicalNetworks returns those that some network is on. It reads every network.
func PhysicalNetworks(tx *Tx, _ string, _ rpc.None) (names []string, err error) {
	networks, err := Networks.All(tx)
	for _, network := range networks {
		if network.Type.IsPhysical() {
			names = append(names, network.PhysicalNetwork)
		}
	}
	return sortedSet(names), err
}

// settleMTU gives a network the largest MTU that it can have, or checks the one asked for.
func settleMTU(tx *Tx, n *Network) error {
	largest := ConfigOf(tx).UnderlayMTU - ConfigOf(tx).TunnelType.Overhead(ConfigOf(tx).IPv6Underlay)
	if n.Type.IsPhysical() {
		largest = ConfigOf(tx).PhysicalMTU
	}
	largest = min(largest, model.MaxMTU)
	n.MTU = cmp.Or(n.MTU, largest)
	if n.MTU < minMTU || n.MTU > largest {
		return engine.Invalid("the MTU of a %s network must be from %d to %d, not %d.", n.Type, minMTU, largest, n.MTU)
	}
	subnets, err := SubnetsOf(tx, n.ID)
	for _, subnet := range subnets {
		if subnet.IPVersion == 6 && n.MTU < minIPv6MTU {
			return engine.Conflict("NetworkMTUSubnetConflict", "Network %s has an IPv6 subnet, so its MTU must be at least %d.", n.ID, minIPv6MTU)
		}
	}
	return err
}

func updateNetwork(tx *Tx, old, n *Network, given Input) error {
	if err := n.settleQoS(tx, old.QoSAttachment, given); err != nil {
		return err
	}
	if err := updateExternal(tx, old, n, given); err != nil {
		return err
	}
	if err := checkDefaultNetwork(tx, n); err != nil || n.MTU == old.MTU {
		return err
	}
	return settleMTU(tx, n)
}

// deleteNetwork takes with it the subnets, the ports of probes and proxies, and the idle floating IPs.
func deleteNetwork(tx *Tx, n *Network) error {
	err := FloatingIPs.Each(tx, "floating_network_id", n.ID, func(f *FloatingIP) error {
		if f.PortID != "" {
			return nil
		}
		return FloatingIPs.Remove(tx, f.ID)
	})
	if err != nil {
		return err
	}
	for _, owner := range []string{model.OwnerProbe, model.OwnerProxy} {
		if err := Ports.RemoveAll(tx, "service", n.ID+"/"+owner); err != nil {
			return err
		}
	}
	port, err := Ports.First(tx, "network_id", n.ID)
	if err != nil {
		return err
	}
	if port != nil {
		return engine.Conflict("NetworkInUse", "Unable to complete operation on network %s. There are one or more ports still in use on the network: delete them first.", n.ID)
	}
	return Subnets.RemoveAll(tx, "network_id", n.ID)
}
