package core

import (
	"net/netip"
	"slices"

	"neutrino/control/model"
)

// scopedSubnet is one of model.Router's ScopedPrefixes, with what its release must know.
type scopedSubnet struct {
	CIDR    netip.Prefix `json:"cidr"`
	ScopeID string       `json:"address_scope_id"`
	// ProjectID is the network's, since an admin may have made the subnet.
	ProjectID string `json:"project_id"`
	// Since is when the subnet was made, in Unix seconds.
	Since int64 `json:"since"`
}

// scopedSubnetsOf returns them in the order of their CIDRs.
func scopedSubnetsOf(tx *Tx, r *Router) (scoped []scopedSubnet, err error) {
	if r.GatewayNetworkID == "" {
		return nil, nil
	}
	outside, err := Networks.Peek(tx, r.GatewayNetworkID)
	if err != nil || outside.IPv4ScopeID == "" && outside.IPv6ScopeID == "" {
		return nil, err
	}
	attachments, err := attachmentsOf(tx, r.ID)
	for _, a := range attachments {
		scopeID := outside.scopeID(a.subnet.IPVersion)
		// Only one port can have the gateway address, so no two routers announce a subnet.
		if scopeID == "" || a.port.DeviceOwner != model.OwnerRouterInterface || a.address != a.subnet.GatewayIP {
			continue
		}
		if inside, err := Networks.Peek(tx, a.port.NetworkID); err != nil {
			return nil, err
		} else if inside.scopeID(a.subnet.IPVersion) == scopeID {
			scoped = append(scoped, scopedSubnet{a.subnet.CIDR, scopeID, inside.ProjectID, a.subnet.CreatedAt.Unix()})
		}
	}
	slices.SortFunc(scoped, func(a, b scopedSubnet) int { return a.CIDR.Compare(b.CIDR) })
	return scoped, err
}

// settleScopedSubnets is a hook of every router, which each change of its gateway or interfaces saves.
func settleScopedSubnets(tx *Tx, _, r *Router) (err error) {
	r.ScopedSubnets, err = scopedSubnetsOf(tx, r)
	return err
}

func rescopeRoutersOfNetwork(tx *Tx, before, after *Network) error {
	if before == nil || after == nil || before.IPv4ScopeID == after.IPv4ScopeID && before.IPv6ScopeID == after.IPv6ScopeID {
		return nil
	}
	behind, err := Routers.FindIDs(tx, "gw_network_id", after.ID)
	if err != nil {
		return err
	}
	attached, err := routersOn(tx, after.ID)
	for _, id := range slices.Concat(behind, attached) {
		rescopeRouter(tx, id)
	}
	return err
}

// rescopeRouterOfSubnet looks only at the new gateway address: one that a router holds cannot be changed.
func rescopeRouterOfSubnet(tx *Tx, before, after *Subnet) error {
	if before == nil || after == nil || before.GatewayIP == after.GatewayIP || !after.GatewayIP.IsValid() {
		return nil
	}
	holders, err := portsAt(tx, after.NetworkID, after.GatewayIP)
	for _, port := range holders {
		if port.DeviceOwner == model.OwnerRouterInterface {
			rescopeRouter(tx, port.DeviceID)
		}
	}
	return err
}

// rescopeRouter waits until all of a pool's networks have followed it, and tells hosts only of a change.
func rescopeRouter(tx *Tx, id string) {
	tx.Later("rescope router "+id, func() error {
		router, err := Routers.Maybe(tx, id)
		if router == nil {
			return err
		}
		if scoped, err := scopedSubnetsOf(tx, router); err != nil || slices.Equal(scoped, router.ScopedSubnets) {
			return err
		}
		return Routers.SaveStatus(tx.AsSystem(), router)
	})
}
