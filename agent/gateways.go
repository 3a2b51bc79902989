package agent

import (
	"context"

	"neutrino/agent/gateway"
	"neutrino/loader"
)

var (
	_ gateway.Dataplane = (*loader.Dataplane)(nil)
	_ gateway.Sender    = kernelLinks{}
)

// prepareGateways leaves a simulated host, which has no packets to probe with, without a watcher.
func (a *Agent) prepareGateways() {
	dataplane, hasPrograms := a.edges.Dataplane.(gateway.Dataplane)
	sender, hasDevices := a.edges.Links.(gateway.Sender)
	if !hasPrograms || !hasDevices {
		return
	}
	a.gateways = gateway.NewWatcher(a.replica.Election, a.config.Timers, gateway.Edges{
		Dataplane: dataplane, Addresses: a.edges.Tables.Addresses, Sender: sender, Inject: trunkInjector{a}.Inject, Log: a.log,
		HeardServer: a.link.lastAnswer,
		Moved:       func(seats []loader.AddressKey, links bool) { a.post(func() { a.replica.SeatsMoved(seats, links) }) },
	})
	a.metrics.registry.MustRegister(a.gateways, ownerCollector{a.gateways})
}

func (a *Agent) watchGateways(ctx context.Context) {
	if a.gateways != nil {
		a.gateways.Run(ctx)
	}
}

// tellGateways follows a flush, so that the host answers probes only once it is programmed.
func (a *Agent) tellGateways() {
	if a.gateways == nil {
		return
	}
	if fabric, changed := a.replica.TakeFabric(); changed {
		a.gateways.Configure(fabric)
	}
}

// GatewayStatus says which hosts this one believes fit, and who announces its addresses.
func (a *Agent) GatewayStatus() gateway.Status {
	if a.gateways == nil {
		return gateway.Status{}
	}
	return a.gateways.Status()
}
