package lb

import (
	"slices"
	"testing"

	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func of(project string) func(*model.Port) { return func(p *model.Port) { p.ProjectID = project } }

func ofOne(b *model.LoadBalancer) { b.ProjectID = "one" }

func editNetwork(rig *managertest.Rig, id string, edit func(*model.Network)) {
	network := *rig.Networks.Get(nil, id)
	edit(&network)
	rig.Networks.Set(id, &network)
}

func editRouter(rig *managertest.Rig, edit func(*model.Router)) {
	router := *rig.Routers.Get(nil, "router")
	edit(&router)
	rig.Routers.Set("router", &router)
}

func TestAVIPNeverUsesANeighboursRouter(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	editNetwork(rig, "front", func(n *model.Network) {
		n.ProjectID, n.Shared, n.RouterIDs = "admin", true, []string{"a neighbour's", "admin's", "own", "router"}
	})
	for i, router := range []struct{ id, project, address string }{
		{"a neighbour's", "two", "10.0.0.2"}, {"admin's", "admin", "10.0.0.3"}, {"own", "one", "10.0.0.4"},
	} {
		rig.Routers.Set(router.id, &model.Router{ProjectID: router.project, Number: model.Number(31 + i), AdminStateUp: true, Interfaces: []model.RouterInterface{
			{NetworkID: "front", AdminStateUp: true, FixedIPs: fixed("front", router.address)},
		}})
	}
	setBalancer(rig, ofOne)
	for _, step := range []struct {
		remove string
		table  model.Number
	}{{"", routerNumber}, {"router", 33}, {"own", 32}, {"admin's", rig.Networks.Get(nil, "front").Number}} {
		rig.Routers.Set(step.remove, nil)
		equal(t, "table after removing "+step.remove, managertest.Rows(rig, tables.Addresses)[vipKey].Router, step.table)
	}
}

func TestAMemberIsInServiceOnlyWhileItLeadsToItsProject(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	editNetwork(rig, "front", func(n *model.Network) { n.ProjectID = "one" })
	editNetwork(rig, "back", func(n *model.Network) { n.ProjectID, n.Shared = "admin", true })
	addPort(rig, 15, "front", "10.0.0.15", "h1", asProbe)
	addPort(rig, 13, "back", "10.1.0.13", "h2", of("one"))
	watched := newMember(5, "10.0.0.12")
	watched.MonitorAddress = ip("10.1.0.13")
	members := []model.Member{newMember(3, "10.1.0.13"), newMember(4, "10.9.0.5"), watched}
	expect := func(when string, want ...model.Number) {
		t.Helper()
		equal(t, "schedule "+when, slices.Sorted(slices.Values(scheduled(rig))), want)
		probed := 0
		for _, host := range []string{"h1", "h2"} {
			rig.Self = host
			probed += len(needsOf(rig.Replica, rig.Balancers.Get(nil, "lb"), nil).probed)
		}
		rig.Self = "h1"
		equal(t, "members that are probed "+when, probed, len(want))
	}
	set := func() {
		setBalancer(rig, ofOne, func(b *model.LoadBalancer) {
			b.Pools[0].Members = append([]model.Member{}, members...)
			b.Pools[0].Monitor = &model.HealthMonitor{Type: "TCP", DelaySeconds: 1, TimeoutSeconds: 1, MaxRetries: 1, MaxRetriesDown: 1}
		})
	}
	set()
	editRouter(rig, func(r *model.Router) {
		r.Routes = []model.Route{{Destination: cidr("10.9.0.0/24"), NextHop: ip("10.1.0.13")}}
	})
	expect("at its own port", 3, 4, 5)
	addPort(rig, 13, "back", "10.1.0.13", "h2", of("two"))
	expect("at a neighbour's port")
	equal(t, "probes that pass groups", len(managertest.Rows(rig, tables.ProbeTargets)), 0)
	editRouter(rig, func(r *model.Router) { r.Routes = nil })
	expect("without the route", 4)

	members[2].Owners = []string{"two"}
	set()
	expect("once that project is chosen", 4, 5)
	target := loader.ProbeTarget{Vni: frontVNI, Project: loader.ProjectDigest("two"), Address: loader.IPOf(ip("10.1.0.13")), Protocol: 6, Port: 8080}
	equal(t, "its probe passes", managertest.Rows(rig, tables.ProbeTargets)[target], true)
}

func TestAReservedAddressThatPortsShareIsRelayedTo(t *testing.T) {
	rig := newCloud(t, "h1", nil)
	addPort(rig, 15, "front", "10.0.0.15", "h1", asProbe)
	addPort(rig, 16, "front", "10.0.0.100", "")
	setBalancer(rig, func(b *model.LoadBalancer) { b.Pools[0].Members = []model.Member{newMember(3, "10.0.0.100")} })
	equal(t, "members in service", len(scheduled(rig)), 0)
	addPort(rig, 17, "front", "10.0.0.17", "h2", func(p *model.Port) {
		p.AddressPairs = []model.AddressPair{{Prefix: cidr("10.0.0.100/32"), MAC: p.MAC}}
	})
	equal(t, "members in service", scheduled(rig), []model.Number{3})
	equal(t, "it is relayed", managertest.Rows(rig, tables.Members)[3].Relayed, true)
}
