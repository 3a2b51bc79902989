package l3

import (
	"fmt"
	"net/netip"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func TestRoutingTable(t *testing.T) {
	rig := newCloud(t, "h3")
	rig.Routers.Set("router", newRouter(func(r *model.Router) {
		r.GatewayHosts = []string{"h3", "h2"}
		r.Routes = []model.Route{
			{Destination: cidr("172.16.0.0/12"), NextHop: ip("10.0.0.7")},
			{Destination: cidr("10.0.0.0/24"), NextHop: ip("203.0.113.2")},
			{Destination: cidr("198.18.0.0/15"), NextHop: ip("10.9.0.2")},
			{Destination: cidr("::/0"), NextHop: ip("2001:db8::2")},
		}
	}))
	want := map[loader.PrefixKey]loader.Route{}
	add := func(route loader.Route, kind loader.RouteKind, prefix, local, nextHop string) {
		hop, _ := netip.ParseAddr(nextHop)
		route.Kind, route.Local, route.NextHop = kind, loader.IPOf(ip(local)), loader.IPOf(hop)
		want[loader.NewPrefixKey(routerNumber, cidr(prefix))] = route
	}
	inside := loader.Route{Vni: insideVNI, Mac: loader.MACOf(interfaceMAC)}
	add(inside, loader.RouteLocal, "10.0.0.1/32", "10.0.0.1", "")
	add(inside, loader.RouteConnected, "10.0.0.0/24", "10.0.0.1", "")
	add(inside, loader.RouteVia, "172.16.0.0/12", "10.0.0.1", "10.0.0.7")
	outside := loader.Route{Vni: outsideVNI, Mac: loader.MACOf(gatewayMAC), External: true, ViaHost: 2}
	linkLocal := hostnet.LinkLocal(gatewayMAC).String()
	add(outside, loader.RouteLocal, linkLocal+"/128", linkLocal, "")
	add(outside, loader.RouteLocal, "2001:db8::5/128", "2001:db8::5", "")
	add(outside, loader.RouteConnected, "2001:db8::/64", "2001:db8::5", "")
	add(outside, loader.RouteVia, "::/0", "2001:db8::5", "2001:db8::2")
	outside.Masquerade = true
	add(outside, loader.RouteLocal, "203.0.113.5/32", "203.0.113.5", "")
	add(outside, loader.RouteConnected, "203.0.113.0/24", "203.0.113.5", "")
	add(outside, loader.RouteConnected, "192.0.2.0/24", "203.0.113.5", "")
	add(outside, loader.RouteVia, "0.0.0.0/0", "203.0.113.5", "203.0.113.1")
	equal(t, "routes", managertest.Rows(rig, tables.Routes), want)
}

func TestOnlyTheGatewayHostAnnouncesTheRouter(t *testing.T) {
	for host, announces := range map[string]bool{"h1": true, "h2": false} {
		rig := newCloud(t, host)
		inside := loader.Address{Kind: loader.AddressRouter, Mac: loader.MACOf(interfaceMAC), Router: routerNumber}
		outside := loader.Address{Kind: loader.AddressRouter, Mac: loader.MACOf(gatewayMAC), Router: routerNumber, Announce: announces}
		equal(t, host+"'s addresses", managertest.Rows(rig, tables.Addresses), map[loader.AddressKey]loader.Address{
			key(insideVNI, "10.0.0.1"): inside, key(outsideVNI, "203.0.113.5"): outside, key(outsideVNI, "2001:db8::5"): outside,
			loader.NewAddressKey(outsideVNI, hostnet.LinkLocal(gatewayMAC)): outside,
		})
		equal(t, host+"'s endpoints", managertest.Rows(rig, tables.Endpoints), map[loader.EndpointKey]loader.Endpoint{
			loader.NewEndpointKey(insideVNI, interfaceMAC): {Kind: loader.EndpointRouter, Router: routerNumber},
			loader.NewEndpointKey(outsideVNI, gatewayMAC):  {Kind: loader.EndpointRouter, Gateway: true, Router: routerNumber, Announce: announces},
		})
	}
}

func TestFirewallGuardsItsInterface(t *testing.T) {
	rig := newCloud(t, "h1")
	guarded := func(r *model.Router) { r.Interfaces[0].FirewallID = "wall" }
	rig.Routers.Set("router", newRouter(guarded))
	equal(t, "routes with an undescribed firewall", len(managertest.Rows(rig, tables.Routes)), 0)
	equal(t, "failure reported", managertest.TakeCalls(rig, rpc.UpdateRouterStatus)[0].Failed, true)

	rig.Routers.Set("router", newRouter(guarded, func(r *model.Router) {
		r.Firewalls = []model.FirewallGroup{{
			ID: "wall", Number: 60, Revision: 4, AdminStateUp: true, EgressRules: []model.FirewallRule{{Action: model.FirewallAllow, IPVersion: 4}},
		}}
	}))
	for _, route := range managertest.Rows(rig, tables.Routes) {
		equal(t, fmt.Sprint("guard of ", route), route.Firewall == 60, !route.External)
	}
	equal(t, "firewalled", managertest.Rows(rig, tables.Endpoints)[loader.NewEndpointKey(insideVNI, interfaceMAC)].Firewalled, true)
	equal(t, "rule sets", len(managertest.Rows(rig, tables.RuleSets)), 1)
	equal(t, "revisions", managertest.TakeCalls(rig, rpc.UpdateRouterStatus)[0].Firewalls, map[string]int64{"wall": 4})
}

func TestLocalPortGetsItsTranslations(t *testing.T) {
	rig := newCloud(t, "h2")
	addPort(rig, "h2")
	place := loader.Place{Vni: insideVNI, Ifindex: portIfindex, Mtu: 1450, Mac: loader.MACOf(portMAC)}
	inside, outside := key(insideVNI, "10.0.0.7"), key(outsideVNI, "203.0.113.9")
	equal(t, "way in", managertest.Rows(rig, tables.Addresses)[outside], loader.Address{
		Kind: loader.AddressFloating, Announce: true, Mac: loader.MACOf(mac(2)), Number: 50, Router: routerNumber, Place: place, Inside: inside,
	})
	equal(t, "way out", managertest.Rows(rig, tables.FloatingIPs)[inside], loader.FloatingIP{Number: 50, Router: routerNumber, Outside: outside})
	equal(t, "counters", managertest.Rows(rig, tables.Counters), map[loader.CounterKey]loader.Present{{Object: 50}: {}})
	equal(t, "blocks", managertest.Rows(rig, tables.SNATBlocks), map[loader.SNATBlockKey]loader.Place{
		{Router: routerNumber, Block: 20}: place, {Router: routerNumber, Block: 17}: place,
	})
	equal(t, "lease", managertest.Rows(rig, tables.SNATLeases)[loader.SNATLeaseKey{Port: 40, Router: routerNumber}],
		loader.SNATLease{Address: loader.IPOf(ip("203.0.113.5")), Count: 2, Blocks: [len(loader.SNATLease{}.Blocks)]uint16{20, 17}})

	rig.Routers.Set("router", newRouter(func(r *model.Router) { r.EnableSNAT = false }))
	equal(t, "blocks without SNAT", len(managertest.Rows(rig, tables.SNATBlocks)), 0)
	equal(t, "floating IPs without SNAT", len(managertest.Rows(rig, tables.FloatingIPs)), 1)
	for _, route := range managertest.Rows(rig, tables.Routes) {
		equal(t, "masquerade without SNAT", route.Masquerade, false)
	}

	rig.Routers.Set("router", newRouter(func(r *model.Router) { r.Interfaces[0].AdminStateUp = false }))
	equal(t, "translations behind a disabled interface", len(managertest.Rows(rig, tables.FloatingIPs))+len(managertest.Rows(rig, tables.SNATBlocks)), 0)

	rig.Routers.Set("router", newRouter(func(r *model.Router) { r.AdminStateUp = false }))
	equal(t, "entries of a disabled router", len(managertest.Rows(rig, tables.Addresses))+len(managertest.Rows(rig, tables.Routes)), 0)

	rig.Routers.Set("router", newRouter())
	disabled := *rig.Networks.Get(nil, "outside")
	disabled.AdminStateUp = false
	rig.Networks.Set("outside", &disabled)
	equal(t, "translations to a disabled network", len(managertest.Rows(rig, tables.FloatingIPs))+len(managertest.Rows(rig, tables.SNATBlocks)), 0)
}

func TestWhoSpeaksForAFloatingIP(t *testing.T) {
	for _, c := range []struct{ bound, announcer, reporter string }{{"h2", "h2", "h2"}, {"h3", "h1", "h3"}, {"", "h1", "h1"}} {
		for _, self := range []string{"h1", "h2", "h3"} {
			rig, what := newCloud(t, self), fmt.Sprintf("on %s, of a port on %q: ", self, c.bound)
			addPort(rig, c.bound)
			address := managertest.Rows(rig, tables.Addresses)[key(outsideVNI, "203.0.113.9")]
			equal(t, what+"announces", address.Announce, self == c.announcer)
			equal(t, what+"placed", address.Place != loader.Place{}, c.bound != "")
			equal(t, what+"has a lease", len(managertest.Rows(rig, tables.SNATLeases)) == 1, self == c.bound)
			equal(t, what+"reports", len(managertest.TakeCalls(rig, rpc.UpdateFloatingIPStatuses)) == 1, self == c.reporter)
		}
	}
}

func TestFloatingIPBeforeAVIPOnATunnelledNetwork(t *testing.T) {
	rig := newCloud(t, "h1")
	outside := *rig.Networks.Get(nil, "outside")
	outside.Type = "vxlan"
	rig.Networks.Set("outside", &outside)
	addPort(rig, "", func(p *model.Port) { p.DeviceOwner = model.OwnerVIP })
	equal(t, "address", managertest.Rows(rig, tables.Addresses)[key(outsideVNI, "203.0.113.9")], loader.Address{
		Kind: loader.AddressVIP, Mac: loader.MACOf(gatewayMAC), Number: 50, Router: routerNumber, Inside: key(insideVNI, "10.0.0.7"),
	})
}
