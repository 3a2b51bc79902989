package l2

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

const (
	tenantVNI, publicVNI = 100, 200
	uplink               = 3
)

var virtualMAC = model.MAC{0, 0, 0x5e, 0, 1, 1}

type noFrames struct{}

func (noFrames) Send(int, []byte, uint32) error { return nil }

// newRig is host h1 of four, with a tunnelled network, and one uplink that is both underlay and physical.
func newRig(t *testing.T) *managertest.Rig {
	r := managertest.New(t, "h1")
	r.Manager = New(r.Env(), nil, noFrames{})
	for i, name := range []string{"h1", "h2", "h3", "h4"} {
		number := byte(i + 1)
		r.Hosts.Set(name, &model.Host{
			Name: name, Number: uint16(number), TunnelIP: netip.AddrFrom4([4]byte{192, 0, 2, number}), MAC: model.MAC{0: 2, 5: number},
			PhysicalNetworks: map[string][]string{"h1": {"public"}, "h3": {"other"}}[name],
		})
	}
	r.Wiring.Set("h1", &state.Wiring{
		TunnelType: model.TunnelVXLAN, Underlay: []state.Uplink{{Ifindex: uplink}}, Physical: map[string]state.PhysicalLink{"public": {Ifindex: uplink}},
	})
	r.Networks.Set("tenant", &model.Network{
		ID: "tenant", Number: 10, VNI: tenantVNI, Type: "vxlan", MTU: 1450, AdminStateUp: true, RouterIDs: []string{"router"},
		Subnets: []model.Subnet{{ID: "s", CIDR: netip.MustParsePrefix("10.0.0.0/24"), GatewayIP: tenantIP(1), EnableDHCP: true}},
	})
	return r
}

func tenantIP(n byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, n}) }

func putPort(r *managertest.Rig, id string, n byte, host string, edits ...func(*model.Port)) *model.Port {
	port := &model.Port{
		ID: id, Number: uint32(n), NetworkID: "tenant", Host: host, AdminStateUp: true, PortSecurity: true, Status: model.StatusDown,
		MAC: model.MAC{0: 0xfa, 5: n}, FixedIPs: []model.FixedIP{{SubnetID: "s", Address: tenantIP(n)}},
	}
	for _, edit := range edits {
		edit(port)
	}
	r.Ports.Set(id, port)
	return port
}

func withPair(n byte) func(*model.Port) {
	return func(port *model.Port) {
		port.AddressPairs = []model.AddressPair{{Prefix: alone(tenantIP(n)), MAC: virtualMAC}}
	}
}

func inGroup(id string) func(*model.Port) {
	return func(port *model.Port) { port.SecurityGroupIDs = []string{id} }
}

func publicNetwork(physical string) *model.Network {
	return &model.Network{
		ID: "public", Number: 20, VNI: publicVNI, Type: model.NetworkFlat, PhysicalNetwork: physical, External: true, AdminStateUp: true,
		Subnets: []model.Subnet{{CIDR: netip.MustParsePrefix("203.0.113.0/24"), GatewayIP: netip.MustParseAddr("203.0.113.1")}},
	}
}

func TestOneSegmentCanBeUnderlayAndNetwork(t *testing.T) {
	r := newRig(t)
	for _, step := range []struct {
		network *model.Network
		want    loader.Segment
	}{{nil, loader.Segment{Underlay: true}}, {publicNetwork("public"), loader.Segment{Underlay: true, Vni: publicVNI}}, {nil, loader.Segment{Underlay: true}}} {
		r.Networks.Set("public", step.network)
		if got := managertest.Rows(r, tables.Segments); len(got) != 1 || got[loader.SegmentKey{Ifindex: uplink}] != step.want {
			t.Errorf("the segments are %+v, not %+v", got, step.want)
		}
	}
}

