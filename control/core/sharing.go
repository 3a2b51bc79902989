package core

import (
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// The engine decides what RBAC policies give. This file tells it who depends on each kind
// of object, and what is seen together with one.

func sharedBy[T any](users func(*Tx, *T) ([]string, error)) []engine.Sharing[T] {
	return []engine.Sharing[T]{{Action: engine.AsShared, Attribute: "shared", Users: users}}
}

// projectsWith returns the owners of the objects that have a key.
func projectsWith[T any](tx *Tx, r *engine.Resource[T], key, value string) (projectIDs []string, err error) {
	objects, err := findCurrent(tx, r, store.By(key, value))
	for _, object := range objects {
		projectIDs = append(projectIDs, engine.MetaOf(object).ProjectID)
	}
	return projectIDs, err
}

func keysFor(name string, values []string) (keys []store.Key) {
	for _, value := range values {
		keys = append(keys, store.By(name, value))
	}
	return keys
}

func usersOfSecurityGroup(tx *Tx, g *SecurityGroup) ([]string, error) {
	members, membersErr := projectsWith(tx, Ports, "security_groups", g.ID)
	naming, err := projectsWith(tx, SecurityGroupRules, "remote_group_id", g.ID)
	return append(members, naming...), errors.Join(membersErr, err)
}

func usersOfAddressGroup(tx *Tx, g *AddressGroup) ([]string, error) {
	return projectsWith(tx, SecurityGroupRules, keyAddressGroup, g.ID)
}

func usersOfAddressScope(tx *Tx, s *AddressScope) ([]string, error) {
	return projectsWith(tx, SubnetPools, keyScope, s.ID)
}

func usersOfQoSPolicy(tx *Tx, p *QoSPolicy) (projectIDs []string, err error) {
	uses, err := usesOfQoSPolicy(tx, keyQoSPolicy, p.ID)
	for _, use := range uses {
		projectIDs = append(projectIDs, use.ProjectID)
	}
	return projectIDs, err
}

var subnetPoolSharing = []engine.Sharing[SubnetPool]{{
	Action: engine.AsShared, Attribute: "shared", Check: checkTargetHasScope,
	Users: func(tx *Tx, p *SubnetPool) ([]string, error) { return projectsWith(tx, Subnets, "subnetpool_id", p.ID) },
}}

// checkTargetHasScope keeps a member from letting a third project into a scope that is not meant for it.
func checkTargetHasScope(tx *Tx, p *SubnetPool, target string) error {
	if p.ScopeID == "" || tx.Caller.IsAdmin() {
		return nil
	}
	scope, err := AddressScopes.Peek(tx, p.ScopeID)
	if err != nil || scope.ProjectID == target {
		return err
	}
	access, err := AddressScopes.AccessOf(tx, target, scope, engine.AsShared)
	if err == nil && access == engine.NoAccess {
		return engine.BadRequestAs("RbacPolicyInitError", "Subnet pool %s is in address scope %s, which project %s cannot see: share that first.", p.ID, scope.ID, engine.Quote(target))
	}
	return err
}

// accessThrough gives a part the access that the caller has to its whole.
func accessThrough[T any](tx *Tx, r *engine.Resource[T], id string) (engine.Access, error) {
	whole, err := r.Peek(tx, id)
	if err != nil {
		return engine.NoAccess, err
	}
	access, err := r.AccessFor(tx, whole, engine.AsShared)
	return min(access, engine.Granted), err
}

var networkSharing = []engine.Sharing[Network]{
	{Action: engine.AsShared, Attribute: "shared", InUse: "InvalidSharedSetting", Users: usersOfSharedNetwork},
	{
		Action: engine.AsExternal, Attribute: "router:external", OwnerSeesAny: true, InUse: "ExternalNetworkInUse",
		Users: usersOfExternalNetwork, Check: checkMayBeExternal,
	},
}

// isShared and isExternal report whether the network is so for any project.
func (n *Network) isShared() bool   { return n.Shared || n.HasTargets(engine.AsShared) }
func (n *Network) isExternal() bool { return n.External || n.HasTargets(engine.AsExternal) }

// isPublic reports whether the network leads out of the deployment, which only an admin can have
// decided. Quotas count the addresses of such a network, and hosts may announce them.
func (n *Network) isPublic() bool { return n.External || n.isExternal() && n.Type.IsPhysical() }

const keyPublicByPolicy = "public_by_policy"

func (n *Network) keys() []store.Key {
	if n.isPublic() && !n.External {
		return append(n.qosKeys(), store.By(keyPublicByPolicy, "true"))
	}
	return n.qosKeys()
}

func publicNetworkIDs(tx *Tx) ([]string, error) {
	forAll, forAllErr := Networks.FindIDs(tx, "router:external", "true")
	forSome, err := Networks.FindIDs(tx, keyPublicByPolicy, "true")
	return sortedSet(append(forAll, forSome...)), errors.Join(forAllErr, err)
}

func publicNetworks(tx *Tx) ([]*Network, error) {
	ids, err := publicNetworkIDs(tx)
	if err != nil {
		return nil, err
	}
	return Networks.GetMany(tx, ids)
}

func checkMayBeExternal(tx *Tx, n *Network, _ string) error {
	if n.Type.IsPhysical() && !tx.Caller.IsAdmin() {
		return engine.Forbidden("Network %s is a provider network, whose addresses hosts would announce: only an admin may make it external.", n.ID)
	}
	return nil
}

func usersOfSharedNetwork(tx *Tx, n *Network) ([]string, error) {
	ports, portsErr := Ports.Find(tx, "network_id", n.ID)
	users, vipsErr := usersByVIP(tx, n, engine.AsExternal)
	balancing, err := projectsWith(tx, LoadBalancers, "network_ids", n.ID)
	for _, port := range ports {
		if port.DeviceOwner != model.OwnerVIP {
			users = append(users, port.ProjectID)
		}
	}
	return append(users, balancing...), errors.Join(portsErr, vipsErr, err)
}

func usersOfExternalNetwork(tx *Tx, n *Network) ([]string, error) {
	routing, routersErr := projectsWith(tx, Routers, "gw_network_id", n.ID)
	floating, floatingErr := projectsWith(tx, FloatingIPs, "floating_network_id", n.ID)
	balancing, err := usersByVIP(tx, n, engine.AsShared)
	return slices.Concat(routing, floating, balancing), errors.Join(routersErr, floatingErr, err)
}

// usersByVIP leaves out the projects that have the other action, since either allows a VIP.
func usersByVIP(tx *Tx, n *Network, other engine.Action) (projectIDs []string, err error) {
	vips, err := ServicePorts(tx, n.ID, model.OwnerVIP)
	for _, port := range vips {
		if access, err := Networks.AccessOf(tx, port.ProjectID, n, other); err != nil {
			return nil, err
		} else if access == engine.NoAccess {
			projectIDs = append(projectIDs, port.ProjectID)
		}
	}
	return projectIDs, err
}

// updateExternal lets a client send back the router:external that it has read without widening
// the policies for single projects, and takes false to withdraw them.
func updateExternal(tx *Tx, old, n *Network, given Input) error {
	switch {
	case !given.Has("router:external") || !old.HasTargets(engine.AsExternal):
		return nil
	case n.External:
		n.External = old.External
		return nil
	case !tx.Caller.IsAdmin():
		return engine.Forbidden("Only an admin may set router:external: delete the RBAC policies of network %s instead.", n.ID)
	}
	return Networks.WithdrawTargets(tx, n, engine.AsExternal)
}

// keepExternalInUse is a hook, since a network stops being external with its last policy. It guards the owner's own use.
func keepExternalInUse(tx *Tx, before, n *Network) error {
	switch {
	case before == nil || n == nil:
		return nil
	case n.IsDefault && !n.External:
		return engine.Conflict("RbacPolicyInUse", "Network %s is the default external network, and so every project's: clear its is_default first.", n.ID)
	case !before.isExternal() || n.isExternal():
		return nil
	}
	// Hosts are not told of the load balancers on their external networks, hence the VIPs.
	for _, owner := range []string{model.OwnerRouterGateway, model.OwnerFloatingIP, model.OwnerVIP} {
		if ports, err := ServicePorts(tx, n.ID, owner); err != nil {
			return err
		} else if len(ports) > 0 {
			return engine.Conflict("ExternalNetworkInUse", "Network %s must stay external while it has router gateways, floating IPs or VIPs: remove them first.", n.ID)
		}
	}
	return nil
}

// subnetsOfVisibleNetworks includes the project's own networks, on which an admin may have made subnets.
func subnetsOfVisibleNetworks(tx *Tx) ([]store.Key, error) {
	own, ownErr := Networks.FindIDs(tx, "project_id", tx.Caller.ProjectID)
	shared, err := Networks.SharedIDs(tx)
	return keysFor("network_id", append(own, shared...)), errors.Join(ownErr, err)
}

// accessToGuestPort lets the owner of a shared network see and delete other projects' ports
// there. They could otherwise keep it from ever withdrawing a policy.
func accessToGuestPort(tx *Tx, p *Port) (engine.Access, error) {
	network, err := Networks.Peek(tx, p.NetworkID)
	if err != nil || p.ProjectID == "" || !network.isShared() || !tx.Caller.Owns(network.ProjectID) {
		return engine.NoAccess, err
	}
	return engine.Offered, nil
}

func portsOfOwnSharedNetworks(tx *Tx) (keys []store.Key, err error) {
	err = Networks.Each(tx, "project_id", tx.Caller.ProjectID, func(n *Network) error {
		if n.isShared() {
			keys = append(keys, store.By("network_id", n.ID))
		}
		return nil
	})
	return keys, err
}

func rulesOfSharedGroups(tx *Tx) ([]store.Key, error) {
	ids, err := SecurityGroups.SharedIDs(tx)
	return keysFor("security_group_id", ids), err
}
