package l2

import (
	"neutrino/agent/ovs"
	"neutrino/agent/state"
	"neutrino/control/rpc"
)

// Desired returns what the switch should carry: each port that has its place on this host.
func Desired(replica *state.Replica) ovs.Desired {
	var desired ovs.Desired
	desired.Namings, _ = namings(replica)
	listed := map[string]bool{}
	for _, id := range replica.Devices.IDs() {
		port := replica.Ports.Get(nil, id)
		if port == nil || port.Host != replica.Self {
			continue
		}
		place, placed := replica.Place(nil, port)
		if !placed {
			continue
		}
		desired.Ports = append(desired.Ports, ovs.Port{
			ID: id, NetworkID: port.NetworkID, Ifindex: int(place.Ifindex), MACs: macsOf(port), Unfiltered: !port.PortSecurity,
		})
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