func TestANetworkWithNoLinkHereIsRoutedThroughAHostWithOne(t *testing.T) {
	r := newRig(t)
	r.Networks.Set("public", publicNetwork("other"))
	routes := managertest.Rows(r, tables.Routes)
	want := loader.Route{
		Kind: loader.RouteVia, External: true, Vni: publicVNI, Mac: loader.MACOf(model.MAC{0: 2, 5: 1}), ViaHost: 3,
		NextHop: loader.IPOf(netip.MustParseAddr("203.0.113.1")),
	}
	// The tenant network has only its connected route.
	if got := routes[loader.NewPrefixKey(20, netip.MustParsePrefix("0.0.0.0/0"))]; got != want || len(routes) != 3 {
		t.Errorf("the default route is %+v, among %d", got, len(routes))
	}
}

func TestAFloodListHasHostsWithPortsFirst(t *testing.T) {
	r := newRig(t)
	r.Routers.Set("router", &model.Router{
		Interfaces: []model.RouterInterface{{NetworkID: "tenant"}, {NetworkID: "beyond"}}, GatewayHosts: []string{"h1", "h2", "h4"},
	})
	putPort(r, "own", 5, "h1")
	putPort(r, "near", 6, "h4")
	putPort(r, "far", 7, "h3", func(port *model.Port) { port.NetworkID = "beyond" })
	list := managertest.Rows(r, tables.FloodLists)[tenantVNI]
	if got := list.Hosts[:list.Total]; list.WithPorts != 1 || !slices.Equal(got, []uint16{4, 3, 2}) {
		t.Errorf("the list is %v, of which %d have ports", got, list.WithPorts)
	}
}

func TestAPairIsSharedUnlessItsAddressIsInUse(t *testing.T) {
	r := newRig(t)
	kindOf := func(n byte) loader.AddressKind {
		return managertest.Rows(r, tables.Addresses)[loader.NewAddressKey(tenantVNI, tenantIP(n))].Kind
	}
	putPort(r, "a", 5, "h2", withPair(9))
	putPort(r, "holder", 9, "")
	if kind := kindOf(9); kind != loader.AddressShared {
		t.Errorf("an unbound port's address is of kind %d", kind)
	}
	putPort(r, "holder", 9, "h3")
	if kind := kindOf(9); kind != loader.AddressPort {
		t.Errorf("a bound port's address is of kind %d", kind)
	}
	r.Routers.Set("router", &model.Router{Interfaces: []model.RouterInterface{{NetworkID: "tenant", FixedIPs: []model.FixedIP{{Address: tenantIP(1)}}}}})
	putPort(r, "a", 5, "h2", withPair(1))
	if kind := kindOf(1); kind != 0 {
		t.Errorf("a pair made the router's address of kind %d", kind)
	}
}

func TestAPairsMACHasAnEndpointOnlyWhileOnePortHasIt(t *testing.T) {
	r := newRig(t)
	putPort(r, "a", 5, "h2", withPair(9))
	for _, step := range []struct {
		rivalsHost string
		want       uint32
	}{{"", 2}, {"h3", 0}, {"", 2}} {
		putPort(r, "rival", 6, step.rivalsHost, withPair(9))
		if got := managertest.Rows(r, tables.Endpoints)[loader.NewEndpointKey(tenantVNI, virtualMAC)]; got.Host != step.want {
			t.Errorf("with a rival on %q the endpoint is %+v", step.rivalsHost, got)
		}
	}
}

