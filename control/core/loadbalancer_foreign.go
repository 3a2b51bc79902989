package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/rpc"
)

// Probes, and traffic that is relayed to a member, pass security groups. So on a network
// that belongs to another project a member is a guest: it must be one of its own
// project's ports, and is out of service whenever it is not, since addresses are reused.

// guestsAt is a name in Member.Groups.
func guestsAt(networkID string, address netip.Addr) string {
	return "guest of " + networkID + " at " + address.String()
}

func (m *Member) addresses() []netip.Addr {
	return slices.Compact([]netip.Addr{m.Address, cmp.Or(m.MonitorAddress, m.Address)})
}

// isStray reports whether a guest has an address that no port of its project holds.
func (m *Member) isStray(tx *Tx) (bool, error) {
	if !m.Guest {
		return false, nil
	}
	for _, address := range m.addresses() {
		holders, err := Ports.Find(tx, "ip_address", address.String())
		if !slices.ContainsFunc(holders, func(p *Port) bool { return p.NetworkID == m.ViaNetworkID && p.ProjectID == m.ProjectID }) {
			return true, err
		}
	}
	return false, nil
}

// settleGuest runs when a caller chooses a member's addresses.
func (m *Member) settleGuest(tx *Tx) error {
	network, err := Networks.Get(tx, m.ViaNetworkID)
	if err != nil {
		return err
	}
	m.Guest = !tx.Caller.Owns(network.ProjectID)
	if stray, err := m.isStray(tx); err != nil || !stray {
		return err
	}
	return engine.BadRequest("Network %s is another project's, so a member's address and monitor_address there must be those of "+
		"your own ports: create the port first, or give the subnet_id of the member's own subnet.", network.ID)
}

func reviewGuests(tx *Tx, before, after *Port) error {
	if before != nil && after != nil && slices.Equal(before.FixedIPs, after.FixedIPs) {
		return nil
	}
	for _, port := range versions(before, after) {
		for _, ip := range port.FixedIPs {
			guests, err := Members.Find(tx, keyMemberGroups, guestsAt(port.NetworkID, ip.Address))
			if err != nil {
				return err
			}
			for _, m := range guests {
				logObject(tx, rpc.UpdateMember, m.BalancerID)
			}
		}
	}
	return nil
}
