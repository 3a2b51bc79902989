package lb

import (
	"neutrino/agent/apply"
	"neutrino/agent/state"
	"neutrino/control/model"
)

// Driver serves the load balancers of one provider. Its methods run on the loop.
type Driver interface {
	// Name is the provider's.
	Name() string
	// Deploy returns the table entries that serve the load balancer. Like a
	// state.Planner, it is called again whenever anything that it read through view changes.
	// A disabled agent announces nothing.
	Deploy(view *state.View, balancer *model.LoadBalancer, disabled bool) (*apply.Entries, error)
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
