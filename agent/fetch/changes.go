package fetch

import (
	"context"
	"maps"
	"slices"
	"time"

	"neutrino/control/model"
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
			// One transaction's verdicts on several members look alike in the log, so they are counted.
			if change.Verdict = (rpc.Verdict{}); f.heard[change] > 0 {
				f.heard[change]--
			} else {
				f.notice(change)
			}
		}
		f.cursor, more = reply.Cursor, reply.More
	}
	maps.DeleteFunc(f.heard, func(change rpc.Change, _ int) bool { return change.Sequence <= f.cursor })
	maps.DeleteFunc(f.newestCast, func(_ string, sequence int64) bool { return sequence <= f.cursor })
	f.nextLog, f.aheadOfLog = time.Now().Add(f.config.LogInterval), false
	return nil
}

// takeCast applies a health verdict at once, unless something newer may be known. Any other cast only marks.
func (f *Fetcher) takeCast(cast rpc.Change) {
	verdict, inOrder := cast.Verdict, cast.Sequence > f.cursor && cast.Sequence >= f.newestCast[cast.ID]
	cast.Verdict = rpc.Verdict{}
	f.heard[cast]++
	f.newestCast[cast.ID] = max(f.newestCast[cast.ID], cast.Sequence)
	if verdict.MemberID == "" || !inOrder || !f.applyVerdict(rpc.Ref{Kind: rpc.KindBalancer, ID: cast.ID}, verdict) {
		f.notice(cast)
	}
}

// applyVerdict edits a copy, since other goroutines read what has been delivered. It reports whether it found the member.
func (f *Fetcher) applyVerdict(ref rpc.Ref, verdict rpc.Verdict) bool {
	held, found := f.cache.objects[ref].(*model.LoadBalancer)
	// A fetch under way may return the health from before the verdict.
	if j := f.backlog.jobs[ref]; !found || j != nil && j.call != nil {
		return false
	}
	for p, pool := range held.Pools {
		if m := slices.IndexFunc(pool.Members, func(member model.Member) bool { return member.ID == verdict.MemberID }); m >= 0 {
			edited := *held
			edited.Pools = slices.Clone(held.Pools)
			edited.Pools[p].Members = slices.Clone(pool.Members)
			edited.Pools[p].Members[m].Health = verdict.Health
			f.cache.put(ref, &edited)
			return true
		}
	}
	return false
}

// notice marks what a change makes out of date. A verb from a newer server marks nothing.
func (f *Fetcher) notice(change rpc.Change) {
	switch change.Verb {
	case rpc.AgentUpdated:
		f.config.AgentUpdated()
	case rpc.AddressReleased:
		f.config.AddressReleased()
	}
	for _, resource := range rpc.Resources {
		named, ref := slices.Contains(resource.Casts, change.Verb), rpc.Ref{Kind: resource.Kind, ID: change.ID}
		if change.Verb == rpc.AgentUpdated || named && change.Scope == rpc.HostScope(f.config.Host) {
			f.refresh(scheduled(resource.Kind))
		}
		switch {
		case !named:
		case resource.Kind == rpc.KindHost:
			f.refresh(allHosts)
		default:
			f.refresh(ref)
		}
	}
}

func (f *Fetcher) refresh(i interest) {
	// Only the fetch tells whether a new port is on a list that this host follows.
	if f.cache.wants(i) || i.Kind == rpc.KindPort {
		f.mark(i, f.backlog.clock)
	}
}
