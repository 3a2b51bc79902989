package ovs

import (
	"fmt"
	"maps"
	"slices"

	"neutrino/agent/hostnet"
	"neutrino/loader"
)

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
		PortID: attachment.PortID, Name: attachment.Device, ByMAC: member.goesByMAC(), Limits: limitsOf(member),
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
