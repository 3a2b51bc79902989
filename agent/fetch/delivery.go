package fetch

import (
	"maps"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

const (
	// gatherTime is how long changes wait for the other fetches under way, so that one transaction's arrive together.
	gatherTime = 200 * time.Millisecond
	// An object waits for what it newly needs, but not for long if it is in force, since its change may take access away.
	changePatience, newPatience = time.Second, 5 * time.Second
	// startPatience is how long a starting host waits for the whole copy.
	startPatience = 2 * time.Second
)

// checkpoint is tickets that are covered once all that was asked for by a tick has been delivered.
type checkpoint struct {
	at        tick
	log, sync uint64
}

// refreshing is a call of Refresh.
type refreshing struct {
	refs []rpc.Ref
	done func()
	at   tick
}

// busy reports whether a change is being fetched that may soon arrive.
func (f *Fetcher) busy(now time.Time) bool {
	return f.backlog.any(func(j *job) bool { return !j.routine && j.failures == 0 && (j.call == nil || !j.call.slow(now)) })
}

// deliver hands on what is ready.
func (f *Fetcher) deliver(now time.Time) {
	var sync *Sync
	if f.syncing != nil && !f.backlog.any(func(j *job) bool { return j.since <= f.syncBegan && !j.stuck(now) }) {
		sync = f.syncing
	}
	if !f.started {
		if sync == nil && now.Sub(f.syncing.Began) < startPatience || !f.completeFirstCopy() {
			return
		}
		if f.started = true; sync == nil {
			sync = &Sync{Began: f.syncing.Began, Partial: true}
		}
	} else if f.gathering(now) {
		return
	}
	held := f.heldBack(now)
	update := Update{Objects{f.cache.takeChanged(held), f.tunnelType}, f.covered(now, held), sync}
	if len(update.ByRef) > 0 || sync != nil || update.Tickets != f.delivered {
		f.delivered = update.Tickets
		f.config.Deliver(update)
	}
	if sync != nil && !sync.Partial {
		f.syncing, f.nextSync = nil, now.Add(jitter(f.config.SyncInterval))
	}
	f.refreshing = slices.DeleteFunc(f.refreshing, func(r refreshing) bool {
		for _, ref := range r.refs {
			if j := f.backlog.jobs[ref]; j != nil && j.since <= r.at || held.has(ref) {
				return false
			}
		}
		r.done()
		return true
	})
}

func (f *Fetcher) gathering(now time.Time) bool {
	if len(f.cache.changed) > 0 && f.busy(now) {
		if f.gatheringSince.IsZero() {
			f.gatheringSince = now
		}
		if now.Sub(f.gatheringSince) < gatherTime {
			return true
		}
	}
	f.gatheringSince = time.Time{}
	return false
}

// heldBack returns the changes that wait for something which they need.
func (f *Fetcher) heldBack(now time.Time) set[rpc.Ref] {
	held := set[rpc.Ref]{}
	lacks := func(i interest) bool { return held.has(i) || f.backlog.awaits(i, now) }
	for count := -1; count != len(held); {
		count = len(held)
		for ref, change := range f.cache.changed {
			object := f.cache.objects[ref]
			switch port, isPort := object.(*model.Port); {
			case !now.Before(change.deadline), isPort && port.Host != f.config.Host:
			case object == nil:
				// The version that is still in force of one that is held back may need it.
				if change.unneeded && len(held) > 0 {
					held.add(ref)
				}
			default:
				resources[ref.Kind].Needs(object, func(kind rpc.Kind, ids ...string) {
					for _, id := range ids {
						if lacks(interest{Kind: kind, ID: id}) || kind == rpc.KindGroupMembers && lacks(interest{Kind: rpc.KindGroup, ID: id}) {
							held.add(ref)
						}
					}
				})
			}
		}
	}
	return held
}

func (f *Fetcher) covered(now time.Time, held set[rpc.Ref]) Tickets {
	tickets := f.delivered
	for len(f.checkpoints) > 0 && len(held) == 0 && f.backlog.covers(f.checkpoints[0].at) {
		tickets.Log, tickets.Resync, f.checkpoints = f.checkpoints[0].log, f.checkpoints[0].sync, f.checkpoints[1:]
	}
	if tickets.Plugged != f.asked.Plugged && !slices.ContainsFunc(f.cache.plugged, func(id string) bool {
		ref := rpc.Ref{Kind: rpc.KindPort, ID: id}
		return held.has(ref) || f.backlog.awaits(ref, now)
	}) {
		tickets.Plugged = f.asked.Plugged
	}
	return tickets
}

// completeFirstCopy reports whether there is a copy by which the maps can be pruned. For what has not
// been fetched yet, it takes the version from which they were written.
func (f *Fetcher) completeFirstCopy() bool {
	if !f.backlog.any(func(j *job) bool { return j.awaited || j.since <= f.syncBegan }) {
		return true
	} else if f.cannotRecall || f.backlog.any(func(j *job) bool { return ofHost(j.interest) && j.awaited }) {
		return false
	}
	recalled, err := f.config.Recall()
	if f.cannotRecall = err != nil; f.cannotRecall {
		f.config.Log.Warn("the maps stay as they are until every object has been fetched", "error", err)
		return false
	}
	answers := map[interest][]rpc.Ref{}
	for ref, object := range recalled.ByRef {
		answers[ref] = append(answers[ref], ref)
		if port, isPort := object.(*model.Port); isPort {
			for _, list := range f.cache.listsOf(port) {
				answers[list] = append(answers[list], ref)
			}
		}
	}
	for more := true; more; {
		for _, j := range slices.Collect(maps.Values(f.backlog.jobs)) {
			for _, ref := range answers[j.interest] {
				// A port of a list may have been deleted since, so it is asked for by itself too.
				if j.awaited && f.cache.objects[ref] == nil && f.store(ref, recalled.ByRef[ref]) && ref != j.interest {
					f.mark(ref, j.since)
				}
			}
			delete(answers, j.interest)
		}
		more = f.cache.walkDue
		if f.follow(f.syncBegan) != nil {
			return false
		}
	}
	// What the maps hold would be pruned if it were held back.
	for ref := range recalled.ByRef {
		f.cache.changed[ref] = change{}
	}
	return true
}
