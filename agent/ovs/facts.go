package ovs

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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

// Limits are a record's ingress policing, which libvirt's <bandwidth> sets. Open vSwitch cannot enforce them, since the programs come first.
type Limits struct{ Bits, Packets loader.Rate }

func limitsOf(iface *interfaceRow) Limits {
	// Open vSwitch's defaults, as in ovs-vswitchd.conf.db(5).
	const leastKilobits, leastKilopackets = 8000, 16
	rate := func(perSecond, burst, leastDefault int) loader.Rate {
		if perSecond == 0 {
			return loader.Rate{}
		}
		// TCP reaches a policed rate only if the burst outlasts its timeouts. That page advises this much.
		burst = cmp.Or(burst, max(leastDefault, perSecond*8/10))
		return loader.Rate{ThousandsPerSecond: uint32(min(perSecond, math.MaxUint32)), BurstThousands: uint32(min(burst, math.MaxUint32))}
	}
	return Limits{rate(iface.KilobitRate, iface.KilobitBurst, leastKilobits), rate(iface.KilopacketRate, iface.KilopacketBurst, leastKilopackets)}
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

// pluggedDevice is a Device with its place in the switch.
type pluggedDevice struct {
	Device
	member
	hasCarrier bool
}

// outranks decides between two devices that claim one port.
func (d pluggedDevice) outranks(other pluggedDevice) bool {
	switch {
	case (d.Problem == "") != (other.Problem == ""):
		return d.Problem == ""
	case d.ByMAC != other.ByMAC:
		return other.ByMAC
	case d.ByMAC && d.hasCarrier != other.hasCarrier:
		// A fully virtualised guest has an emulated NIC too, and uses that until its Xen driver connects.
		return d.hasCarrier
	}
	return d.Ifindex > other.Ifindex
}

// pluggedDevices finds the integration bridge's devices by port id.
func pluggedDevices(bridge *bridgeView, links map[string]hostnet.Link) map[string]pluggedDevice {
	devices := map[string]pluggedDevice{}
	for _, name := range slices.Sorted(maps.Keys(bridge.members)) {
		device, ok := deviceOf(bridge.members[name], bridge.datapath(), links)
		if !ok {
			continue
		}
		if other, contested := devices[device.PortID]; !contested || device.outranks(other) {
			devices[device.PortID] = device
		}
	}
	return devices
}

func deviceOf(member member, datapath Datapath, links map[string]hostnet.Link) (device pluggedDevice, plugged bool) {
	attachment := attachmentOf(member)
	device = pluggedDevice{member: member, hasCarrier: links[attachment.Device].Up, Device: Device{
		PortID: attachment.PortID, Name: attachment.Device, ByMAC: member.goesByMAC(), Limits: limitsOf(member.iface),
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
	case device.ofport() == 0:
		device.Problem = fmt.Sprintf("Open vSwitch cannot use %s: %s", member.iface.Name, member.failure())
	}
	return device, true
}
