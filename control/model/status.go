package model

// Status is an object's state, in Neutron's and Octavia's words.
type Status string

// Provisioning states. StatusActive means that the maps are written.
const (
	StatusActive        Status = "ACTIVE"
	StatusDown          Status = "DOWN"
	StatusError         Status = "ERROR"
	StatusInactive      Status = "INACTIVE"
	StatusPendingCreate Status = "PENDING_CREATE"
	StatusPendingUpdate Status = "PENDING_UPDATE"
)

// Operating states of load balancers and their parts, beside StatusError.
const (
	StatusOnline    Status = "ONLINE"
	StatusOffline   Status = "OFFLINE"
	StatusDegraded  Status = "DEGRADED"
	StatusDraining  Status = "DRAINING"
	StatusNoMonitor Status = "NO_MONITOR"
)
