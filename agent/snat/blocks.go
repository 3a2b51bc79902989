package snat

import (
	"cmp"
	"fmt"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// askForBlocks doubles a port's lease from a router without shares, once it holds half.
func (k *Keeper) askForBlocks(router *model.Router, ifindex int) {
	const mostBlocks = len(loader.SNATLease{}.Blocks)
	port := k.env.Replica.Ports.Get(nil, cmp.Or(k.env.Replica.DevicePorts.Get(nil, fmt.Sprint(ifindex))...))
	if port == nil {
		return
	}
	lease := port.LeaseFrom(router)
	if leased := lease.Slices(); len(lease.Blocks) >= mostBlocks || leased.Minus(k.env.Tables.HeldSlices(router.Number).Words).Len() > leased.Len()/2 {
		return
	}
	request := rpc.SNATRequest{RouterID: router.ID, PortID: port.ID, Blocks: min(max(2*len(lease.Blocks), 1), mostBlocks)}
	if _, asked := k.asked[request]; !asked {
		k.asked[request] = k.now
		manager.Send(k.env, "snat "+port.ID+" "+router.ID, rpc.LendSNATBlocks, request)
	}
}

// dropUnleased takes from the ports what they hold of a share that has ended.
func (s *stake) dropUnleased(router *model.Router) {
	s.env.Replica.UsableSlices.Set(router.ID, nil)
	for number := range s.holdings {
		held := s.slicesOf(number)
		if port := s.workloads[number]; port != nil {
			held = held.Minus(port.LeaseFrom(router).Slices())
		}
		if number != allPorts {
			s.order(loader.SliceOrder{Verb: loader.SliceDrop}, allPorts, held)
		}
	}
}
