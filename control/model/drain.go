package model

// Drain is how far a host has come in handing its work to others.
type Drain struct {
	Host string `json:"host"`
	// Draining means that its L3 and load balancer agents are both disabled.
	Draining bool `json:"draining"`
	// Routed means that it announces by routes, which only its own agent can withdraw.
	Routed bool `json:"routed,omitempty"`
	// Routers and LoadBalancers are the ids of those that still list the host, or that no other has yet said it has taken.
	Routers       []string `json:"routers"`
	LoadBalancers []string `json:"loadbalancers"`
}
