package fetch

import (
	"context"
	"maps"
	"slices"
	"time"

	"neutrino/control/rpc"
)

// readLog marks what the log names after the cursor, and moves the cursor to its end.
func (f *Fetcher) readLog(ctx context.Context) error {
	scopes := slices.Collect(maps.Keys(f.subscriptions))
	for more := true; more; {
		reply, err := rpc.GetChanges.Do(ctx, f.config.Bus, rpc.ChangesRequest{After: f.cursor, Scopes: scopes})
		if err != nil {
			return err
		}
		if reply.Lost && f.cursor != noCursor {
			f.RequestSync()
			clear(f.heard)
		}
		for _, change := range reply.Changes {
			if _, heard := f.heard[change]; !heard {
				f.notice(change)
			}
		}
		f.cursor, more = reply.Cursor, reply.More
	}
	maps.DeleteFunc(f.heard, func(change rpc.Change, _ struct{}) bool { return change.Sequence <= f.cursor })
	f.nextLog, f.aheadOfLog = time.Now().Add(f.config.LogInterval), false
	return nil
}

// notice marks what a change makes out of date. A verb from a newer server marks nothing.
func (f *Fetcher) notice(change rpc.Change) {
	switch change.Verb {
	case rpc.PortUpdate, rpc.SecurityGroupMemberUpdated:
		f.due.add(interest{kindPort, change.ID})
	case rpc.NetworkUpdate, rpc.NetworkDelete:
		f.refresh(kindNetwork, change.ID)
	case rpc.SecurityGroupRuleUpdated:
		f.refresh(kindGroup, change.ID)
	case rpc.RoutersUpdated, rpc.RouterDeleted, rpc.RouterAddedToAgent, rpc.RouterRemovedFromAgent:
		f.refresh(kindRouter, change.ID)
		if change.Scope == rpc.HostScope(f.config.Host) {
			f.refresh(kindScheduledRouters, "")
		}
	case rpc.CreateVIP, rpc.UpdateVIP, rpc.DeleteVIP, rpc.CreatePool, rpc.UpdatePool, rpc.DeletePool,
		rpc.CreateMember, rpc.UpdateMember, rpc.DeleteMember,
		rpc.CreatePoolHealthMonitor, rpc.UpdatePoolHealthMonitor, rpc.DeletePoolHealthMonitor:
		f.refresh(kindBalancer, change.ID)
		if change.Scope == rpc.HostScope(f.config.Host) {
			f.refresh(kindScheduledBalancers, "")
		}
	case rpc.TunnelUpdate, rpc.DVRMACAddressUpdate:
		f.refresh(kindHosts, "")
	case rpc.AgentUpdated:
		f.refresh(kindScheduledRouters, "")
		f.refresh(kindScheduledBalancers, "")
		f.config.AgentUpdated()
	}
}

func (f *Fetcher) refresh(kind kind, id string) {
	if f.held.wanted.has(interest{kind, id}) {
		f.due.add(interest{kind, id})
	}
}
