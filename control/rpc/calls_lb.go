package rpc

import "neutrino/control/model"

// Fetches of the lb manager. Neutron's unit was the pool; ours is the load balancer.
var (
	// GetReadyDevices returns the load balancers that are scheduled to the caller.
	GetReadyDevices  = Call[None, []string]{TopicLB, "get_ready_devices"}
	GetLogicalDevice = Call[IDs, []model.LoadBalancer]{TopicLB, "get_logical_device"}
	// GetCertificates returns all that a load balancer uses now, and only to a host that has one of its proxies.
	GetCertificates = Call[ID, []model.Certificate]{TopicLB, "get_certificates"}
)

// Reports of the lb manager.
var (
	// PoolDeployed makes a load balancer and its parts ACTIVE, unless it has changed
	// since that revision.
	PoolDeployed = Call[Deployed, None]{TopicLB, "pool_deployed"}
	// PoolDestroyed says that the caller no longer serves the load balancer.
	PoolDestroyed   = Call[ID, None]{TopicLB, "pool_destroyed"}
	UpdateStatus    = Call[[]StatusUpdate, None]{TopicLB, "update_status"}
	UpdatePoolStats = Call[Stats, None]{TopicLB, "update_pool_stats"}
	// PlugVIPPort returns the caller's probe port on a subnet, making it on first use.
	// It is bound to the caller, unfiltered and owned by model.OwnerProbe.
	PlugVIPPort = Call[ID, model.Port]{TopicLB, "plug_vip_port"}
	// UnplugVIPPort deletes one of the caller's probe ports, or a port that its proxy no longer needs, by the port's id.
	UnplugVIPPort = Call[ID, None]{TopicLB, "unplug_vip_port"}
)

// Deployed names the revision of a load balancer whose maps are written.
type Deployed struct {
	LoadBalancerID string `json:"loadbalancer_id"`
	Revision       int64  `json:"revision_number"`
}

// The object types of a StatusUpdate.
const (
	// ObjectVIP reports that a load balancer could not be deployed: StatusError.
	ObjectVIP = "vip"
	// ObjectMember reports a member's health: StatusOnline or StatusError.
	ObjectMember = "member"
)

// StatusUpdate is one object's new status.
type StatusUpdate struct {
	ObjectType string       `json:"obj_type"`
	ObjectID   string       `json:"obj_id"`
	Status     model.Status `json:"status"`
}

// Stats are a host's counters for the listeners whose members it holds.
type Stats struct {
	// CounterID changes whenever the host's counters start again from zero. The
	// server then keeps the old totals and adds the new ones.
	CounterID string                `json:"counter_id"`
	Listeners []model.ListenerStats `json:"listeners"`
}
