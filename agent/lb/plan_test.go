package lb

import (
	"slices"
	"testing"

	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestServiceAndMembers(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	second := newMember(3, "10.0.0.11")
	second.Port, second.Weight = 9090, 0
	setBalancer(rig, withMembers(second), func(b *model.LoadBalancer) {
		b.Listeners[0].ConnectionLimit, b.Listeners[0].AllowedCIDRs = 5, append(b.Listeners[0].AllowedCIDRs, cidr("192.0.2.0/24"))
		b.Pools[0].Persistence = &model.Persistence{TimeoutSeconds: 60, PrefixBits: 24}
	})
	equal(t, "VIP", managertest.Rows(rig, tables.Addresses)[vipKey],
		loader.Address{Kind: loader.AddressVIP, Mac: loader.MACOf(mac(100)), Number: 40, Router: routerNumber, Inside: vipKey})
	equal(t, "endpoint", managertest.Rows(rig, tables.Endpoints)[loader.NewEndpointKey(frontVNI, mac(100))].Kind, loader.EndpointFrontend)
	service := managertest.Rows(rig, tables.Services)[serviceKey]
	equal(t, "service", service, loader.Service{
		Listener: listenerNumber, Pool: poolNumber, ScheduleVersion: service.ScheduleVersion, Slots: 2, ConnectionLimit: 5, Restricted: true,
		PersistenceSeconds: 60, PersistenceMask: loader.IPOf(ip("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00")), Algorithm: loader.AlgorithmRoundRobin,
	})
	equal(t, "schedule", scheduled(rig), []model.Number{1, 2})
	equal(t, "clients", managertest.Rows(rig, tables.PrefixSets), map[loader.PrefixKey]bool{loader.NewPrefixKey(listenerNumber, cidr("192.0.2.0/24")): true})
	remote := loader.Place{Vni: frontVNI, Host: 2, Mtu: 1450, Mac: loader.MACOf(mac(12))}
	equal(t, "remote member", managertest.Rows(rig, tables.Members)[2], loader.Member{
		Pool: poolNumber, Address: loader.IPOf(ip("10.0.0.12")), Port: 8080, Weight: 1,
		Place: remote, PortNumber: 12, Vip: vipKey.VIPNumber(),
	})
	equal(t, "its port", managertest.Rows(rig, tables.Places)[12], remote)
	equal(t, "local members", managertest.Rows(rig, tables.PortMembers), map[loader.PortMembersKey]loader.PortMembers{
		{Pool: poolNumber, Port: 11}: {Count: 2, Members: [16]uint32{1, 3}, Weights: [16]uint16{1, 0}},
	})
	equal(t, "counters", managertest.Rows(rig, tables.Counters), map[loader.CounterKey]loader.Present{
		{Object: listenerNumber}: {}, {Object: listenerNumber, Member: loader.FormerMembers}: {},
		{Object: listenerNumber, Member: 1}: {}, {Object: listenerNumber, Member: 3}: {},
	})
	equal(t, "tallies", len(managertest.Rows(rig, tables.Tallies)), 6)
}

func TestWhichMembersAccept(t *testing.T) {
	const accepting, draining, down = loader.MemberAccepting, loader.MemberDraining, loader.MemberDown
	rig := newCloud(t, "h2", nil)
	expect := func(when string, first, backup loader.MemberState, changes ...change) {
		t.Helper()
		setBalancer(rig, append(changes, func(b *model.LoadBalancer) { b.Pools[0].Members[1].Backup = true })...)
		members := managertest.Rows(rig, tables.Members)
		equal(t, "states "+when, [2]loader.MemberState{members[1].State, members[2].State}, [2]loader.MemberState{first, backup})
		equal(t, "schedule "+when, scheduled(rig), map[loader.MemberState][]model.Number{draining: {1}, accepting: {2}}[backup])
	}
	monitored := func(b *model.LoadBalancer) { b.Pools[0].Monitor = &model.HealthMonitor{} }
	failing := func(b *model.LoadBalancer) { b.Pools[0].Members[0].Health = model.StatusError }
	expect("with unknown health", accepting, draining, monitored)
	expect("with a failing member", down, accepting, monitored, failing)
	expect("once the monitor is gone", accepting, draining, failing)
	expect("with weight 0", draining, accepting, func(b *model.LoadBalancer) { b.Pools[0].Members[0].Weight = 0 })
	rig.Health.Set("member1", new(model.StatusOnline))
	expect("when this host knows better", accepting, draining, monitored, failing)
	addPort(rig, 11, "front", "10.0.0.11", "h1", func(p *model.Port) { p.Status = model.StatusDown })
	expect("with a port that is down", down, accepting)
	addPort(rig, 11, "front", "10.0.0.11", "")
	expect("with an unbound port", down, accepting)
}

func TestAVIPOnADisabledNetworkHasNoListeners(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	front := *rig.Networks.Get(nil, "front")
	front.AdminStateUp = false
	rig.Networks.Set("front", &front)
	equal(t, "services", len(managertest.Rows(rig, tables.Services)), 0)
}

func TestAdminStates(t *testing.T) {
	for name, c := range map[string]struct {
		disable                  change
		services, slots, members int
	}{
		"load balancer": {func(b *model.LoadBalancer) { b.AdminStateUp = false }, 0, 0, 0},
		"listener":      {func(b *model.LoadBalancer) { b.Listeners[0].AdminStateUp = false }, 0, 0, 2},
		"pool":          {func(b *model.LoadBalancer) { b.Pools[0].AdminStateUp = false }, 1, 0, 0},
		"no pool":       {func(b *model.LoadBalancer) { b.Listeners[0].PoolID = "" }, 1, 0, 2},
		"member":        {func(b *model.LoadBalancer) { b.Pools[0].Members[0].AdminStateUp = false }, 1, 1, 1},
	} {
		rig := newCloud(t, "h1", nil)
		setBalancer(rig, c.disable)
		got := [3]int{len(managertest.Rows(rig, tables.Services)), len(scheduled(rig)), len(managertest.Rows(rig, tables.Members))}
		equal(t, name+": services, slots and members", got, [3]int{c.services, c.slots, c.members})
	}
}

func TestMembersBeyondTheSubnet(t *testing.T) {
	rig := newCloud(t, "h2", nil)
	addPort(rig, 13, "back", "10.1.0.13", "h1")
	setBalancer(rig, withMembers(newMember(3, "10.1.0.13"), newMember(4, "198.51.100.7")))
	equal(t, "place behind the router", managertest.Rows(rig, tables.Members)[3].Place.Vni, backVNI)
	equal(t, "schedule with no probe port", scheduled(rig), []model.Number{1, 2, 3})

	addPort(rig, 14, "front", "10.0.0.14", "h2", asProbe)
	addPort(rig, 15, "front", "10.0.0.15", "h1", asProbe)
	equal(t, "relayed member", managertest.Rows(rig, tables.Members)[4], loader.Member{
		Pool: poolNumber, Address: loader.IPOf(ip("198.51.100.7")), Port: 8080, Weight: 1,
		Place:   loader.Place{Vni: frontVNI, Host: 1, Mtu: 1450, Mac: loader.MACOf(mac(15))},
		Relayed: true, RelayIfindex: 14, RelaySource: loader.IPOf(ip("10.0.0.14")), RelayRouter: routerNumber,
		Vip: vipKey.VIPNumber(),
	})
}

func TestVIPsRoutingTable(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	network := *rig.Networks.Get(nil, "front")
	network.RouterIDs = []string{"another", "router"}
	rig.Networks.Set("front", &network)
	rig.Routers.Set("another", &model.Router{Number: 31, AdminStateUp: true, Interfaces: []model.RouterInterface{
		{NetworkID: "front", AdminStateUp: true, FixedIPs: fixed("front", "10.0.0.2")},
	}})
	for _, step := range []struct {
		remove string
		table  model.Number
	}{{"", routerNumber}, {"router", 31}, {"another", network.Number}} {
		rig.Routers.Set(step.remove, nil)
		equal(t, "table after removing "+step.remove, managertest.Rows(rig, tables.Addresses)[vipKey].Router, step.table)
	}
}

func TestPhysicalVIPIsAnnouncedByTheFirstLinkedHost(t *testing.T) {
	for self, hostMAC := range map[string]model.MAC{"h1": mac(0xa1), "h2": mac(0xa2)} {
		rig := newCloud(t, self, nil)
		network := *rig.Networks.Get(nil, "front")
		network.Type, network.PhysicalNetwork = model.NetworkFlat, "physnet"
		rig.Networks.Set("front", &network)
		rig.Advance(1)
		address := managertest.Rows(rig, tables.Addresses)[vipKey]
		equal(t, self+"'s MAC", address.Mac, loader.MACOf(hostMAC))
		equal(t, self+" announces", [2]bool{address.Announce, len(rig.TakeFrames()) == 1}, [2]bool{self == "h2", self == "h2"})
		rig.Disabled.Set(string(model.AgentLB), new(true))
		equal(t, self+" announces when disabled", managertest.Rows(rig, tables.Addresses)[vipKey].Announce, false)
	}
}

func TestSchedulesAreKeptUntilTheirMembersChange(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	hashed := func(b *model.LoadBalancer) { b.Pools[0].Algorithm = model.SourceIPPort }
	current := func() *schedule { return rig.Manager.(*lbAgent).memo["lb"][poolNumber] }
	setBalancer(rig, hashed)
	first := current()
	equal(t, "pages", scheduled(rig), first.slots)
	setBalancer(rig, hashed, func(b *model.LoadBalancer) { b.Listeners[0].ConnectionLimit = 9 })
	equal(t, "reused", current() == first, true)
	setBalancer(rig, hashed, func(b *model.LoadBalancer) { b.Pools[0].Members[0].Weight = 0 })
	equal(t, "after draining", slices.Compact(scheduled(rig)), []model.Number{2})
	equal(t, "pages left", len(managertest.Rows(rig, tables.Schedules)), 4)
}
