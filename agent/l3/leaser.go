package l3

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// leaseInterval is the pause before a request is repeated, as when the router has no free block.
const leaseInterval = 2 * time.Second

// leaser asks for more SNAT blocks on behalf of this host's ports.
type leaser struct {
	env   manager.Env
	asked map[rpc.SNATRequest]time.Time
	now   time.Time
}

func (l *leaser) tick(now time.Time) {
	l.now = now
	maps.DeleteFunc(l.asked, func(_ rpc.SNATRequest, at time.Time) bool { return now.Sub(at) >= leaseInterval })
}

// runningLow doubles the port's blocks.
func (l *leaser) runningLow(ifindex uint32, routerNumber model.Number) {
	port := l.env.Replica.Ports.Get(nil, cmp.Or(l.env.Replica.DevicePorts.Get(nil, fmt.Sprint(ifindex))...))
	if port == nil {
		return
	}
	routerID, held := l.leaseOf(port, routerNumber)
	request := rpc.SNATRequest{RouterID: routerID, PortID: port.ID, Blocks: min(max(2*held, 1), maxSNATBlocks)}
	if _, asked := l.asked[request]; asked || routerID == "" || held >= maxSNATBlocks {
		return
	}
	l.asked[request] = l.now
	manager.Send(l.env, "snat "+port.ID+" "+routerID, rpc.LendSNATBlocks, request)
}

// leaseOf also finds a router that has leased the port nothing yet.
func (l *leaser) leaseOf(port *model.Port, routerNumber model.Number) (routerID string, held int) {
	replica := l.env.Replica
	isRouter := func(id string) bool {
		router := replica.Routers.Get(nil, id)
		return router != nil && router.Number == routerNumber
	}
	for _, lease := range port.SNAT {
		if isRouter(lease.RouterID) {
			return lease.RouterID, len(lease.Blocks)
		}
	}
	if network := replica.Networks.Get(nil, port.NetworkID); network != nil {
		for _, id := range network.RouterIDs {
			if isRouter(id) {
				return id, 0
			}
		}
	}
	return "", 0
}
