package conntrack

import "neutrino/loader"

const freeIntervalSeconds = 2

// freeSlices takes from their ports the SNAT slices that have rested and have no idle flow. It must follow
// a sweep that has succeeded. A flow that is newer than that has made its slice rest anew.
func (s *Sweeper) freeSlices(now uint32, atOnce bool) error {
	if now-s.freedAt < freeIntervalSeconds && !atOnce {
		return nil
	}
	s.freedAt = now
	held, err := s.owners.tables.Slices()
	if err != nil {
		return err
	}
	// Only this goroutine changes the census.
	var orders []loader.SliceOrder
	for key, slice := range held {
		if slice.Until < now && s.census.slices[key] == 0 {
			orders = append(orders, loader.SliceOrder{Verb: loader.SliceFree, Lease: loader.SNATLeaseKey{Router: key.Router}, Slice: key.Slice})
		}
	}
	s.lostSlices = map[loader.SliceKey]bool{}
	for key := range s.census.slices {
		if _, found := held[key]; !found {
			s.lostSlices[key] = true
		}
	}
	return s.dataplane.TendSlices(orders)
}
