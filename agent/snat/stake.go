package snat

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"neutrino/agent/manager"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

const (
	// repeatInterval is the pause before a request is repeated, as when the router has nothing to spare.
	repeatInterval = 2 * time.Second
	// surplusWait keeps a share that has arrived just before its port.
	surplusWait = 2 * time.Second
	// pausedWait keeps it while part of the router is switched off for a moment, so that its workloads can go on at once.
	pausedWait = time.Minute
	// ripening lets the other hosts hear of new slices before any reply has to find them.
	ripening = time.Second
	// freePart is FREE_PART of bpf/snat.h.
	freePart = 8
	// allPorts is the port under which a holding has every slice.
	allPorts = 0
)

// stake is this host's part in one router's SNAT.
type stake struct {
	*Keeper
	router    model.Number
	workloads map[model.Number]*model.Port
	// left has the ids of the ports that were workloads, while they hold slices.
	left map[model.Number]string
	// holdings are by port, as last measured.
	holdings map[model.Number]loader.SNATHolding

	// withheld are being given back, and no workload can take them while the share has this serial.
	withheld model.SliceSet
	serial   int64
	// spare is how many free slices the programs could give out at the last review.
	spare int

	youngSince, surplusSince, statedAt time.Time
	stated                             rpc.SNATStatement
}

func (s *stake) slicesOf(port model.Number) model.SliceSet { return s.holdings[port].Slices.Words }

func (s *stake) order(order loader.SliceOrder, port model.Number, set model.SliceSet) {
	for slice := range set.All() {
		order.Lease, order.Slice = loader.SNATLeaseKey{Port: port, Router: s.router}, uint32(slice)
		s.orders = append(s.orders, order)
	}
}

// waiting returns the workloads that hold no slice.
func (s *stake) waiting() (ports []model.Number) {
	for port := range s.workloads {
		if holding, found := s.holdings[port]; !found || holding.Slices == (loader.SliceSet{}) {
			ports = append(ports, port)
		}
	}
	return ports
}

func (s *stake) forgetGonePorts() {
	for port := range s.holdings {
		if s.workloads[port] == nil && s.slicesOf(port).IsZero() && (port != allPorts || len(s.workloads) == 0) {
			s.failed(s.env.Tables.Holdings().Delete(loader.SNATLeaseKey{Port: port, Router: s.router}))
			delete(s.holdings, port)
		}
	}
	maps.DeleteFunc(s.left, func(port model.Number, _ string) bool { return s.slicesOf(port).IsZero() })
}

