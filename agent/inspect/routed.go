package inspect

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"neutrino/agent/local"
	"neutrino/control/model"
)

// HostRoute is one host's announcement on a routed network.
type HostRoute struct {
	Host string     `json:"host"`
	Rank local.Rank `json:"rank"`
}

// HostRoutes are all those of one address or prefix.
type HostRoutes []HostRoute

// Of names the hosts whose routes have the rank.
func (routes HostRoutes) Of(rank local.Rank) (hosts []string) {
	for _, route := range routes {
		if route.Rank == rank {
			hosts = append(hosts, route.Host)
		}
	}
	slices.Sort(hosts)
	return hosts
}

// Preferred names the hosts among which the fabric deals the packets.
func (routes HostRoutes) Preferred() []string {
	if best := routes.Of(local.RankBest); len(best) > 0 {
		return best
	}
	return routes.Of(local.RankBackup)
}

func (routes HostRoutes) String() string {
	var ranks []string
	for _, rank := range []local.Rank{local.RankBest, local.RankBackup} {
		if hosts := routes.Of(rank); len(hosts) > 0 {
			ranks = append(ranks, strings.Join(hosts, ", ")+" ("+string(rank)+")")
		}
	}
	return strings.Join(ranks, "; ")
}

// Correct replaces what is believed of a host's route by that host's own word. The rank is empty if it has none.
func (o *Owner) Correct(host string, rank local.Rank) {
	o.Routes = slices.DeleteFunc(slices.Clone(o.Routes), func(route HostRoute) bool { return route.Host == host })
	if rank != "" {
		o.Routes = append(o.Routes, HostRoute{host, rank})
	}
	slices.SortFunc(o.Routes, func(a, b HostRoute) int { return cmp.Compare(a.Host, b.Host) })
	if o.Announcer = cmp.Or(o.Routes.Preferred()...); o.Announcer == "" {
		o.Problem = cmp.Or(o.Problem, o.unannounced())
	} else if o.Problem == o.unannounced() {
		o.Problem = ""
	}
}

// RankAt is that of the host's route, or empty.
func (o *Owner) RankAt(host string) local.Rank {
	if i := slices.IndexFunc(o.Routes, func(route HostRoute) bool { return route.Host == host }); i >= 0 {
		return o.Routes[i].Rank
	}
	return ""
}

func (o *Owner) unannounced() string { return "no host announces it on " + o.Network.String() }

// IsRouted reports whether this host routes the network, which may be nil, or has no link to it while another host routes it.
func (d *Directory) IsRouted(network *model.Network) bool {
	if network == nil || !network.Type.IsPhysical() {
		return false
	} else if self := d.Hosts.Get(nil, d.Self); self.HasLink(network) {
		return self.Routes(network)
	}
	return len(d.RoutingHosts.Get(nil, network.PhysicalNetwork)) > 0
}

// findRoutes takes this host's route from the kernel. The others' are as its agent has elected them, or else assumed of every candidate.
func (d *Directory) findRoutes(owner *Owner, network *model.Network, elected netip.Addr) {
	hosts, home := owner.Candidates, ""
	election := d.elected[addressOn{network.VNI, elected}]
	if owner.Routed, owner.AnnouncerAssumed = true, !election.Routed; election.Routed {
		hosts = election.Hosts
	}
	hasHome := owner.Role == RoleFloating && owner.Port != nil && owner.Port.DeviceOwner != model.OwnerVIP
	if hasHome && d.PortProblem(owner.Port) == "" {
		home = owner.Port.Host
	}
	for _, host := range hosts {
		if route := (HostRoute{host, local.RankBest}); d.Hosts.Get(nil, host).Routes(network) {
			if hasHome && host != home {
				route.Rank = local.RankBackup
			}
			owner.Routes = append(owner.Routes, route)
		}
	}
	owner.Correct(d.Self, d.written[cmp.Or(owner.Prefix, netip.PrefixFrom(elected, elected.BitLen()))])
}

// ScopedPrefixOf returns the prefix with the address that crosses a router's gateway untranslated. The network may be nil for any.
func (d *Directory) ScopedPrefixOf(network *model.Network, address netip.Addr) (Owner, bool) {
	owners := d.scopedPrefixes(func(router *model.Router, prefix netip.Prefix) bool {
		return prefix.Contains(address) && (network == nil || router.Gateway.NetworkID == network.ID)
	})
	if len(owners) == 0 {
		return Owner{}, false
	}
	return owners[0], true
}

func (d *Directory) scopedPrefixes(matches func(*model.Router, netip.Prefix) bool) (owners []Owner) {
	for _, router := range d.objects.Routers {
		for _, prefix := range router.ScopedPrefixes {
			if router.Gateway != nil && len(router.Gateway.FixedIPs) > 0 && matches(router, prefix) {
				object := d.Object(router.Number, KindRouter)
				owner := Owner{Role: RolePrefix, Object: object, Prefix: prefix, Problem: disabled(object, router.AdminStateUp)}
				// A prefix is announced wherever its router's gateway address is.
				owners = append(owners, d.place(owner, router.Gateway.FixedIPs[0].Address, router.Gateway.NetworkID, router.GatewayHosts...))
			}
		}
	}
	slices.SortFunc(owners, func(a, b Owner) int { return a.Prefix.Compare(b.Prefix) })
	return owners
}
