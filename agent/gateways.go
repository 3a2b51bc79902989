package agent

import (
	"context"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/gateway"
	"neutrino/agent/gateway/election"
	"neutrino/agent/gateway/liveness"
	"neutrino/agent/local"
	"neutrino/agent/tables"
	"neutrino/loader"
)

var (
	_ gateway.Dataplane = (*loader.Dataplane)(nil)
	_ liveness.Sender   = kernelLinks{}
)

// prepareGateways leaves a simulated host, which cannot send liveness probes, without a watcher.
func (a *Agent) prepareGateways() {
	dataplane, hasPrograms := a.edges.Dataplane.(gateway.Dataplane)
	sender, hasDevices := a.edges.Links.(liveness.Sender)
	if !hasPrograms || !hasDevices {
		return
	}
	a.gateways = gateway.NewWatcher(a.elections, a.config.Timers, gateway.Edges{
		Dataplane: dataplane, Addresses: tables.Addresses.In(a.edges.Tables), Sender: sender, Inject: a.inject, Log: a.log,
		Connections: connsync.Config{Sweeper: a.counting.sweeper, Board: &a.verdicts, Tables: a.edges.Tables, Yield: a.yield},
		HeardServer: a.link.LastAnswer, ShownOutcast: func() time.Time { return time.Unix(0, a.shownOutcast.Load()) }, Moved: a.gatewaysMoved,
	})
	a.metrics.Registry.MustRegister(a.gateways)
}

// checkers implements manager.Checkers.
type checkers struct {
	*election.Election
	*connsync.Board
}

// gatewaysMoved also wakes the loop when only a link has died or come back.
func (a *Agent) gatewaysMoved(moved []election.Result) {
	a.post(func() {
		for _, result := range moved {
			a.replica.GatewayMoved(result.Key, result.GatewayRole)
		}
	})
}

func (a *Agent) watchGateways(ctx context.Context) {
	if a.gateways != nil {
		a.gateways.Run(ctx)
	}
}

// tellGateways follows a flush, so that the host answers liveness probes only once it is programmed.
func (a *Agent) tellGateways() {
	if a.gateways != nil && a.fabricStale && a.replica.Hosts.Get(nil, a.replica.Self) != nil {
		a.fabricStale = false
		a.gateways.Configure(liveness.FabricOf(a.replica))
	}
}

func (a *Agent) gatewayStatus() local.Gateways {
	if a.gateways == nil {
		return local.Gateways{}
	}
	return a.gateways.Status()
}
