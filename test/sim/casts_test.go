package sim

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
	"neutrino/loader"
)

func TestANotificationOutranksAFullSync(t *testing.T) {
	s := newFixture(t)
	router := s.Create("routers", Fields{})
	_, err := s.Request(http.MethodPut, "routers/"+router+"/add_router_interface", Fields{"subnet_id": s.subnet})
	s.must(err)
	s.awaitFresh()

	// The sync is held just after it has read the router, and then for good at its last fetch.
	passed, changed := make(chan struct{}), make(chan struct{})
	pass := sync.OnceFunc(func() { close(passed) })
	s.h1.Intercept(func(ctx context.Context, exchange *Exchange) {
		var resume <-chan struct{}
		switch exchange.Verb {
		case rpc.SyncRouters.Verb:
			pass()
			resume = changed
		case rpc.GetSecurityGroupMembers.Verb:
		default:
			return
		}
		select {
		case <-resume:
		case <-ctx.Done():
		}
	})
	synced := make(chan error, 1)
	go func() { synced <- s.h1.Agent.Resync(t.Context()) }()
	<-passed
	s.Update("routers", router, Fields{"routes": []Fields{{"destination": "172.16.0.0/12", "nexthop": "10.0.9.9"}}})
	close(changed)

	s.Eventually("the new route", func() error {
		routes, err := tables.Routes.In(s.h1.Tables()).All()
		s.must(err)
		for _, route := range routes {
			if route.NextHop == loader.IPOf(netip.MustParseAddr("10.0.9.9")) {
				return nil
			}
		}
		return fmt.Errorf("it is not among %d routes", len(routes))
	})
	if len(synced) > 0 {
		t.Error("the full sync ended first")
	}
}

func TestANewHostIsAPeerWithoutAFullSync(t *testing.T) {
	s := newFixture(t)
	syncs := s.h1.Calls(rpc.TunnelSync.Verb)
	added := s.AddHost(false).Start()
	s.Eventually("the new peer", func() error {
		peers, err := tables.Peers.In(s.h1.Tables()).All()
		s.must(err)
		if _, known := peers[loader.IPOf(added.Config.LocalIP)]; !known {
			return fmt.Errorf("the peers are %v", peers)
		}
		return nil
	})
	if now := s.h1.Calls(rpc.TunnelSync.Verb); now != syncs {
		t.Errorf("h1 registered %d more times to learn of it", now-syncs)
	}
}

// The hosts have no port, so only the schedule can bring a router to them or take it away.
func TestAGatewayHostFollowsItsRouters(t *testing.T) {
	t.Parallel()
	s := New(t)
	hosts := []*Host{s.AddHost(true).Start(), s.AddHost(true).Start()}
	holds := func(host *Host, want bool) {
		t.Helper()
		s.Eventually(fmt.Sprintf("%s holding routes to be %t", host.Config.Host, want), func() error {
			routes, err := tables.Routes.In(host.Tables()).All()
			s.must(err)
			if len(routes) > 0 != want {
				return fmt.Errorf("it has %d", len(routes))
			}
			return nil
		})
	}
	router := s.Create("routers", Fields{"external_gateway_info": Fields{"network_id": s.publicNetwork()}})
	holds(hosts[0], true)
	holds(hosts[1], true)

	found, err := s.Request(http.MethodGet, "agents?agent_type=L3+agent&host="+hosts[0].Config.Host, nil)
	s.must(err)
	agent := found["agents"].([]any)[0].(Fields)["id"].(string)
	s.Delete("agents/"+agent+"/l3-routers", router)
	holds(hosts[0], false)
	s.Delete("routers", router)
	holds(hosts[1], false)
}

func TestAVerdictReachesEveryHostWithoutAFetch(t *testing.T) {
	s := newFixture(t)
	balancer, pool, member := s.balance()
	s.Create("lbaas/healthmonitors", Fields{"pool_id": pool, "type": "TCP", "delay": 60, "timeout": 1, "max_retries": 1})
	s.Await("lbaas/loadbalancers", balancer, "provisioning_status", "ACTIVE")
	// A read of the log that overtook the cast would fetch, as it does for a lost one.
	for _, host := range s.Hosts {
		host.Stop()
		host.Config.LogInterval = time.Hour
		host.Start()
	}
	for health, want := range map[model.Status]loader.MemberState{model.StatusError: loader.MemberDown, model.StatusOnline: loader.MemberAccepting} {
		fetches := s.h1.Calls(rpc.GetLogicalDevice.Verb) + s.h2.Calls(rpc.GetLogicalDevice.Verb)
		_, err := rpc.UpdateStatus.Do(t.Context(), rpctest.Caller(s.Server.Mux, s.Server.Origin, "h1"), []rpc.StatusUpdate{{ObjectType: rpc.ObjectMember, ObjectID: member, Status: health}})
		s.must(err)
		for _, host := range s.Hosts {
			s.catchUp(host)
			members, err := tables.Members.In(host.Tables()).All()
			s.must(err)
			if got := slices.Collect(maps.Values(members)); len(got) != 1 || got[0].State != want {
				t.Errorf("after the verdict %s, %s has %+v", health, host.Config.Host, got)
			}
		}
		if more := s.h1.Calls(rpc.GetLogicalDevice.Verb) + s.h2.Calls(rpc.GetLogicalDevice.Verb) - fetches; more > 0 {
			t.Errorf("the verdict %s cost %d fetches", health, more)
		}
	}
}

func TestCatchUpWaitsForAChangeWithoutAFullSync(t *testing.T) {
	s := newFixture(t)
	s.h1.Stop()
	s.h1.Config.LogInterval = time.Hour
	s.h1.Start().SetFaults(Faults{LoseCast: 1})
	syncs, before := s.h1.Calls(rpc.TunnelSync.Verb), s.h1.Contents()
	s.Create("security-group-rules", Fields{"security_group_id": s.group, "direction": "ingress", "protocol": "tcp"})
	s.catchUp(s.h1)
	after := s.h1.Contents()
	if after.Diff(before) == nil || s.h1.Calls(rpc.TunnelSync.Verb) != syncs {
		t.Errorf("the maps have not changed, or it took a full sync")
	}
	s.must(after.Diff(s.h1.FreshContents()))
}
