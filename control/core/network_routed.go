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
	if before == nil || after == nil || before.External || !after.External {
		return nil
	}
	subnets, err := SubnetsOf(tx, after.ID)
	if err != nil {
		return err
	}
	return after.checkRoutedOverlap(tx, subnets)
}

func (n *Network) checkRoutedOverlap(tx *Tx, own []*Subnet) error {
	if !n.External {
		return nil
	} else if routed, err := n.isRouted(tx); !routed {
		return err
	}
	return Networks.Each(tx, "router:external", "true", func(other *Network) error {
		if routed, err := other.isRouted(tx); !routed || other.ID == n.ID {
			return err
		}
		theirs, err := SubnetsOf(tx, other.ID)
		for _, taken := range theirs {
			if i := slices.IndexFunc(own, func(s *Subnet) bool { return s.CIDR.Overlaps(taken.CIDR) }); i >= 0 {
				return engine.Conflict("RoutedSubnetOverlap", "The range %s overlaps %s of network %s, and hosts announce routes to both networks: choose another range.",
					own[i].CIDR, taken.CIDR, other.ID)
			}
		}
		return err
	})
}
