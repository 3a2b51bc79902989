package core

import (
	"cmp"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// AddressScope is a set of subnet pools whose prefixes do not overlap, and so need no translation between them.
// addressscope_grants.go says who may fill one, and router_scoped.go what routers make of it.
type AddressScope struct {
	engine.Meta
	IPVersion int  `json:"ip_version" api:"required"`
	Shared    bool `json:"shared" api:"create,update,admin"`
}

// AddressScopes can be shared.
var AddressScopes = engine.Declare[AddressScope](engine.Spec{Singular: "address_scope", RBACType: "address_scope", Quota: true})

const keyScope = "address_scope_id"

var addressScopeRules = engine.Rules[AddressScope]{
	Create: func(_ *Tx, s *AddressScope, _ Input) error { return checkIPVersion(s.IPVersion) },
	Update: func(tx *Tx, old, s *AddressScope, given Input) error {
		if given.Has("shared") && !tx.Caller.IsAdmin() {
			return engine.Forbidden("Only an admin may set the address_scope attribute 'shared'.")
		} else if old.Shared && !s.Shared {
			return engine.BadRequestAs("AddressScopeUpdateError", "Unable to update address scope %s: a shared scope cannot be unshared. Make a new one.", s.ID)
		}
		return nil
	},
	Delete: func(tx *Tx, s *AddressScope) error {
		pool, err := SubnetPools.First(tx, keyScope, s.ID)
		if pool != nil {
			return engine.Conflict("AddressScopeInUse", "Unable to complete operation on address scope %s. "+
				"There are one or more subnet pools in use on the address scope: take them out first.", s.ID)
		}
		return err
	},
	Sharing: sharedBy(usersOfAddressScope),
}

// fitPoolToScope is a hook of every pool, and so sees each way of entering a scope and of growing in one.
func fitPoolToScope(tx *Tx, before, p *SubnetPool) error {
	old := cmp.Or(before, &SubnetPool{})
	if err := checkScopePrivileges(tx, old, p); err != nil {
		return err
	}
	if p.ScopeID == "" || p.ScopeID == old.ScopeID && slices.Equal(p.Prefixes, old.Prefixes) {
		return nil
	}
	scope, err := AddressScopes.Peek(tx, p.ScopeID)
	if err != nil {
		return err
	} else if scope.IPVersion != p.IPVersion {
		return engine.BadRequestAs("IllegalSubnetPoolIpVersionAssociationToAddressScope",
			"Subnet pool %s has IPv%d prefixes, and address scope %s is for IPv%d: choose another scope.", p.ID, p.IPVersion, scope.ID, scope.IPVersion)
	}
	others, err := SubnetPools.PeekAll(tx, store.By(keyScope, scope.ID), byAge)
	for _, other := range others {
		if prefix, found := firstOverlap(p.Prefixes, other.Prefixes); found && other.ID != p.ID {
			return engine.Conflict("AddressScopePrefixConflict", "The prefix %s overlaps another subnet pool of address scope %s: choose another prefix, or scope.", prefix, scope.ID)
		}
	}
	return err
}

// firstOverlap takes two results of mergePrefixes, and returns a prefix of the first that overlaps the second.
func firstOverlap(a, b []netip.Prefix) (prefix netip.Prefix, found bool) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Overlaps(b[0]):
			return a[0], true
		case a[0].Addr().Less(b[0].Addr()):
			a = a[1:]
		default:
			b = b[1:]
		}
	}
	return prefix, false
}

// networksFollowPool takes the networks of a pool's subnets to its new scope.
func networksFollowPool(tx *Tx, before, after *SubnetPool) error {
	if before == nil || after == nil || before.ScopeID == after.ScopeID {
		return nil
	}
	ids, err := after.networkIDs(tx)
	for i := 0; err == nil && i < len(ids); i++ {
		err = Networks.Touch(tx, ids[i])
	}
	return err
}

func (p *SubnetPool) networkIDs(tx *Tx) (ids []string, err error) {
	subnets, err := p.subnets(tx)
	for _, subnet := range subnets {
		ids = append(ids, subnet.NetworkID)
	}
	return sortedSet(ids), err
}

// settleNetworkScopes is a hook of every network, which each change of a subnet, or of its pool's scope, touches.
func settleNetworkScopes(tx *Tx, _, n *Network) error {
	subnets, err := SubnetsOf(tx, n.ID)
	if err != nil {
		return err
	}
	scopes := map[int]string{}
	for _, subnet := range subnets {
		scopeID, err := subnet.scopeID(tx)
		if err != nil {
			return err
		}
		if first, seen := scopes[subnet.IPVersion]; seen && first != scopeID {
			return engine.BadRequestAs("NetworkAddressScopeAffinityError", "The IPv%d subnets of network %s must all be in the same address scope, or all in none: "+
				"put %s on another network.", subnet.IPVersion, n.ID, subnet.CIDR)
		}
		scopes[subnet.IPVersion] = scopeID
	}
	n.IPv4ScopeID, n.IPv6ScopeID = scopes[4], scopes[6]
	return nil
}

// scopeID is empty for a subnet that is in no scope.
func (s *Subnet) scopeID(tx *Tx) (string, error) {
	if s.SubnetPoolID == "" {
		return "", nil
	}
	pool, err := SubnetPools.Peek(tx, s.SubnetPoolID)
	if err != nil {
		return "", err
	}
	return pool.ScopeID, nil
}

func (n *Network) scopeID(ipVersion int) string {
	if ipVersion == 4 {
		return n.IPv4ScopeID
	}
	return n.IPv6ScopeID
}
