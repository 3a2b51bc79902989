package l2

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"neutrino/agent/ovs"
	"neutrino/agent/state"
)

// portByMAC finds the port of a device that tells only its MAC, among those that are bound to this host.
func portByMAC(replica *state.Replica, device *state.DeviceMAC) (portID string, err error) {
	candidates := slices.DeleteFunc(slices.Clone(replica.BoundMACs.Get(nil, device.MAC.String())), func(id string) bool {
		plug := replica.Plugs.Get(nil, id)
		return plug != nil && !plug.ByMAC
	})
	switch {
	case slices.Contains(candidates, device.PortID):
		return device.PortID, nil
	case len(candidates) == 1:
		return candidates[0], nil
	case len(candidates) == 0:
		return "", fmt.Errorf("it stays closed, since no free port that is bound to this host has its MAC %s: run `openstack port set --host %s PORT`, "+
			"or give the guest its port's MAC", device.MAC, replica.Self)
	}
	return "", fmt.Errorf("it stays closed, since ports %s all have its MAC %s and are bound to this host: change or unbind all but one",
		strings.Join(candidates, ", "), device.MAC)
}

// namings gives such devices their ports, and says why each of the others has none.
func namings(replica *state.Replica) (named map[string]ovs.Naming, problems map[state.Ref]string) {
	named, problems = map[string]ovs.Naming{}, map[state.Ref]string{}
	holders := map[string]string{}
	// Those that have a port come first, so that a copy of a guest's configuration does not cut that guest off.
	for _, settled := range []bool{true, false} {
		for _, name := range replica.DeviceMACs.IDs() {
			device, ref := replica.DeviceMACs.Get(nil, name), state.Ref{Kind: state.KindDevice, ID: name}
			if (device.PortID != "") != settled {
				continue
			}
			switch id, err := portByMAC(replica, device); {
			case device.Problem != "":
				problems[ref] = device.Problem
			case err != nil:
				problems[ref] = err.Error()
			case !ovs.SameNIC(cmp.Or(holders[id], name), name):
				problems[ref] = fmt.Sprintf("it stays closed, since device %s had the MAC %s first, and keeps port %s: give it a port and a MAC of its own",
					holders[id], device.MAC, id)
			default:
				named[name], holders[id] = ovs.Naming{MAC: device.MAC, PortID: id}, name
			}
		}
	}
	return named, problems
}

// Problems implements manager.Manager.
func (m *Manager) Problems() map[state.Ref]string {
	_, problems := namings(m.env.Replica)
	return problems
}
