package snat

import "neutrino/loader"

// restrainProjects keeps a project's ports together from taking what each of them must leave: the
// last of a share that other projects use too, and the last of the room that all routers' slices share.
func (k *Keeper) restrainProjects() {
	room, onHost := k.env.Tables.RoomForSlices(), map[string]int{}
	byRouter := map[*stake]map[string]int{}
	for _, s := range k.stakes {
		room, byRouter[s] = room-s.slicesOf(allPorts).Len(), map[string]int{}
		for number, port := range s.workloads {
			borrowed := max(0, s.slicesOf(number).Len()-1)
			byRouter[s][port.ProjectID] += borrowed
			onHost[port.ProjectID] += borrowed
		}
	}
	for s, borrowed := range byRouter {
		for number, port := range s.workloads {
			var limit, floor int
			if room < onHost[port.ProjectID]/2 {
				limit = 1
			}
			if len(borrowed) > 1 {
				floor = borrowed[port.ProjectID] / freePart
			}
			s.restrain(number, limit, floor)
		}
		if len(s.workloads) > 0 {
			s.restrain(allPorts, 0, len(s.waiting()))
		}
	}
}

func (s *stake) restrain(port uint32, limit, floor int) {
	if holding := s.holdings[port]; int(holding.Limit) != limit || int(holding.Floor) != floor {
		s.orders = append(s.orders, loader.SliceOrder{
			Verb: loader.SliceLimit, Lease: loader.SNATLeaseKey{Port: port, Router: s.router}, Limit: uint32(limit), Floor: uint32(floor),
		})
	}
}