func TestALocalPort(t *testing.T) {
	r := newRig(t)
	r.Groups.Set("g", &model.SecurityGroup{ID: "g", Number: 30})
	port := putPort(r, "a", 5, "h1", withPair(9), inGroup("g"))
	r.Devices.Set("a", &state.Device{Ifindex: 7, LegIfindex: 8, HasPeer: true})
	want := loader.Port{
		Number: 5, Vni: tenantVNI, LegIfindex: 8, Mac: loader.MACOf(port.MAC), Mtu: 1450, Filtered: true, HasPeer: true, AnswerDhcpv4: true, GroupCount: 1,
	}
	if want.Groups[0] = 30; managertest.Rows(r, tables.Ports)[7] != want {
		t.Errorf("the ports are %+v", managertest.Rows(r, tables.Ports))
	}
	sources := map[loader.SourceKey]bool{
		loader.NewSourceKey(5, port.MAC, alone(tenantIP(5))):                     true,
		loader.NewSourceKey(5, port.MAC, alone(hostnet.LinkLocal(port.MAC))):     true,
		loader.NewSourceKey(5, virtualMAC, alone(tenantIP(9))):                   true,
		loader.NewSourceKey(5, virtualMAC, alone(hostnet.LinkLocal(virtualMAC))): true,
	}
	if got := managertest.Rows(r, tables.Sources); !maps.Equal(got, sources) {
		t.Errorf("the sources are %+v", got)
	}
}

func TestMembersAreListedOnlyForALocalRule(t *testing.T) {
	r := newRig(t)
	r.Groups.Set("clients", &model.SecurityGroup{ID: "clients", Number: 30})
	r.Groups.Set("servers", &model.SecurityGroup{ID: "servers", Number: 31, Rules: []model.SecurityGroupRule{
		{Direction: model.Ingress, IPVersion: 4, RemoteGroupID: "clients"},
	}})
	putPort(r, "client", 5, "", inGroup("clients"), withPair(9))
	for _, step := range []struct {
		serversHost           string
		members, pairs, rules int
	}{{"h2", 0, 0, 0}, {"h1", 1, 4, 1}, {"h2", 0, 0, 0}} {
		putPort(r, "server", 6, step.serversHost, inGroup("servers"))
		members, rules := managertest.Rows(r, tables.PrefixSets), managertest.Rows(r, tables.Rules)
		if pairs := managertest.Rows(r, tables.GroupPairs); len(members) != step.members || len(pairs) != step.pairs || len(rules) != step.rules {
			t.Errorf("with the server on %s there are members %v, pairs %v and rules %v", step.serversHost, members, pairs, rules)
		}
	}
}

func TestAPortIsUpOnlyOnceAdmitted(t *testing.T) {
	r := newRig(t)
	expect := func(when string, binds, ups int, downs ...rpc.DevicesDown) {
		t.Helper()
		r.Settle()
		gotBinds, gotUps := managertest.TakeCalls(r, rpc.BindDevices), managertest.TakeCalls(r, rpc.UpdateDeviceUp)
		gotDowns := managertest.TakeCalls(r, rpc.UpdateDeviceDown)
		same := func(a, b rpc.DevicesDown) bool { return a.Failed == b.Failed && a.Unplugged == b.Unplugged }
		if len(gotBinds) != binds || len(gotUps) != ups || !slices.EqualFunc(gotDowns, downs, same) {
			t.Errorf("%s: bound %v, up %v, down %+v", when, gotBinds, gotUps, gotDowns)
		}
	}
	putPort(r, "a", 5, "")
	expect("unbound", 0, 0)
	r.Plugs.Set("a", &state.Plug{})
	r.Devices.Set("a", &state.Device{Ifindex: 7})
	expect("plugged", 1, 0)
	putPort(r, "a", 5, "h1")
	expect("bound", 0, 0)
	r.Plugs.Set("a", &state.Plug{Admitted: true})
	expect("admitted", 0, 1)
	r.Manager.Synced()
	expect("still DOWN at a full sync", 0, 1)
	putPort(r, "a", 5, "h1", func(port *model.Port) { port.Status = model.StatusActive })
	r.Manager.Synced()
	expect("ACTIVE", 0, 0)
	r.Plugs.Set("a", &state.Plug{Problem: "no leg"})
	expect("broken", 0, 0, rpc.DevicesDown{Failed: true})
	r.Plugs.Set("a", nil)
	r.Devices.Set("a", nil)
	expect("unplugged", 0, 0, rpc.DevicesDown{Unplugged: true})
}
