package state

import (
	"net/netip"
	"slices"

	"neutrino/control/model"
	"neutrino/loader"
)

// Facts that the agent finds out for itself.
const (
	KindDevice       Kind = "device"
	KindDeviceMAC    Kind = "device MAC"
	KindHealth       Kind = "member health"
	KindHeardHealth  Kind = "heard health"
	KindLostHost     Kind = "lost host"
	KindProxy        Kind = "proxy"
	KindPlug         Kind = "plug"
	KindVLAN         Kind = "local VLAN"
	KindNextHop      Kind = "next hop"
	KindWiring       Kind = "wiring"
	KindDisabled     Kind = "disabled agent"
	KindDeadLink     Kind = "dead link"
	KindUsableSlices Kind = "usable slices"
	KindSilentHop    Kind = "silent next hop"
	KindFreeAddress  Kind = "free address"
	KindArrival      Kind = "arrival"
)

// Device is a port's device on this host, with its programs attached.
type Device struct {
	PortID  string
	Ifindex uint32
	// LegIfindex is the veth that stands in for it in OVS, or zero.
	LegIfindex uint32
	// HasPeer is true of a veth whose other end is in another namespace.
	HasPeer bool
	// Sent and Received are the limits that its record in the switch asks for.
	Sent, Received loader.Limits
}

// DeviceMAC is how a device with no port id, such as a Xen guest's, tells its port.
type DeviceMAC struct {
	// MAC is zero if the record has none that can be read.
	MAC model.MAC
	// PortID is the port that it has been given, and Problem what is wrong with its record.
	PortID, Problem string
}

// Plug says that the switch has a device for a port.
type Plug struct {
	// Admitted means that the switch lets the device's frames through.
	Admitted bool
	// Problem, if set, says why the device cannot be used.
	Problem string
	// ByMAC means that the device names the port only while that is bound to this host.
	ByMAC bool
}

// Arrival is how far a port has come that has a device here, and is or just was on another host.
type Arrival struct {
	// Prepared means that its host is ready to hand it over.
	Prepared bool
	// Awaited means that it is this host's, and stays shut until its connections have followed.
	Awaited bool
	// Superseded means that this device had the port, and lost it with no handover. It must not take it back.
	Superseded bool
	// Problem, if set, says why it cannot come, and what to do.
	Problem string
}

// NextHop is how the underlay reaches a peer.
type NextHop struct {
	Uplink
	MTU                 uint16
	Source, Destination model.MAC
	// Others are the further next hops of a multipath route.
	Others []NextHop
}

// Exit is a device by which the host's routes may send the programs' packets.
type Exit struct {
	Uplink
	// Device is the ifindex that routes name, which may be a VLAN device's.
	Device uint32
	MAC    model.MAC
}

// Uplink is one VLAN of a NIC or bond. VLAN zero is untagged.
type Uplink struct {
	Ifindex uint32
	VLAN    uint16
}

// PhysicalLink is this host's link to a physical network.
type PhysicalLink struct {
	Ifindex uint32
	// LegIfindex is the veth that stands in for it in OVS, or zero.
	LegIfindex uint32
	// Routed means that it is all of Wiring.Exits. Ifindex and VLAN are then those of one.
	Routed bool
	VLAN   uint16
}

// Loop is a veth by which the programs have the kernel work on a packet. They send on Near, and receive on Far.
type Loop struct{ Near, Far uint32 }

// Wiring is what is true of the host as a whole.
type Wiring struct {
	TunnelIP         netip.Addr
	TunnelType       model.TunnelType
	FlowQuota        uint32
	Timeouts         loader.Timeouts
	FloodLinkIfindex uint32
	// Finisher segments and checksums, and Merger merges.
	Finisher, Merger Loop
	// InheritDSCP has tunnel headers repeat their packets' DSCP.
	InheritDSCP bool
	// Underlay is where tunnel packets arrive.
	Underlay []Uplink
	// Exits has those, and the further uplinks of routed networks. ExitMTU is the least of theirs.
	Exits   []Exit
	ExitMTU int
	// RoutedNetworks names the physical networks that this host reaches by routing.
	RoutedNetworks []string
	// Whether it has default routes is known only where there are any, and Bus, the addresses of the bus, likewise.
	Default4, Default6 bool
	Bus                []netip.Addr
	// Physical has the links that exist, by the physical network's name.
	Physical map[string]PhysicalLink
	// Restored means that the replica comes from a snapshot, which the server has yet to confirm.
	Restored bool
}

// EditWiring replaces this host's Wiring with an edited copy.
func (r *Replica) EditWiring(edit func(*Wiring)) {
	wiring := *r.Wiring.Get(nil, r.Self)
	edit(&wiring)
	r.Wiring.Set(r.Self, &wiring)
}

// IsDisabled reports whether an admin has disabled this host's agent of that type.
func (r *Replica) IsDisabled(view *View, agent model.AgentType) bool {
	return r.Disabled.Get(view, string(agent)) != nil
}

// Routes reports whether this host reaches the network, which may be nil, by routing. It reads no fact, since that is a setting.
func (r *Replica) Routes(network *model.Network) bool {
	wiring := r.Wiring.Get(nil, r.Self)
	return wiring != nil && network != nil && slices.Contains(wiring.RoutedNetworks, network.PhysicalNetwork)
}

// RoutesAny reports whether there is such a network.
func (r *Replica) RoutesAny() bool {
	wiring := r.Wiring.Get(nil, r.Self)
	return wiring != nil && len(wiring.RoutedNetworks) > 0
}
