package announce

import (
	"cmp"
	"fmt"
	"net/netip"

	"neutrino/agent/plan"
	"neutrino/agent/routes"
	"neutrino/agent/tables"
	"neutrino/loader"
)

func (a *Announcer) isRouted(vni uint32) bool {
	replica := a.env.Replica
	return replica.RoutesAny() && replica.Routes(replica.Networks.Get(nil, cmp.Or(replica.VNINetworks.Get(nil, fmt.Sprint(vni))...)))
}

// claimRoutes asks for a route to each of the object's announced addresses on a routed network, and to the prefixes behind them.
func (a *Announcer) claimRoutes(outcome plan.Outcome) {
	if !a.env.Replica.RoutesAny() || outcome.Err != nil && outcome.Entries == nil {
		return
	}
	var claims []routes.Claim
	addresses := tables.Addresses.Rows(outcome.Entries)
	for key, address := range addresses {
		if ip := key.Ip.Addr(); address.Announce && !ip.IsLinkLocalUnicast() && a.isRouted(key.Vni) {
			claims = append(claims, routes.Claim{
				Prefix: netip.PrefixFrom(ip, ip.BitLen()), Backup: address.Kind == loader.AddressFloating && address.Place.Ifindex == 0,
				Unearned: outcome.Err != nil,
			})
		}
	}
	for key, route := range tables.Routes.Rows(outcome.Entries) {
		if key.Table == loader.FabricTable && addresses[loader.AddressKey{Vni: route.Vni, Ip: route.NextHop}].Announce {
			claims = append(claims, routes.Claim{Prefix: key.Prefix(), Unearned: outcome.Err != nil})
		}
	}
	a.env.ClaimRoutes(outcome.Object, claims)
}
