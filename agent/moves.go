package agent

import (
	"context"

	"neutrino/agent/connsync"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/move"
	"neutrino/loader"
)

var _ move.Dataplane = (*loader.Dataplane)(nil)

// prepareMoves is given the l2 manager's Env, so that the server hears of a port's move and of its status in order.
func (a *Agent) prepareMoves(env manager.Env, notes *move.Notes) {
	var edges *move.Edges
	if dataplane, hasPrograms := a.edges.Dataplane.(move.Dataplane); hasPrograms && a.gateways != nil {
		edges = &move.Edges{
			Dataplane: dataplane, Moving: a.counting.sweeper.Moving, Claim: a.gateways.Exchange.Claim,
			HasCarrier: a.gateways.Sender.HasCarrier, Link: hostnet.LinkByIndex,
		}
	}
	a.moves = move.New(env, edges, notes)
}

func (a *Agent) yield(ctx context.Context, to string, claim connsync.Claim) connsync.Parcel {
	return a.moves.Yield(ctx, to, claim)
}
