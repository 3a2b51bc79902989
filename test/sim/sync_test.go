package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
	"neutrino/loader"
)

func TestAnIdleResyncAndARestartWriteNothing(t *testing.T) {
	s := newFixture(t)
	s.route()
	for _, host := range s.Hosts {
		s.catchUp(host)
		s.awaitRipeSlices(host)
		before := host.Writes()
		host.Resync()
		host.Crash()
		// The host has forgotten its peers' MACs, which only the programs were using.
		host.Unresolved = true
		host.Start()
		if writes := host.Writes() - before; writes != 0 {
			t.Errorf("%s made %d writes", host.Config.Host, writes)
		}
	}
}

func TestAFullSyncRepairsDrift(t *testing.T) {
	s := newFixture(t)
	want, held := s.h1.Contents(), s.h1.Tables()
	s.must(errors.Join(tables.Settings.In(held).Delete(0), tables.Legs.In(held).Put(999, 998), tables.Ports.In(held).Put(uint32(s.h1.Plug(s.port1)), loader.Port{})))
	s.h1.Resync()
	s.must(s.h1.Contents().Diff(want))
}

func TestNothingIsTouchedBeforeACompleteSnapshot(t *testing.T) {
	s := newFixture(t)
	s.h1.Config.ReportInterval = 100 * time.Millisecond
	s.h1.Crash()
	gone := s.address(s.port2)
	s.Delete("ports", s.port2)
	before := s.h1.Writes()
	release := s.stall(s.h1, rpc.GetSecurityGroupMembers.Verb, func() { s.h1.Launch() })
	// Heartbeats go on behind the stalled fetch.
	s.awaitCalls(s.h1, rpc.ReportState.Verb, 9)
	if status := s.h1.Status(); status.Ready || s.h1.Writes() != before || !s.h1.Admitted(s.port1) {
		t.Errorf("with half a snapshot there were %d writes, and the status is %+v", s.h1.Writes()-before, status)
	}
	release()
	s.awaitMember(s.h1, gone, false)
	s.awaitFresh()
}

func TestNothingIsTouchedBeforeTheSwitchAnswers(t *testing.T) {
	s := newFixture(t)
	s.h1.Crash()
	before := s.h1.Writes()
	s.h1.BreakSwitch(errors.New("ovsdb-server is away"))
	s.h1.Launch()
	s.awaitCalls(s.h1, rpc.GetChanges.Verb, 3)
	if status := s.h1.Status(); status.Ready || status.Switch.Problem != "ovsdb-server is away" {
		t.Errorf("the status is %+v", status)
	}
	s.h1.BreakSwitch(nil)
	s.h1.AwaitReady()
	if writes := s.h1.Writes() - before; writes != 0 || s.Get("ports", s.port1)["status"] != "ACTIVE" {
		t.Errorf("there were %d writes, and the port is %v", writes, s.Get("ports", s.port1))
	}
}

func TestASlowReadNeverOverwritesANewerChange(t *testing.T) {
	s := newFixture(t)
	want := s.h1.Contents()
	rule := s.Create("security-group-rules", Fields{"security_group_id": s.group, "direction": "ingress", "protocol": "udp"})
	s.awaitFresh()
	synced := make(chan error)
	release := s.stall(s.h1, rpc.SecurityGroupRulesForDevices.Verb, func() {
		go func() { synced <- s.h1.Agent.Resync(t.Context()) }()
	})
	s.Delete("security-group-rules", rule)
	release()
	s.must(<-synced)
	s.catchUp(s.h1)
	s.must(s.h1.Contents().Diff(want))
}

func TestTheLogMakesUpForLostCasts(t *testing.T) {
	s := newFixture(t)
	s.h1.SetFaults(Faults{LoseCast: 1})
	syncs := s.h1.Calls(rpc.TunnelSync.Verb)
	s.awaitMember(s.h1, s.address(s.workload(s.h2)), true)
	if s.h1.Calls(rpc.TunnelSync.Verb) != syncs {
		t.Error("it took a full sync")
	}
}

func TestALoadBalancerIsNotPlannedAheadOfItsPort(t *testing.T) {
	s := newFixture(t)
	for _, host := range s.Hosts {
		host.Stop()
		host.Config.LogInterval = time.Hour
		host.Start().SetFaults(Faults{LoseVerb: rpc.PortUpdate})
	}
	balancer := s.Create("lbaas/loadbalancers", Fields{"vip_subnet_id": s.subnet})
	s.Await("lbaas/loadbalancers", balancer, "provisioning_status", "ACTIVE")
}

// deafen has the host lose every cast, and fail every read of the log.
func deafen(host *Host) {
	host.SetFaults(Faults{LoseCast: 1})
	host.Intercept(func(_ context.Context, exchange *Exchange) {
		if exchange.Verb == rpc.GetChanges.Verb {
			exchange.Err = rpc.ErrNoServer
		}
	})
}

func TestACursorOutsideTheLogForcesAFullSync(t *testing.T) {
	s := newFixture(t)
	deafen(s.h1)
	port := s.workload(s.h2)
	s.Create("networks", Fields{})
	s.Create("networks", Fields{})
	s.must(s.Server.Core.Store.TrimChanges(t.Context(), 1))
	s.h1.Intercept(nil)
	s.awaitMember(s.h1, s.address(port), true)
}

func TestARestoreForcesAFullSync(t *testing.T) {
	s := newFixture(t)
	s.h1.Intercept(func(_ context.Context, exchange *Exchange) { exchange.Origin.Epoch++ })
	s.awaitCalls(s.h1, rpc.GetDevicesOnHost.Verb, 1)
	if got := s.h1.origin.Load().Epoch; got != s.Server.Origin().Epoch+1 {
		t.Errorf("the host kept epoch %d", got)
	}
}

func TestAnotherDatabaseIsRefused(t *testing.T) {
	s := newFixture(t)
	want, empty := s.h1.Contents(), New(t)
	s.h1.Stop()
	s.h1.bus.caller = rpctest.Caller(empty.Server.Mux, empty.Server.Origin, "h1")
	s.h1.Launch()
	s.Eventually("the refusal", func() error {
		if status := s.h1.Status(); !strings.Contains(status.Server.Problem, empty.Server.Origin().DatabaseID) || status.Ready {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	s.awaitCalls(s.h1, rpc.ReportState.Verb, 6)
	s.must(s.h1.Contents().Diff(want))
}

func TestAnotherTunnelTypeStopsTheAgent(t *testing.T) {
	host := New(t).AddHost(false)
	host.Config.TunnelType = model.TunnelGRE
	if err := <-host.Launch(); !errors.Is(err, fetch.ErrTunnelType) || !strings.Contains(err.Error(), "tunnel_type") {
		t.Errorf("the agent ended with %v", err)
	}
}

func TestAHostHoldsOnlyWhatItsPortsReach(t *testing.T) {
	s := newFixture(t)
	idle := s.AddHost(false).Start()
	want := idle.Contents()
	if got := s.Listeners(rpc.ObjectScope(s.network)); got != 2 {
		t.Errorf("%d hosts listen to a network that two are on", got)
	}
	port := s.workload(idle)
	idle.Unplug(port)
	s.Eventually("the host to let go", func() error {
		if s.Listeners(rpc.ObjectScope(s.network)) != 2 || s.Listeners(rpc.ObjectScope(s.group)) != 2 {
			return errors.New("it still listens")
		}
		return idle.Contents().Diff(want)
	})
}
