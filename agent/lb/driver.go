package lb

import (
	"time"

	"neutrino/control/model"
)

// Driver serves the load balancers of one provider. Every VIP, with its filters and its counters, is in the
// dataplane. A driver says where the connections go from there, and runs whatever else they need.
//
// Its methods run on the loop and never block: slow work goes to goroutines of its own, and is reported by Progress.
type Driver interface {
	// Available returns why this host can be given no load balancers of the provider, or nil.
	// It still sends their clients to the hosts that have them.
	Available() error
	// Route plans the pools that connections are steered to, and returns each listener's.
	Route(p planner) func(model.Listener) placedPool
	// Deploy says that the load balancer's plan has been written.
	Deploy(balancer *model.LoadBalancer)
	// Undeploy ends what Deploy began.
	Undeploy(id string)
	// Progress reports whether a deployed revision is in force, or why it will not be.
	Progress(balancer *model.LoadBalancer) (done bool, err error)
	// Tick is for its timers. It returns the load balancers whose Progress may have changed.
	Tick(now time.Time) []string
	// Problems are by load balancer.
	Problems() map[string]error
	// RemoveOrphans ends what an earlier agent began, and the complete replica no longer asks for.
	RemoveOrphans()
	// Close leaves the load balancers serving.
	Close()
}

// ebpfDriver balances in the dataplane, on every host that can reach the VIP or holds a member. The maps are all that it needs.
type ebpfDriver struct{}

func (ebpfDriver) Route(p planner) func(model.Listener) placedPool {
	pools := map[string]placedPool{}
	for i := range p.balancer.Pools {
		if pool := &p.balancer.Pools[i]; pool.Backend == nil {
			pools[pool.ID] = p.pool(pool)
		}
	}
	return func(listener model.Listener) placedPool { return pools[listener.PoolID] }
}

func (ebpfDriver) Available() error                           { return nil }
func (ebpfDriver) Deploy(*model.LoadBalancer)                 {}
func (ebpfDriver) Undeploy(string)                            {}
func (ebpfDriver) Progress(*model.LoadBalancer) (bool, error) { return true, nil }
func (ebpfDriver) Tick(time.Time) []string                    { return nil }
func (ebpfDriver) Problems() map[string]error                 { return nil }
func (ebpfDriver) RemoveOrphans()                             {}
func (ebpfDriver) Close()                                     {}
