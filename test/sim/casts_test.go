package sim

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"

	"neutrino/agent/tables"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func TestANotificationOutranksAFullSync(t *testing.T) {
	s := newScene(t)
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
	s := newScene(t)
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