// review brings the share in line with its use, and reports whether the host has or claims any.
func (s *stake) review() (busy bool) {
	router := s.env.Replica.Routers.Get(nil, s.routerIDs[s.router])
	if router == nil {
		return false
	}
	// In this order, a slice that is neither written nor held is sure to stay free.
	written := loader.Read[loader.SNATShare](s.env.Tables, tables.SNATShares.Name, s.router)
	held, lent := model.SliceSet(s.env.Tables.HeldSlices(s.router).Words), router.SNAT
	s.spare = model.SliceSet(written.Slices.Words).Minus(held).Len()
	switch {
	case router.SharesEnded:
		s.dropUnleased(router)
		return false
	case written.Most != 0 && (lent == nil || uint32(lent.Epoch) != written.Epoch):
		s.env.Replica.UsableSlices.Set(router.ID, nil)
		s.withheld = model.SliceSet{}
		statement := rpc.SNATStatement{RouterID: router.ID, Restored: true, Keep: held.Union(written.Slices.Words), Needs: held.Len() + len(s.waiting())}
		if lent != nil {
			statement.Wants = statement.Needs + s.wantedSpare(lent, held.Len(), len(s.waiting()))
		}
		s.state(statement)
		return true
	case lent == nil:
		return false
	}
	own := lent.Of(s.env.Replica.Self)
	if own.Serial != s.serial {
		s.serial, s.withheld, s.surplusSince = own.Serial, model.SliceSet{}, time.Time{}
	}
	statement := rpc.SNATStatement{RouterID: router.ID, Serial: own.Serial}
	held = s.takeArrivals(own, s.dropLost(lent, held))
	leaving := s.findLeavers(own)
	for _, ports := range leaving {
		for _, port := range ports {
			held, s.withheld = held.Minus(port.Slices), s.withheld.Union(port.Slices)
		}
	}
	s.withheld = s.withheld.Minus(held)
	waiting := s.waiting()
	spare := s.wantedSpare(lent, held.Len(), len(waiting))
	statement.Needs = held.Len() + len(waiting)
	statement.Wants = statement.Needs + spare

	free := own.Givable().Minus(held).Minus(s.withheld)
	s.withholdSurplus(free, lent.Lendable, len(waiting), spare, s.patience(router))
	free = free.Minus(s.withheld).Within(lent.Lendable)
	s.offer(router.ID, free, held, len(waiting)+lent.Ahead/2)
	if own.Short && free.Len() < len(waiting) {
		s.reuseAbandoned(waiting[free.Len():])
	}
	// Only what the programs can no longer take is given up.
	givenUp := s.withheld.Minus(written.Slices.Words)
	if statement.Keep = held.Union(own.Givable()).Minus(givenUp); givenUp == s.withheld {
		statement.Leaving = leaving
	}
	low := free.Len() < len(waiting)+spare-spare/4
	if (givenUp.IsZero() || givenUp == s.withheld) && (low || statement.Keep != own.Slices || own.Doubtful || own.Short || len(own.Arriving) > 0) {
		s.state(statement)
	}
	return own.Host != ""
}

// wantedSpare is what the host keeps ahead, which is more while its workloads are busy, and nothing while a workload anywhere goes without.
func (s *stake) wantedSpare(lent *model.SNATShares, held, waiting int) int {
	if len(s.workloads) == 0 || slices.ContainsFunc(lent.Shares, func(share model.SNATShare) bool { return share.Short }) {
		return 0
	}
	borrowed := max(0, held-(len(s.workloads)-waiting))
	return max(lent.Ahead, min(borrowed, 2*lent.Ahead)) + borrowed/freePart
}

// dropLost takes from their ports the slices that are another host's now, and returns the rest.
func (s *stake) dropLost(lent *model.SNATShares, held model.SliceSet) model.SliceSet {
	if foreign := held.Minus(lent.Of(s.env.Replica.Self).Slices); !foreign.IsZero() {
		moving := s.slicesInMoves()
		for _, other := range lent.Shares {
			if !other.Doubtful {
				s.order(loader.SliceOrder{Verb: loader.SliceDrop}, allPorts, foreign.Within(other.Slices).Minus(moving))
				held = held.Minus(foreign.Within(other.Slices))
			}
		}
	}
	return held
}

// slicesInMoves returns those that both hosts of a move keep: the new one has them before the server says so, and the old one passes replies on by them.
func (s *stake) slicesInMoves() (moving model.SliceSet) {
	add := func(number model.Number, id string) {
		if port := s.env.Replica.Ports.Get(nil, id); port != nil && port.Origin != "" {
			moving = moving.Union(s.env.Tables.SlicesOf(number, s.router).Words)
		}
	}
	for number, port := range s.workloads {
		add(number, port.ID)
	}
	for number, id := range s.left {
		add(number, id)
	}
	return moving
}

// takeArrivals gives their slices to the ports that have moved here.
func (s *stake) takeArrivals(own model.SNATShare, held model.SliceSet) model.SliceSet {
	for _, port := range own.Arriving {
		if !own.Doubtful {
			s.order(loader.SliceOrder{Verb: loader.SliceGive}, port.Port, port.Slices.Minus(held))
			held = held.Union(port.Slices)
		}
	}
	return held
}

