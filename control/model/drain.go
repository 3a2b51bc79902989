package model

// Drain is how far a host has come in handing its work to others.
type Drain struct {
	Host string `json:"host"`
	// Draining means that its L3 and load balancer agents are both disabled.
	Draining bool `json:"draining"`
	// Routed means that it announces by routes, which only its own agent can withdraw.
	Routed bool `json:"routed,omitempty"`
	// Routers and LoadBalancers are the ids of those that still list the host, that no other has yet said it has taken, or that still have connections there.
	Routers       []string `json:"routers"`
	LoadBalancers []string `json:"loadbalancers"`
	// Finishing are those of the load balancers that only wait for the connections of the host's proxies and probe ports.
	Finishing []string `json:"finishing,omitempty"`
}
