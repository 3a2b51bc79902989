package snat_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"neutrino/agent/l3"
	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

const routerNumber = 30

// host is h1, with a share of a router that is the gateway of a shared network.
type host struct {
	*managertest.Rig
	t *testing.T
}

func firstSlices(count int) model.SliceSet { return model.BlockSlices(16, 1008).Lowest(count) }

func newHost(t *testing.T, share int) host {
	h := host{managertest.New(t, "h1"), t}
	h.Manager = l3.New(h.Env())
	inside, outside := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("203.0.113.5")
	h.Hosts.Set("h1", &model.Host{Name: "h1", Number: 1})
	h.Networks.Set("inside", &model.Network{
		ID: "inside", VNI: 100, Type: "vxlan", AdminStateUp: true, Shared: true, RouterIDs: []string{"router"},
		Subnets: []model.Subnet{{ID: "a", CIDR: netip.PrefixFrom(inside, 24).Masked(), GatewayIP: inside}},
	})
	h.Networks.Set("outside", &model.Network{ID: "outside", VNI: 200, Type: "vxlan", AdminStateUp: true, External: true})
	h.Routers.Set("router", &model.Router{
		ID: "router", Number: routerNumber, AdminStateUp: true, EnableSNAT: true,
		Interfaces: []model.RouterInterface{{NetworkID: "inside", AdminStateUp: true, FixedIPs: []model.FixedIP{{SubnetID: "a", Address: inside}}}},
		Gateway:    &model.RouterInterface{NetworkID: "outside", AdminStateUp: true, FixedIPs: []model.FixedIP{{Address: outside}}},
		SNAT:       &model.SNATShares{Lendable: firstSlices(model.Slices), Ahead: 8, Shares: []model.SNATShare{{Host: "h1", Slices: firstSlices(share)}}},
	})
	return h
}

func (h host) plug(number model.Number, project string) {
	id := fmt.Sprint("port", number)
	h.Ports.Set(id, &model.Port{
		ID: id, Number: number, ProjectID: project, NetworkID: "inside", Host: "h1", AdminStateUp: true,
		FixedIPs: []model.FixedIP{{SubnetID: "a", Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(number)})}},
	})
	h.Devices.Set(id, &state.Device{PortID: id, Ifindex: number})
}

// hold does what the programs do when a port takes slices.
func (h host) hold(port model.Number, set model.SliceSet) {
	for owner, owned := range map[model.Number]model.SliceSet{port: set, 0: set.Union(h.Tables.HeldSlices(routerNumber).Words)} {
		if err := h.Tables.Holdings().Put(loader.SNATLeaseKey{Port: owner, Router: routerNumber}, loader.SNATHolding{Slices: loader.SliceSet{Words: owned}}); err != nil {
			h.t.Fatal(err)
		}
	}
}

func TestASurplusLeavesTheMapBeforeItIsGivenBack(t *testing.T) {
	h := newHost(t, 100)
	h.plug(7, "alpha")
	h.hold(7, firstSlices(1))
	for range 100 {
		h.Advance(100 * time.Millisecond)
		usable := model.SliceSet(managertest.Rows(h.Rig, tables.SNATShares)[routerNumber].Slices.Words)
		for _, statement := range managertest.TakeCalls(h.Rig, rpc.UpdateSNATShare) {
			if statement.Keep != firstSlices(1+8) || usable != statement.Keep {
				t.Errorf("it keeps %v, while the programs may use %v", statement.Keep, usable)
			}
			return
		}
	}
	t.Error("it gave nothing back")
}

func TestTheLastSpareSliceGoesToAHostThatIsShort(t *testing.T) {
	h := newHost(t, 2)
	router := h.Routers.Get(nil, "router")
	router.SNAT.Ahead, router.SNAT.Shares = 1, append(router.SNAT.Shares, model.SNATShare{Host: "h2", Short: true})
	h.plug(7, "alpha")
	h.hold(7, firstSlices(1))
	h.Advance(5 * time.Second)
	if stated := managertest.TakeCalls(h.Rig, rpc.UpdateSNATShare); len(stated) == 0 || stated[0].Keep != firstSlices(1) || stated[0].Wants != 1 {
		t.Errorf("it stated %+v", stated)
	}
}

func TestAShareOutlastsAShortPauseOfItsRouter(t *testing.T) {
	h := newHost(t, 9)
	h.plug(7, "alpha")
	h.Advance(time.Second)
	paused := *h.Routers.Get(nil, "router")
	paused.AdminStateUp = false
	h.Routers.Set("router", &paused)
	for _, step := range []struct {
		after time.Duration
		gives bool
	}{{10 * time.Second, false}, {time.Minute, true}} {
		h.Advance(step.after)
		if stated := managertest.TakeCalls(h.Rig, rpc.UpdateSNATShare); len(stated) > 0 != step.gives {
			t.Errorf("after a further %v it has stated %+v", step.after, stated)
		}
	}
}

func TestAProjectsPortsTogetherLeaveSlicesForOtherProjects(t *testing.T) {
	h := newHost(t, 200)
	for number := range model.Number(4) {
		h.plug(2+number, "greedy")
		h.hold(2+number, firstSlices(41*int(number+1)).Minus(firstSlices(41*int(number))))
	}
	h.plug(9, "modest")
	h.Advance(time.Second)
	for port, want := range map[model.Number]uint32{0: 1, 2: 20, 5: 20, 9: 0} {
		var floor uint32
		if i := slices.IndexFunc(h.SliceOrders, func(o loader.SliceOrder) bool { return o.Lease.Port == port }); i >= 0 {
			floor = h.SliceOrders[i].Floor
		}
		if floor != want {
			t.Errorf("port %d must leave %d slices, want %d", port, floor, want)
		}
	}
}
