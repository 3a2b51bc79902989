package plan_test

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"neutrino/agent/gateway/election"
	"neutrino/agent/l2"
	"neutrino/agent/l3"
	"neutrino/agent/lb"
	"neutrino/agent/manager"
	"neutrino/agent/managertest"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

var gatewayIP, vip = netip.MustParseAddr("203.0.113.5"), netip.MustParseAddr("203.0.113.9")

// newRig is the gateway host of a router and of a load balancer, both on a physical network.
func newRig(t *testing.T) *managertest.Rig {
	rig := managertest.New(t, "h1")
	rig.Wiring.Set("h1", &state.Wiring{TunnelType: model.TunnelVXLAN})
	rig.Hosts.Set("h1", &model.Host{Name: "h1", Number: 1, MAC: model.MAC{2}, PhysicalNetworks: []string{"physnet"}})
	rig.Networks.Set("public", &model.Network{
		ID: "public", Number: 10, VNI: 100, Type: model.NetworkFlat, PhysicalNetwork: "physnet", AdminStateUp: true,
		Subnets: []model.Subnet{{ID: "v4", CIDR: netip.MustParsePrefix("203.0.113.0/24"), GatewayIP: netip.MustParseAddr("203.0.113.1")}},
	})
	rig.Routers.Set("router", &model.Router{ID: "router", Number: 20, AdminStateUp: true, GatewayHosts: []string{"h1"}, Gateway: &model.RouterInterface{
		NetworkID: "public", MAC: model.MAC{6}, AdminStateUp: true, FixedIPs: []model.FixedIP{{SubnetID: "v4", Address: gatewayIP}},
	}})
	rig.Balancers.Set("lb", &model.LoadBalancer{
		ID: "lb", Number: 30, Provider: model.ProviderEBPF, AdminStateUp: true, VIP: vip, VIPNetworkID: "public", Hosts: []string{"h1"},
	})
	return rig
}

func TestPlanningChangesNothing(t *testing.T) {
	for name, build := range map[string]func(manager.Env) manager.Manager{
		"l2": func(env manager.Env) manager.Manager { return l2.New(env, nil, nil) },
		"l3": l3.New,
		"lb": lb.New,
	} {
		rig := newRig(t)
		rig.Manager = build(rig.Env())
		defer rig.Manager.Close()
		rig.TakeChanges()
		before, plans := rig.Manager.State(), 0
		for _, object := range rig.Objects() {
			first, second := rig.Manager.Plan(rig.Replica, nil, object), rig.Manager.Plan(rig.Replica, nil, object)
			if !reflect.DeepEqual(first, second) {
				t.Errorf("%s plans %v as %+v, and then as %+v", name, object, first, second)
			} else if first != nil {
				plans++
			}
		}
		if changes := rig.TakeChanges(); plans == 0 || len(changes) > 0 {
			t.Errorf("%s made %d plans, which changed %v", name, plans, changes)
		}
		// Time would show an announcement, or a search for the next hop.
		rig.Advance(10 * manager.TickInterval)
		if frames, after := rig.TakeFrames(), rig.Manager.State(); len(frames) > 0 || !reflect.DeepEqual(before, after) {
			t.Errorf("%s sent %d frames, and its state went from %v to %v", name, len(frames), before, after)
		}
	}
}

func TestMakeEntersAndForgetsAPlansGatewayGroups(t *testing.T) {
	rig, elections := newRig(t), election.New()
	planner, router := l3.New(rig.Env()), state.Ref{Kind: rpc.KindRouter, ID: "router"}
	made, _ := plan.Make(planner, rig.Replica, elections, "router", router)
	if !tables.Addresses.Rows(made.Entries)[loader.NewAddressKey(100, gatewayIP)].Announce || len(elections.Results()) != 1 {
		t.Fatalf("the first plan is %+v, and the election has %+v", made, elections.Results())
	}
	rig.Routers.Set("router", nil)
	_, reads := rig.TakeChanges(), new(state.View)
	rig.GatewayRole(reads, made.Gateways[0].Key)
	plan.Make(planner, rig.Replica, elections, "router", router)
	if !slices.Contains(rig.TakeChanges(), reads.Reads()[0]) {
		t.Error("another plan that wants the group would not ask for it again")
	}
	if role := rig.GatewayRole(nil, made.Gateways[0].Key); role != (state.GatewayRole{}) || len(elections.Results()) > 0 {
		t.Errorf("a deleted router leaves the role %+v, and %+v", role, elections.Results())
	}
}
