package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/rpc"
)

// Health checks and relayed traffic bypass security groups. So a foreign member, one on
// another project's network, must be at one of its own project's ports. Addresses are
// reused, so it is out of service whenever it is not.

// foreignMembersAt is a name in Member.Groups. Its wording is stored in the index.
func foreignMembersAt(networkID string, address netip.Addr) string {
	return "guest of " + networkID + " at " + address.String()
}

func (m *Member) addresses() []netip.Addr {
	return slices.Compact([]netip.Addr{m.Address, cmp.Or(m.MonitorAddress, m.Address)})
}

// lacksOwnPort reports whether a foreign member has an address that no port of its project holds.
func (m *Member) lacksOwnPort(tx *Tx) (bool, error) {
	if !m.Foreign {
		return false, nil
	}
	for _, address := range m.addresses() {
		holders, err := portsAt(tx, m.ViaNetworkID, address)
		if !slices.ContainsFunc(holders, func(p *Port) bool { return p.ProjectID == m.ProjectID }) {
			return true, err
		}
	}
	return false, nil
}

// checkForeign runs when a caller chooses a member's addresses.
func (m *Member) checkForeign(tx *Tx) error {
	network, err := Networks.Get(tx, m.ViaNetworkID)
	if err != nil {
		return err
	}
	m.Foreign = !tx.Caller.Owns(network.ProjectID)
	if portless, err := m.lacksOwnPort(tx); err != nil || !portless {
		return err
	}
	return engine.BadRequest("Network %s is another project's, so a member's address and monitor_address there must be those of "+
		"your own ports: create the port first, or give the subnet_id of the member's own subnet.", network.ID)
}

// logForeignMembers has hosts fetch the load balancers that a port's addresses put in or out of service.
func logForeignMembers(tx *Tx, before, after *Port) error {
	if before != nil && after != nil && slices.Equal(before.FixedIPs, after.FixedIPs) {
		return nil
	}
	for _, port := range versions(before, after) {
		for _, ip := range port.FixedIPs {
			members, err := Members.Find(tx, keyMemberGroups, foreignMembersAt(port.NetworkID, ip.Address))
			if err != nil {
				return err
			}
			for _, m := range members {
				logObject(tx, rpc.UpdateMember, m.BalancerID)
			}
		}
	}
	return nil
}
