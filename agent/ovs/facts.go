package ovs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
	"neutrino/loader"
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
	// FinisherIfindex is the finisher's end without offloads, and FinishedIfindex the other.
	FinisherIfindex, FinishedIfindex int
	// Physical is by the physical network's name, and Devices by port id.
	Physical map[string]Physical
	Devices  map[string]Device
}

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

// pluggedDevice is a Device with its place in the switch.
type pluggedDevice struct {
	Device
	row    *portRow
	ofport int
}

// pluggedDevices finds the integration bridge's devices by port id. Of two that claim
// one port, a usable one wins, and then the newer.
func pluggedDevices(bridge *bridgeView, links map[string]hostnet.Link) map[string]pluggedDevice {
	devices := map[string]pluggedDevice{}
	for _, name := range slices.Sorted(maps.Keys(bridge.members)) {
		device, ok := deviceOf(bridge.members[name], bridge.datapath(), links)
		if !ok {
			continue
		}
		other, contested := devices[device.PortID]
		usable, otherUsable := device.Problem == "", other.Problem == ""
		if !contested || usable && !otherUsable || usable == otherUsable && device.Ifindex > other.Ifindex {
			devices[device.PortID] = device
		}
	}
	return devices
}

func deviceOf(member member, datapath Datapath, links map[string]hostnet.Link) (device pluggedDevice, plugged bool) {
	attachment := attachmentOf(member)
	device = pluggedDevice{row: member.port, ofport: member.ofport(), Device: Device{
		PortID: attachment.PortID, Name: attachment.Device,
		Ifindex: links[attachment.Device].Ifindex, LegIfindex: links[attachment.Leg].Ifindex,
	}}
	switch kind := member.iface.Type; {
	case device.PortID == "" || member.iface.OFPort == nil:
		return device, false
	case kind != "" && kind != "system":
		device.Problem = fmt.Sprintf("interface %s is of type %q, which cannot be filtered: plug a tap or a veth", device.Name, kind)
	case device.Ifindex == 0:
		return device, false
	case device.Ifindex > loader.MaxIfindex:
		device.Problem = fmt.Sprintf("device %s has the ifindex %d, and a port's can be at most %d: make it with a lower `index`", device.Name, device.Ifindex, loader.MaxIfindex)
	case datapath == Userspace && attachment.Leg == "":
		device.Problem = fmt.Sprintf("device %[1]s was added directly to a userspace bridge, where it would bypass its security groups: "+
			"run `ovs-vsctl del-port %[1]s`, then `neutrino plug`", device.Name)
	case attachment.Leg != "" && device.LegIfindex == 0:
		device.Problem = fmt.Sprintf("device %s has lost its leg %s: run `neutrino plug` again", device.Name, attachment.Leg)
	case device.ofport == 0:
		device.Problem = fmt.Sprintf("Open vSwitch cannot use %s: %s", member.iface.Name, member.failure())
	}
	return device, true
}
