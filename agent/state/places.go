package state

import (
	"neutrino/control/model"
	"neutrino/loader"
)

// Place says where packets for the port go. It is nowhere, and ok is false, if the port
// is unbound or disabled, or is bound here but not plugged.
func (r *Replica) Place(view *View, port *model.Port) (place loader.Place, ok bool) {
	network := r.Networks.Get(view, port.NetworkID)
	if network == nil || !network.AdminStateUp || !port.AdminStateUp || port.Host == "" {
		return loader.Place{}, false
	}
	place = loader.Place{Vni: network.VNI, Mac: loader.MACOf(port.MAC), Mtu: uint16(network.MTU)}
	if port.Host == r.Self {
		device := r.Devices.Get(view, port.ID)
		if device == nil {
			return loader.Place{}, false
		}
		place.Ifindex = device.Ifindex
		return place, true
	}
	host := r.Hosts.Get(view, port.Host)
	if host == nil {
		return loader.Place{}, false
	}
	place.Host = host.Number
	return place, true
}

// Serves reports whether the port is bound to this host, or is to be ready here.
func (r *Replica) Serves(port *model.Port) bool {
	return port.Host == r.Self || port.Destination == r.Self
}
