package model

// QoSPolicy limits and marks the traffic of a port, a floating IP or a router's gateway.
type QoSPolicy struct {
	ID        string `json:"id"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Number    Number `json:"number"`
	// Egress is what a workload sends, and Ingress what it receives.
	Egress  Limits `json:"egress,omitzero"`
	Ingress Limits `json:"ingress,omitzero"`
	// DSCP, if set, marks what a workload sends.
	DSCP *uint8 `json:"dscp_mark,omitempty"`
}

// Limits are those of one direction. Each is nil for none.
type Limits struct {
	Bits    *Rate `json:"bits,omitempty"`
	Packets *Rate `json:"packets,omitempty"`
}

// Rate is in thousands of bits or packets, as in Neutron. A Burst of zero leaves it to the host.
type Rate struct {
	PerSecond uint32 `json:"per_second"`
	Burst     uint32 `json:"burst,omitempty"`
}
