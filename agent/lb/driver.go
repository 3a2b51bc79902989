package lb

import (
	"neutrino/agent/plan"
	"neutrino/control/model"
)

// Driver serves the load balancers of one provider. Its methods run on the loop.
type Driver interface {
	// Name is the provider's.
	Name() string
	// Plan is a plan.Planner's, for one load balancer. A disabled agent announces nothing.
	Plan(draft plan.Draft, balancer *model.LoadBalancer)
	// Deploy says that the load balancer's plan has been written.
	Deploy(balancer *model.LoadBalancer)
	// Undeploy forgets a load balancer, whose entries the manager removes.
	Undeploy(id string)
	// Stats returns this host's share of the deployed load balancers' traffic.
	Stats() (Stats, error)
	// RemoveOrphans undeploys every load balancer that is not known.
	RemoveOrphans(known func(id string) bool)
}

// Stats are a driver's totals since its counters last started from zero.
type Stats struct {
	// CounterID changes whenever they do start again.
	CounterID string
	// Listeners are by load balancer.
	Listeners map[string][]model.ListenerStats
}