// findLeavers returns, by host, the slices of the ports that have moved away.
func (s *stake) findLeavers(own model.SNATShare) (leaving map[string][]model.PortSlices) {
	replica := s.env.Replica
	for _, number := range slices.Sorted(maps.Keys(s.left)) {
		port, set := replica.Ports.Get(nil, s.left[number]), s.slicesOf(number).Within(own.Givable())
		if port == nil || port.Host == replica.Self || replica.Hosts.Get(nil, port.Host) == nil || set.IsZero() {
			continue
		} else if leaving == nil {
			leaving = map[string][]model.PortSlices{}
		}
		leaving[port.Host] = append(leaving[port.Host], model.PortSlices{Port: number, Slices: set})
	}
	return leaving
}

func (s *stake) patience(router *model.Router) time.Duration {
	disabled := slices.ContainsFunc(router.Ports(), func(port *model.RouterInterface) bool { return !port.AdminStateUp })
	if len(s.workloads) == 0 && (disabled || !router.AdminStateUp || !router.EnableSNAT) {
		return pausedWait
	}
	return surplusWait
}

// withholdSurplus starts to give back what has been too much for a while. While the server is away, that happens only once.
func (s *stake) withholdSurplus(free, lendable model.SliceSet, waiting, spare int, patience time.Duration) {
	keep := free.Within(lendable).Lowest(waiting + spare)
	if surplus := free.Minus(keep); !s.withheld.IsZero() || surplus.Len() <= spare/2 && surplus.Minus(lendable).IsZero() {
		s.surplusSince = time.Time{}
	} else if s.surplusSince.IsZero() {
		s.surplusSince = s.now
	} else if s.now.Sub(s.surplusSince) >= patience {
		s.withheld = surplus
	}
}

// offer lets the programs take the free slices. New ones wait, unless fewer than enough are left without them.
func (s *stake) offer(routerID string, free, held model.SliceSet, enough int) {
	usable := free.Union(held)
	before := s.env.Replica.UsableSlices.Get(nil, routerID)
	if before == nil || free.Minus(*before).IsZero() || free.Within(*before).Len() <= enough ||
		!s.youngSince.IsZero() && s.now.Sub(s.youngSince) >= ripening {
		s.youngSince = time.Time{}
	} else if usable = usable.Within(*before); s.youngSince.IsZero() {
		s.youngSince = s.now
	}
	s.env.Replica.UsableSlices.Set(routerID, &usable)
}

// reuseAbandoned gives workloads that would have nothing the slices of ports that are gone, before they have rested.
func (s *stake) reuseAbandoned(waiting []model.Number) {
	for port := range s.holdings {
		if port == allPorts || s.workloads[port] != nil {
			continue
		}
		for slice := range s.slicesOf(port).Minus(s.withheld).Lowest(len(waiting)).All() {
			var one model.SliceSet
			one.Add(slice)
			s.order(loader.SliceOrder{Verb: loader.SliceDrop}, allPorts, one)
			s.order(loader.SliceOrder{Verb: loader.SliceGive}, waiting[0], one)
			s.holdings[waiting[0]], waiting = loader.SNATHolding{Slices: loader.SliceSet{Words: one}}, waiting[1:]
			s.holdings[port] = loader.SNATHolding{Slices: loader.SliceSet{Words: s.slicesOf(port).Minus(one)}}
		}
	}
}

// state tells the server, unless it has just been told much the same.
func (s *stake) state(statement rpc.SNATStatement) {
	alike := statement
	alike.Needs, alike.Wants = s.stated.Needs, s.stated.Wants
	if s.now.Sub(s.statedAt) < repeatInterval && reflect.DeepEqual(alike, s.stated) && statement.Needs <= max(s.stated.Needs, statement.Keep.Len()) {
		return
	}
	s.stated, s.statedAt = statement, s.now
	manager.Send(s.env, "snat "+statement.RouterID, rpc.UpdateSNATShare, statement)
}
