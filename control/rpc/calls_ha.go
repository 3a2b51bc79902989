package rpc

// Reports of which host is active. A host says so only once its maps are written.
var (
	UpdateHARoutersStates       = Call[HAStates, None]{TopicL3, "update_ha_routers_states"}
	UpdateHALoadBalancersStates = Call[HAStates, None]{TopicLB, "update_ha_loadbalancers_states"}
)

// HAState is a host's role for a router or a load balancer.
type HAState string

// The roles.
const (
	HAActive  HAState = "active"
	HAStandby HAState = "standby"
)

// HAStates maps up to MaxBatch ids to the caller's role.
type HAStates map[string]HAState

// IsReached has the server ask other hosts whether they reach the named one. A host that reaches none can so tell whose the fault is.
var IsReached = Call[ID, bool]{TopicL3, "is_host_reached"}
