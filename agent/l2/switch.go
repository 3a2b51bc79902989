package l2

import (
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/control/rpc"
)

// Desired returns what the switch should carry: each port that has its place on this host, or is about to.
func Desired(replica *state.Replica) ovs.Desired {
	var desired ovs.Desired
	desired.Namings, _ = namings(replica)
	listed := map[string]bool{}
	for _, id := range replica.Devices.IDs() {
		port := replica.Ports.Get(nil, id)
		if port == nil || !replica.Serves(port) {
			continue
		}
		if _, placed := replica.Place(nil, port); !placed {
			continue
		}
		// One that is still elsewhere is shut by its program. It draws no frames here, and its first ones need not wait for the switch.
		admitted := ovs.Port{ID: id, NetworkID: port.NetworkID, Ifindex: int(replica.Devices.Get(nil, id).Ifindex)}
		if port.Host == replica.Self {
			admitted.MACs, admitted.Unfiltered = macsOf(port), !port.PortSecurity
		}
		desired.Ports = append(desired.Ports, admitted)
		if network := replica.Networks.Get(nil, port.NetworkID); !listed[network.ID] {
			listed[network.ID] = true
			desired.Networks = append(desired.Networks, ovs.Network{ID: network.ID, PhysicalNetwork: network.PhysicalNetwork, VLAN: network.VLAN})
		}
	}
	return desired
}

// Concerns reports whether a change in the replica can alter what Desired returns.
func Concerns(replica *state.Replica, changed state.Ref) bool {
	return changed.Kind == state.KindDevice || changed.Kind == rpc.KindNetwork || changed.Kind == state.KindDeviceMAC ||
		(changed.Kind == rpc.KindPort || changed.Kind == state.KindPlug) && replica.DeviceMACs.Len() > 0 ||
		changed.Kind == rpc.KindPort && replica.Devices.Get(nil, changed.ID) != nil
}
