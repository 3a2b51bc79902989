package core

import (
	"net/netip"
	"slices"

	"neutrino/control/engine"
)

// Hosts announce the addresses of routed external networks, and the subnets in those networks' scopes.
// The checks in this file leave it to an admin which prefixes those can be.

// checkScopePrivileges takes a blank pool as the old version of a new one.
func checkScopePrivileges(tx *Tx, old, p *SubnetPool) error {
	moves := p.ScopeID != old.ScopeID
	if moves && p.ScopeID != "" {
		if _, err := AddressScopes.Lookup(tx, p.ScopeID); err != nil {
			return err
		}
	}
	if tx.Caller.IsAdmin() || old.ScopeID == "" && p.ScopeID == "" || !moves && !p.offersMoreThan(old) {
		return nil
	}
	for _, id := range slices.Compact([]string{old.ScopeID, p.ScopeID}) {
		if err := checkControlOfScope(tx, id); err != nil {
			return err
		}
	}
	// The pool would bring its external network into a scope that the caller has filled.
	ids, err := p.networkIDs(tx)
	for _, id := range ids {
		if network, err := Networks.Peek(tx, id); err != nil {
			return err
		} else if network.isPublic() {
			return engine.Forbidden("Subnet pool %s has a subnet of external network %s: only an admin may put it into an address scope.", p.ID, id)
		}
	}
	return err
}

// offersMoreThan reports whether a subnet could be drawn from the pool that its old version would not give.
func (p *SubnetPool) offersMoreThan(old *SubnetPool) bool {
	return p.MinLength < old.MinLength || p.MaxLength > old.MaxLength ||
		slices.ContainsFunc(p.Prefixes, func(prefix netip.Prefix) bool { return !old.holds(prefix) })
}

func checkControlOfScope(tx *Tx, id string) error {
	if id == "" {
		return nil
	}
	const what = "may put subnet pools into it, take them out, or widen their prefixes or prefix lengths"
	scope, err := AddressScopes.Peek(tx, id)
	if err != nil {
		return err
	}
	// A scope that is shared with everyone is only for them to see: any of them could take all its prefixes.
	if policy, err := AddressScopes.PolicyFor(tx, tx.Caller.ProjectID, scope, engine.AsShared); err != nil {
		return err
	} else if policy == nil && !tx.Caller.Owns(scope.ProjectID) {
		return engine.Forbidden("Address scope %s belongs to another project: only its owner, and the projects that its RBAC policies name, %s.", id, what)
	}
	public, err := publicNetworks(tx)
	if slices.ContainsFunc(public, func(n *Network) bool { return n.scopeID(scope.IPVersion) == id }) {
		return engine.Forbidden("Address scope %s has a subnet of an external network: only an admin %s.", id, what)
	}
	return err
}

// checkSubnetPrivileges restrains a project that an admin has made the owner of an external network.
func checkSubnetPrivileges(tx *Tx, n *Network, s *Subnet) error {
	if !n.isPublic() || tx.Caller.IsAdmin() {
		return nil
	}
	if scopeID, err := s.scopeID(tx); err != nil {
		return err
	} else if scopeID != "" {
		return engine.Forbidden("Network %s is external: only an admin may give it a subnet in an address scope.", n.ID)
	}
	routed, err := n.isRouted(tx)
	if routed {
		return engine.Forbidden("Hosts announce routes to the addresses of network %s: only an admin may give it a subnet.", n.ID)
	}
	return err
}
