package lb

import (
	"testing"
	"time"

	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func inStatus(status model.Status) change {
	return func(b *model.LoadBalancer) { b.ProvisioningStatus = status }
}

var (
	deployed = []rpc.Deployed{{LoadBalancerID: "lb", Revision: 7}}
	vipError = [][]rpc.StatusUpdate{{{ObjectType: rpc.ObjectVIP, ObjectID: "lb", Status: model.StatusError}}}
)

func TestOnlyTheLeaderReportsAndOnlyWhatIsNews(t *testing.T) {
	standby := newCloud(t, "h2", nil)
	setBalancer(standby, inStatus(model.StatusPendingUpdate))
	equal(t, "a standby's reports", len(managertest.TakeCalls(standby, rpc.PoolDeployed)), 0)

	rig := newCloud(t, "h1", nil)
	equal(t, "reports while active", len(managertest.TakeCalls(rig, rpc.PoolDeployed)), 0)
	equal(t, "instances", rig.Manager.State().Configurations["instances"], any(1))
	setBalancer(rig, inStatus(model.StatusPendingUpdate))
	equal(t, "report while pending", managertest.TakeCalls(rig, rpc.PoolDeployed), deployed)

	setBalancer(rig, func(b *model.LoadBalancer) { b.Provider = "of a later release" })
	equal(t, "report of an unknown provider", managertest.TakeCalls(rig, rpc.UpdateStatus), vipError)
	equal(t, "schedule after a failure", scheduled(rig), []model.Number{1, 2})
	setBalancer(rig, inStatus(model.StatusError))
	equal(t, "report on recovery", managertest.TakeCalls(rig, rpc.PoolDeployed), deployed)

	setBalancer(rig, inStatus(model.StatusPendingUpdate), func(b *model.LoadBalancer) { b.VIPPortID = "late" })
	equal(t, "reports while a fetch is under way", len(managertest.TakeCalls(rig, rpc.UpdateStatus))+len(managertest.TakeCalls(rig, rpc.PoolDeployed)), 0)

	rig.Balancers.Set("lb", nil)
	rig.Settle()
	equal(t, "report on deletion", managertest.TakeCalls(rig, rpc.PoolDestroyed), []rpc.ID{{ID: "lb"}})
	equal(t, "entries left", len(managertest.Rows(rig, tables.Addresses))+len(managertest.Rows(rig, tables.Members)), 0)
	equal(t, "instances left", rig.Manager.State().Configurations["instances"], any(0))
}

func TestActiveWaitsForTheRelay(t *testing.T) {
	rig, outside := newCloud(t, "h1", nil), withMembers(newMember(4, "198.51.100.7"))
	setBalancer(rig, outside, inStatus(model.StatusPendingUpdate))
	rig.Advance(time.Second)
	equal(t, "ports asked for", managertest.TakeCalls(rig, rpc.PlugVIPPort), []rpc.ID{{ID: "front"}})
	rig.Advance(relayTimeout + time.Second)
	equal(t, "reports without a port", len(managertest.TakeCalls(rig, rpc.PoolDeployed)), 0)
	equal(t, "report once out of patience", managertest.TakeCalls(rig, rpc.UpdateStatus), vipError)
	addPort(rig, 15, "front", "10.0.0.15", "h1", asProbe)
	rig.Settle()
	equal(t, "report with a port", managertest.TakeCalls(rig, rpc.PoolDeployed), deployed)
}

func TestStatistics(t *testing.T) {
	rig := newCloud(t, "h2", nil)
	counterIDs := map[string]bool{}
	sent := func() (listeners []model.ListenerStats) {
		rig.Advance(time.Minute)
		for _, report := range managertest.TakeCalls(rig, rpc.UpdatePoolStats) {
			listeners, counterIDs[report.CounterID] = append(listeners, report.Listeners...), true
		}
		return listeners
	}
	equal(t, "with no traffic", sent(), nil)
	member := loader.CounterKey{Object: listenerNumber, Member: 2}
	rig.Counters = map[loader.CounterKey]loader.Counter{
		member:                   {BytesIn: 100, BytesOut: 200, Connections: 3, Active: 2},
		{Object: listenerNumber}: {Connections: 5},
		{Object: listenerNumber, Member: loader.FormerMembers}: {BytesIn: 10, BytesOut: 20, Connections: 1},
		{Object: 12}: {BytesIn: 9999},
	}
	want := model.ListenerStats{ListenerID: "listener", BytesIn: 110, BytesOut: 220, TotalConnections: 4, ActiveConnections: 2, RequestErrors: 5}
	equal(t, "once", sent(), []model.ListenerStats{want})
	rig.Manager.Synced()
	equal(t, "after a full sync", sent(), []model.ListenerStats{want})

	rig.Counters[member] = loader.Counter{BytesIn: 150, BytesOut: 200, Connections: 3, Active: 2}
	rig.Balancers.Set("lb", nil)
	rig.Settle()
	rig.Counters = map[loader.CounterKey]loader.Counter{}
	want.BytesIn, want.ActiveConnections = 160, 0
	equal(t, "on leaving this host", sent(), []model.ListenerStats{want})
	setBalancer(rig)
	rig.Counters[member] = loader.Counter{BytesIn: 1, Active: -1}
	want.BytesIn++
	equal(t, "on returning", sent(), []model.ListenerStats{want})
	equal(t, "counter ids", len(counterIDs), 1)
}
