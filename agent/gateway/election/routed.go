package election

import (
	"slices"
	"time"

	"neutrino/loader"
)

// settlingTime is how long a host must have been on a list before one that is being drained leaves the routes to it.
const settlingTime = 2 * time.Second

// decideRouted has every host of the best HA state announce, and a floating IP's home beside them. It reports whether time alone will change that.
func (e *Election) decideRouted(r *Result, now time.Time) (waits bool) {
	listed, best := map[uint16]time.Time{}, loader.StateImpaired
	r.Announcers = nil
	for _, host := range r.Hosts {
		since, known := r.listed[host]
		if !known && e.inherited == nil {
			since = now
		}
		listed[host] = since
		// Without its agent, a host keeps the routes that it has and gains none.
		peer := e.states.candidate(r, host)
		if !peer.Stopped.IsZero() && !since.Add(programmingTime).Before(peer.Stopped) || peer.State < best || host == r.Self && e.states.Outcast {
			continue
		} else if peer.State > best {
			best, r.Announcers = peer.State, nil
		}
		r.Announcers = append(r.Announcers, host)
	}
	r.listed = listed
	if r.Abstain && len(r.Announcers) > 1 {
		waits = !slices.ContainsFunc(r.Announcers, func(host uint16) bool { return host != r.Self && now.Sub(listed[host]) >= settlingTime })
		r.Announcers = slices.DeleteFunc(r.Announcers, func(host uint16) bool { return host == r.Self && !waits })
	}
	if home := e.states.candidate(r, r.Home); r.Home != 0 && home.State > loader.StateUnlinked && !slices.Contains(r.Announcers, r.Home) {
		r.Announcers = append([]uint16{r.Home}, r.Announcers...)
	}
	announced := r.Announce
	r.Announce = slices.Contains(r.Announcers, r.Self) && len(r.Addresses) > 0
	if r.Kind == loader.AddressVIP {
		e.joinEdges(r)
		if r.Announce && !announced && r.OtherEdges > 0 && e.handOver != nil && e.inherited == nil {
			e.handOver(r.Key, 0)
		}
	}
	return waits
}

// joinEdges finds this host's place in the ring by which edges ask each other about a connection. It is
// in the order of their numbers, which a drain does not change, and has also those that have stopped announcing.
func (e *Election) joinEdges(r *Result) {
	others := slices.DeleteFunc(slices.Sorted(slices.Values(r.Hosts)), func(host uint16) bool {
		return host == r.Self || e.states.candidate(r, host).State == loader.StateSilent
	})
	if r.OtherEdges, r.NextEdge = uint8(len(others)), 0; len(others) > 0 {
		after, _ := slices.BinarySearch(others, r.Self)
		r.NextEdge = others[after%len(others)]
	}
}
