package core

import (
	"slices"

	"neutrino/control/engine"
)

// A fabric knows an address by no network, so the routed external networks must not share any.

func keepRoutedSubnetApart(tx *Tx, before, after *Subnet) error {
	if before != nil || after == nil {
		return nil
	}
	network, err := Networks.Get(tx, after.NetworkID)
	if err != nil {
		return err
	}
	return network.checkRoutedOverlap(tx, []*Subnet{after})
}

func keepRoutedNetworkApart(tx *Tx, before, after *Network) error {
	if before == nil || after == nil || before.isPublic() || !after.isPublic() {
		return nil
	}
	subnets, err := SubnetsOf(tx, after.ID)
	if err != nil {
		return err
	}
	return after.checkRoutedOverlap(tx, subnets)
}

func (n *Network) checkRoutedOverlap(tx *Tx, own []*Subnet) error {
	if !n.isPublic() {
		return nil
	} else if routed, err := n.isRouted(tx); !routed {
		return err
	}
	public, err := publicNetworks(tx)
	for i := 0; err == nil && i < len(public); i++ {
		if public[i].ID != n.ID {
			err = public[i].refuseRoutedOverlap(tx, own)
		}
	}
	return err
}

func (n *Network) refuseRoutedOverlap(tx *Tx, others []*Subnet) error {
	if routed, err := n.isRouted(tx); !routed {
		return err
	}
	own, err := SubnetsOf(tx, n.ID)
	for _, taken := range own {
		if i := slices.IndexFunc(others, func(s *Subnet) bool { return s.CIDR.Overlaps(taken.CIDR) }); i >= 0 {
			return engine.Conflict("RoutedSubnetOverlap", "The range %s overlaps %s of network %s, and hosts announce routes to both networks: choose another range.",
				others[i].CIDR, taken.CIDR, n.ID)
		}
	}
	return err
}
