package sim

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
	"neutrino/control/server"
)

// The benchmark fleet-resync does the same with 500 hosts and a server process.
func TestABigSyncResumesAfterNATSAndTheServerRestart(t *testing.T) {
	t.Parallel()
	const hosts, ports = 5, 2*rpc.MaxBatch + 1
	s := New(t)
	network := s.Create("networks", Fields{})
	s.Create("subnets", Fields{"network_id": network, "ip_version": 4, "cidr": "10.0.0.0/16"})
	fleet := NewFleet(slog.New(slog.DiscardHandler))
	t.Cleanup(func() { s.must(fleet.Close()) })
	var syncing atomic.Bool
	var firstPages, laterPages atomic.Int32
	restarted := make(chan struct{})
	resume := sync.OnceFunc(func() { close(restarted) })
	defer resume()
	fields := Fields{"network_id": network, "security_groups": []string{}}
	for i := range hosts {
		token, err := s.Server.Identity.JoinToken(t.Context(), time.Minute)
		s.must(err)
		credential, err := rpc.Join(t.Context(), s.Server.URL(), token, fmt.Sprint("h", i+1))
		s.must(err)
		member, err := fleet.Add(credential)
		s.must(err)
		member.Plug(s.Create("ports", fields))
		member.Answered = func(verb string, request []byte) {
			if verb != rpc.GetPortsBySubnet.Verb || !syncing.Load() {
				return
			} else if bytes.Contains(request, []byte(`"marker"`)) {
				laterPages.Add(1)
				return
			}
			firstPages.Add(1)
			<-restarted
		}
	}
	fields["binding:host_id"] = "h1"
	s.CreateMany("ports", ports-hosts, fields)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	s.must(fleet.Start())
	s.must(fleet.Resync(ctx))
	s.Eventually("every plugged port to be ACTIVE", func() error {
		answer, err := s.Request("GET", "ports?status=ACTIVE", nil)
		if err == nil && len(answer["ports"].([]any)) != hosts {
			err = fmt.Errorf("%d are", len(answer["ports"].([]any)))
		}
		return err
	})
	s.must(fleet.Resync(ctx))

	writes, synced := fleet.Writes(), make(chan error, 1)
	syncing.Store(true)
	go func() { synced <- fleet.Resync(ctx) }()
	s.Eventually("each host to have one page", func() error { return wantCount(int(firstPages.Load()), hosts) })
	s.must(s.Server.Close())
	resume()
	s.Eventually("each host to miss the server", func() error {
		for _, member := range fleet.Members {
			if status, err := member.Agent.Status(ctx); err != nil || status.Server.Problem == "" {
				return fmt.Errorf("%s says %+v, %w", member.Config.Host, status.Server, err)
			}
		}
		return nil
	})
	s.StartServer()
	s.must(<-synced)
	if first, later := firstPages.Load(), laterPages.Load(); first != hosts || later != 2*hosts {
		t.Errorf("%d hosts fetched the first of three pages %d times, and the others %d times", hosts, first, later)
	}
	if more := fleet.Writes() - writes; more != 0 {
		t.Errorf("the restart made the hosts write %d entries", more)
	}
	s.checkNoAgentIsDead()
}

func (s *Sim) checkNoAgentIsDead() {
	s.t.Helper()
	for _, agent := range s.List("agents") {
		if agent["alive"] != true {
			s.t.Errorf("the %s of %s is dead", agent["agent_type"], agent["host"])
		}
	}
}

// The server's clock moves only once every agent has been heard since its last move, so a
// loaded machine cannot make one look dead, and a heartbeat that is held up stops the test.
func TestAStalledHostKeepsItsHeartbeatAndItsWork(t *testing.T) {
	t.Parallel()
	began := time.Now()
	var elapsed atomic.Int64
	s := &fixture{Sim: NewWith(t, server.Config{Now: func() time.Time { return began.Add(time.Duration(elapsed.Load())) }})}
	for range 2 {
		host := s.AddHost(true)
		host.Config.ReportInterval = 100 * time.Millisecond
		host.Start()
	}
	router := s.Create("routers", Fields{"external_gateway_info": Fields{"network_id": s.publicNetwork()}})
	gateways := func() string {
		routers, err := rpc.SyncRouters.Do(t.Context(), rpctest.Caller(s.Server.Mux, s.Server.Origin, "any"), rpc.IDs{IDs: []string{router}})
		s.must(err)
		return fmt.Sprint(routers[0].GatewayHosts)
	}
	before, h1 := gateways(), s.Hosts[0]

	// The fetcher hangs in a call, and the loop in a write to the maps.
	s.network = s.Create("networks", Fields{})
	port := s.Create("ports", Fields{"network_id": s.network})
	stalledWrite, releaseWrite := h1.tables.stall()
	defer releaseWrite()
	h1.Plug(port)
	<-stalledWrite
	releaseCall := sync.OnceFunc(s.stall(h1, rpc.GetChanges.Verb, func() {}))
	defer releaseCall()

	config := s.Server.Core.Config
	for step := 2 * s.Server.Core.Config.WatchInterval(); time.Duration(elapsed.Load()) < 3*config.AgentDownTime; {
		now := began.Add(time.Duration(elapsed.Add(int64(step)))).UTC().Format(time.DateTime)
		s.must(s.Server.Schedule(t.Context()))
		s.checkNoAgentIsDead()
		s.Eventually("a heartbeat of each agent", func() error {
			for _, agent := range s.List("agents") {
				if agent["heartbeat_timestamp"] != now {
					return fmt.Errorf("the %s of %s was last heard at %s", agent["agent_type"], agent["host"], agent["heartbeat_timestamp"])
				}
			}
			return nil
		})
	}
	if after := gateways(); after != before || s.Get("ports", port)["status"] == "ACTIVE" {
		t.Errorf("the gateways went from %s to %s, and the stalled port is %s", before, after, s.Get("ports", port)["status"])
	}
	releaseWrite()
	releaseCall()
	s.Await("ports", port, "status", "ACTIVE")
}
