package core

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Health checks and relayed traffic bypass security groups, so a member's addresses must lead to
// its own project, or to one that an admin or their network's owner chose. Addresses are reused and
// routes change, so hosts follow the same ways, and take a member out of service whenever they do not.
//
// A foreign member, one that is reached from another project's network, must moreover be at one of
// its own project's ports on that very network.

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

// ends returns where the member's traffic and its health checks come to.
func (m *Member) ends(tx *Tx) ([]memberEnd, error) {
	t := &topology{tx: tx}
	network := t.Network(m.ViaNetworkID)
	if network == nil {
		return nil, t.err
	}
	ways, view := model.NewWays(t, m.ProjectID), &model.Member{Address: m.Address, MonitorAddress: m.MonitorAddress, SubnetID: m.ViaSubnetID}
	var ends []memberEnd
	for _, end := range ways.Member(network, view).All() {
		ends = append(ends, memberEnd{end, m.Address})
	}
	for _, end := range ways.Probe(network, view).All() {
		ends = append(ends, memberEnd{end, cmp.Or(m.MonitorAddress, m.Address)})
	}
	return ends, t.err
}

type memberEnd struct {
	model.End
	address netip.Addr
}

// otherOwners returns the other projects that the member may lead to. Of a member from a released database
// it is known only who could choose on its own network, so it keeps what it leads to there.
func (m *Member) otherOwners(tx *Tx) (owners []string, err error) {
	if owners = slices.Clone(m.Owners); owners == nil && !m.Foreign {
		var ends []memberEnd
		ends, err = m.ends(tx)
		for _, end := range ends {
			if end.Network != nil && end.Network.ID == m.ViaNetworkID {
				owners = append(owners, end.Owner)
			}
		}
	}
	return slices.DeleteFunc(sortedSet(owners), func(owner string) bool { return owner == m.ProjectID }), err
}

// isAstray reports whether the member is out of service because its addresses are not its project's to use.
func (m *Member) isAstray(tx *Tx) (bool, error) {
	portless, portErr := m.lacksOwnPort(tx)
	owners, ownersErr := m.otherOwners(tx)
	ends, err := m.ends(tx)
	return portless || slices.ContainsFunc(ends, func(end memberEnd) bool { return !end.IsFor(m.ProjectID, owners) }), errors.Join(portErr, ownersErr, err)
}

// checkOwners runs when a caller chooses a member's addresses, and records whose they are.
func (m *Member) checkOwners(tx *Tx) error {
	network, err := Networks.Get(tx, m.ViaNetworkID)
	if err != nil {
		return err
	}
	m.Foreign = !tx.Caller.Owns(network.ProjectID)
	if portless, err := m.lacksOwnPort(tx); err != nil {
		return err
	} else if portless {
		return engine.BadRequest("Network %s is another project's, so a member's address and monitor_address there must be those of "+
			"your own ports: create the port first, or give the subnet_id of the member's own subnet.", network.ID)
	}
	ends, err := m.ends(tx)
	m.Owners = []string{m.ProjectID}
	for _, end := range ends {
		switch {
		case end.Network == nil || end.Owner == m.ProjectID:
		case tx.Caller.Owns(end.Network.ProjectID):
			m.Owners = sortedSet(append(m.Owners, end.Owner))
		default:
			return engine.BadRequest("From subnet %s, the routes to %s lead to what is another project's: use the address of "+
				"one of your own ports, or have an admin add the member.", m.ViaSubnetID, end.address)
		}
	}
	return err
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
