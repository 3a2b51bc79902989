package conntrack

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"neutrino/loader"
)

// tally is all that one flow counts towards.
type tally struct {
	// keptBy is its owner, if it is kept.
	keptBy uint32
	// member is set for a connection that is open or, for a second, opening.
	member  loader.CounterKey
	opening bool
	// relayedBy is its owner, if such a connection is relayed.
	relayedBy uint32
	// lease is set for an open SNAT flow, and slice for any that a packet can still meet.
	lease loader.SNATLeaseKey
	slice loader.SliceKey
}

func tallyOf(flow *loader.Flow, now uint32) (t tally) {
	if flow.Status.Kept {
		t.keptBy = flow.Owner
	}
	if flow.IsBalanced() {
		if t.opening = flow.Status.State < loader.FlowEstablished && now-flow.LastSeen <= 1; t.opening || flow.IsOpen() {
			t.member = loader.CounterKey{Object: flow.Object, Member: flow.Member}
			// Datagrams that get no answer lose nothing by another source.
			if flow.Translation == loader.TranslationRelay && (flow.IsOpen() || flow.Protocol == unix.IPPROTO_TCP) {
				t.relayedBy = flow.Owner
			}
		}
	} else if flow.Translation == loader.TranslationSNAT && flow.Status.State != loader.FlowClosed {
		if t.slice = flow.Slice(); flow.IsOpen() {
			t.lease = loader.SNATLeaseKey{Port: flow.Owner, Router: t.slice.Router}
		}
	}
	return t
}

// census adds up the tallies. No count in it is zero.
type census struct {
	kept, relayed map[uint32]int
	open, opening map[loader.CounterKey]int
	snat          map[loader.SNATLeaseKey]int
	slices        map[loader.SliceKey]int
}

func newCensus() census {
	return census{
		map[uint32]int{}, map[uint32]int{}, map[loader.CounterKey]int{}, map[loader.CounterKey]int{},
		map[loader.SNATLeaseKey]int{}, map[loader.SliceKey]int{},
	}
}

func (c census) add(flows []tracked, times int) {
	for _, flow := range flows {
		count(c.kept, flow.tally.keptBy, times)
		count(c.relayed, flow.tally.relayedBy, times)
		count(c.snat, flow.tally.lease, times)
		count(c.slices, flow.tally.slice, times)
		if flow.tally.opening {
			count(c.opening, flow.tally.member, times)
		} else {
			count(c.open, flow.tally.member, times)
		}
	}
}

func count[K comparable](counts map[K]int, key K, times int) {
	var none K
	if key == none {
		return
	}
	if counts[key] += times; counts[key] == 0 {
		delete(counts, key)
	}
}

// Count is the connections of one listener's member. Hosts of different versions exchange it, so no field may be renamed.
type Count struct {
	Listener, Member uint32
	// Opening are the half-open ones of the last second.
	Open, Opening int
}

// Counts returns those of the listeners that are not zero, in order.
func (s *Sweeper) Counts(listeners map[uint32]bool) (counts []Count) {
	if len(listeners) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, open := range s.census.open {
		if listeners[key.Object] {
			counts = append(counts, Count{key.Object, key.Member, open, s.census.opening[key]})
		}
	}
	for key, opening := range s.census.opening {
		if listeners[key.Object] && s.census.open[key] == 0 {
			counts = append(counts, Count{key.Object, key.Member, 0, opening})
		}
	}
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.Listener, b.Listener), cmp.Compare(a.Member, b.Member))
	})
	return counts
}
