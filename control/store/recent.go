package store

import (
	"slices"
	"sort"
	"sync"

	"neutrino/control/rpc"
)

// mostRecentChanges bounds the copy to some tens of MiB.
const mostRecentChanges = 1 << 17

// recentChanges is a copy of the end of the change log. Every agent reads the whole log for
// its few entries, and without the copy each would make the database scan all the rest.
type recentChanges struct {
	mutex      sync.Mutex
	databaseID string
	epoch      int64
	// entries are all those with a sequence above floor, up to end. None is ever rewritten.
	floor, end int64
	entries    []rpc.Change
}

// after returns the entries above a cursor that is within the log and short of its end, and the
// sequence that they reach. It reads at most two pages from the database.
func (r *recentChanges) after(tx *Tx, clock Clock, cursor int64) (entries []rpc.Change, end int64, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.databaseID != clock.DatabaseID || r.epoch != clock.Epoch || r.end < clock.logFloor {
		r.restart(clock, cursor)
	}
	if cursor < r.floor {
		return tx.readChanges(clock, cursor)
	}
	err = r.extend(tx, clock)
	if err == nil && r.end <= cursor {
		r.restart(clock, cursor)
		err = r.extend(tx, clock)
	}
	if err != nil {
		return nil, 0, err
	}
	// Another reader's snapshot may have been newer than this one.
	end = min(r.end, clock.Sequence)
	entries = r.entries[r.countUpTo(cursor):r.countUpTo(end)]
	if len(r.entries) > mostRecentChanges {
		r.floor = r.entries[len(r.entries)-mostRecentChanges/2].Sequence
		r.entries = slices.Clone(r.entries[r.countUpTo(r.floor):])
	}
	return entries, end, nil
}

func (r *recentChanges) restart(clock Clock, at int64) {
	r.databaseID, r.epoch, r.floor, r.end, r.entries = clock.DatabaseID, clock.Epoch, at, at, nil
}

func (r *recentChanges) extend(tx *Tx, clock Clock) error {
	if r.end >= clock.Sequence {
		return nil
	}
	page, end, err := tx.readChanges(clock, r.end)
	if err == nil {
		r.entries, r.end = append(r.entries, page...), end
	}
	return err
}

func (r *recentChanges) countUpTo(sequence int64) int {
	return sort.Search(len(r.entries), func(i int) bool { return r.entries[i].Sequence > sequence })
}
