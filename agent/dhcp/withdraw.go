package dhcp

import (
	"net/netip"
	"slices"

	"github.com/mdlayher/ndp"

	"neutrino/control/model"
)

// DefaultRoutes returns offers of nothing but that. They stand for those of an earlier agent, which are not known.
func DefaultRoutes(routers ...model.MAC) (offers Offers) {
	for _, router := range routers {
		offers = append(offers, Offer{router, ndp.RouterAdvertisement{RouterLifetime: routerLifetime}})
	}
	return offers
}

// Withdrawn returns the last advertisements, with lifetimes of zero, for what was offered and no longer is (RFC 4861, 6.2.5).
// A workload would otherwise use a router, a route or a name server that has gone for hours.
func (o Offers) Withdrawn(now Offers) (last Offers) {
	for _, old := range o {
		// The flags, and the lifetime of a router that stays, must be as the other advertisements have them.
		farewell := Offer{router: old.router}
		var own Offers
		for _, offer := range now {
			farewell.message.ManagedConfiguration = offer.message.ManagedConfiguration
			farewell.message.OtherConfiguration = offer.message.OtherConfiguration
			if offer.router == old.router {
				own, farewell.message.RouterLifetime = Offers{offer}, offer.message.RouterLifetime
			}
		}
		for _, option := range old.message.Options {
			if ended := withdraw(option, own, now); ended != nil {
				farewell.message.Options = append(farewell.message.Options, ended)
			}
		}
		if len(farewell.message.Options) > 0 || farewell.message.RouterLifetime < old.message.RouterLifetime {
			last = append(last, farewell)
		}
	}
	return last
}

// withdraw returns nil for an option that still holds. A route belongs to its router, and the rest to the link.
func withdraw(option ndp.Option, own, all Offers) ndp.Option {
	switch old := option.(type) {
	case *ndp.RouteInformation:
		if !offers(own, func(o *ndp.RouteInformation) bool {
			return o.Prefix == old.Prefix && o.PrefixLength == old.PrefixLength
		}) {
			return &ndp.RouteInformation{Prefix: old.Prefix, PrefixLength: old.PrefixLength}
		}
	case *ndp.PrefixInformation:
		if !offers(all, func(o *ndp.PrefixInformation) bool {
			return o.Prefix == old.Prefix && o.PrefixLength == old.PrefixLength
		}) {
			ended := *old
			ended.ValidLifetime, ended.PreferredLifetime = 0, 0
			return &ended
		}
	case *ndp.RecursiveDNSServer:
		gone := slices.DeleteFunc(slices.Clone(old.Servers), func(server netip.Addr) bool {
			return offers(all, func(o *ndp.RecursiveDNSServer) bool { return slices.Contains(o.Servers, server) })
		})
		if len(gone) > 0 {
			return &ndp.RecursiveDNSServer{Servers: gone}
		}
	}
	return nil
}

func offers[O ndp.Option](among Offers, wanted func(O) bool) bool {
	return slices.ContainsFunc(among, func(offer Offer) bool {
		return slices.ContainsFunc(offer.message.Options, func(option ndp.Option) bool {
			typed, ok := option.(O)
			return ok && wanted(typed)
		})
	})
}
