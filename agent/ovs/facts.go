package ovs

import (
	"cmp"

	"neutrino/control/model"
)

// Datapath is where Open vSwitch forwards packets, by its datapath_type.
type Datapath string

// The datapaths. Userspace reads a device before TC does, so no device that carries a
// program may be its port: a veth leg stands in.
const (
	Kernel    Datapath = "system"
	Userspace Datapath = "netdev"
)

// Facts is what the agent needs to know of the switch.
type Facts struct {
	// Datapath is empty until the first Sync that reaches Open vSwitch.
	Datapath Datapath
	// FloodLinkIfindex is the host's end of the flood link. Frames of tunnelled networks cross
	// it, both ways, tagged with their local VLAN.
	FloodLinkIfindex int
	Finisher, Merger Loop
	// SocketIfindex is 0 unless Desired.Socket is open.
	SocketIfindex int
	// Physical is by the physical network's name, and Devices by port id.
	Physical map[string]Physical
	Devices  map[string]Device
	// ByMAC is by the device's name.
	ByMAC map[string]DeviceMAC
	// Vanished are the ports whose device `neutrino plug` connected, and which is gone for good.
	Vanished []string
	Tunnels  []Tunnel
}

// Loop is a veth in no bridge. Near is the ifindex of its end without offloads.
type Loop struct{ Near, Far int }

// Physical is the link to a physical network.
type Physical struct {
	Uplink string
	// UplinkIfindex is 0 while the interface is missing.
	UplinkIfindex int
	// LegIfindex is the device whose frames are to be copied to and from the uplink, with
	// their VLAN tags. It is 0 where the uplink is itself a port of the bridge.
	LegIfindex int
}

// Device is a plugged port.
type Device struct {
	PortID string
	// Name and Ifindex are of the workload's device, where the programs attach.
	Name    string
	Ifindex int
	// LegIfindex is the host's end of the device's leg, or 0 on the kernel datapath.
	LegIfindex int
	// ByMAC means that the record has no port id of its own.
	ByMAC  bool
	Limits Limits
	// Problem, if set, says why the device cannot be admitted and what to do.
	Problem string
}

// Health says what is wrong with the switch. The zero value means nothing.
type Health struct {
	// Database is about ovsdb-server, and Switch about ovs-vswitchd.
	Database string
	Switch   string
	// Flows is set while the bridges do not hold what was last applied.
	Flows string
}

// Problem returns the most basic problem, or "".
func (h Health) Problem() string { return cmp.Or(h.Database, h.Switch, h.Flows) }

// Desired is the whole of what the switch should carry.
type Desired struct {
	Networks []Network
	// Ports are those admitted. Every other device neither sends nor receives.
	Ports []Port
	// Namings are by the device's name.
	Namings map[string]Naming
	Socket  Socket
}

// Network is a network with a local VLAN on this host.
type Network struct {
	ID string
	// PhysicalNetwork is empty for a tunnelled network. One that this host has no
	// mapping for is switched among its local ports only.
	PhysicalNetwork string
	// VLAN is the tag on the physical network, or 0 for a flat one.
	VLAN uint16
}

// Port is a device whose programs are attached.
type Port struct {
	ID        string
	NetworkID string
	// Ifindex is the Device.Ifindex that has the programs. A device that has since
	// taken its place is not admitted.
	Ifindex int
	// MACs are the port's own and those of its allowed address pairs.
	MACs []model.MAC
	// Unfiltered means that port security is off, so that any MAC may be behind it.
	Unfiltered bool
}
