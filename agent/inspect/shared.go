package inspect

import (
	"net/netip"
	"slices"

	"neutrino/control/model"
)

func allows(address netip.Addr) func(model.AddressPair) bool {
	return func(pair model.AddressPair) bool { return pair.Prefix.Bits() > 0 && pair.Prefix.Contains(address) }
}

// sharing returns the ports that have the address as a pair, on any network.
func (d *Directory) sharing(address netip.Addr) []*model.Port {
	return slices.DeleteFunc(slices.Clone(d.paired), func(port *model.Port) bool {
		return !slices.ContainsFunc(port.AddressPairs, allows(address)) || port.FixedIPs.Has(address)
	})
}

// followShared corrects the owner of an unbound port's address, if other ports share that.
func (d *Directory) followShared(owner *Owner, address netip.Addr) {
	network := d.Networks.Get(nil, owner.Port.NetworkID)
	sharing := slices.DeleteFunc(d.sharing(address), func(port *model.Port) bool { return port.NetworkID != owner.Port.NetworkID })
	if network == nil || len(sharing) == 0 {
		return
	}
	owner.Shared, owner.Problem = true, ""
	if sharing = slices.DeleteFunc(sharing, func(port *model.Port) bool { return d.PortProblem(port) != "" }); len(sharing) == 0 {
		owner.Problem = "none of the ports that share " + address.String() + " is up"
	}
	mac, station := d.lastHeard(network.VNI, address)
	sharing = slices.DeleteFunc(sharing, func(port *model.Port) bool {
		return port.MAC != mac && !slices.ContainsFunc(port.AddressPairs, func(pair model.AddressPair) bool { return pair.MAC == mac })
	})
	// Several have a virtual MAC.
	if len(sharing) > 1 {
		sharing = slices.DeleteFunc(sharing, func(port *model.Port) bool {
			if device := d.Devices.Get(nil, port.ID); device != nil {
				return device.Ifindex != station.Ifindex
			}
			host := d.Hosts.Get(nil, port.Host)
			return host == nil || uint32(host.Number) != station.Host
		})
	}
	if len(sharing) > 0 {
		owner.Host = sharing[0].Host
	}
	if len(sharing) == 1 {
		owner.Holder = new(PortObject(sharing[0]))
	}
}
