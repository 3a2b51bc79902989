package rpc

import "neutrino/control/model"

// Scope is what an agent listens to. Each change is logged and cast in every scope
// that it concerns, so a host hears only of what its ports can reach.
type Scope string

// ScopeAll reaches every host.
const ScopeAll Scope = "all"

// HostScope reaches one host, about what is bound or scheduled to it.
func HostScope(host string) Scope { return Scope("host." + EncodeToken(host)) }

// ObjectScope reaches the hosts that hold the port, network, security group, router
// or load balancer with this id.
func ObjectScope(id string) Scope { return Scope("object." + EncodeToken(id)) }

// Cast is a verb that needs no answer. It only marks an id as changed: the agent
// fetches the object, and learns of a deletion by its absence.
type Cast string

// Casts about a port. The id is the port's.
const (
	// PortUpdate goes to the port's own scope, its network's, and its old and new
	// hosts'. It covers creation, deletion, floating IPs, port forwardings and SNAT blocks.
	PortUpdate Cast = "port_update"
	// SecurityGroupMemberUpdated goes to each group that the port is in or has left.
	SecurityGroupMemberUpdated Cast = "security_groups_member_updated"
)

// Casts in an object's own scope, with its id.
const (
	// NetworkUpdate covers subnets, and routers and load balancers that come or go.
	NetworkUpdate            Cast = "network_update"
	NetworkDelete            Cast = "network_delete"
	SecurityGroupRuleUpdated Cast = "security_groups_rule_updated"
	AddressGroupUpdated      Cast = "address_group_updated"
	QoSPolicyUpdated         Cast = "qos_policy_updated"
	// RoutersUpdated covers interfaces, routes, firewalls, scheduling, SNAT shares and forwarded floating IPs.
	RoutersUpdated Cast = "routers_updated"
	RouterDeleted  Cast = "router_deleted"
)

// Casts in a host's scope.
const (
	// The id is the router's.
	RouterAddedToAgent     Cast = "router_added_to_agent"
	RouterRemovedFromAgent Cast = "router_removed_from_agent"
	// AgentUpdated says that admin_state_up changed. The id is the agent's type.
	AgentUpdated Cast = "agent_updated"
)

// Casts in ScopeAll. The id is a host's name.
const (
	TunnelUpdate        Cast = "tunnel_update"
	DVRMACAddressUpdate Cast = "dvr_mac_address_update"
)

// Casts about a load balancer, in its own scope. The id is always the load
// balancer's, since that is what is fetched. The vip verbs cover listeners too, and
// also go to each host that it is newly, or no longer, scheduled to.
const (
	CreateVIP               Cast = "create_vip"
	UpdateVIP               Cast = "update_vip"
	DeleteVIP               Cast = "delete_vip"
	CreatePool              Cast = "create_pool"
	UpdatePool              Cast = "update_pool"
	DeletePool              Cast = "delete_pool"
	CreateMember            Cast = "create_member"
	UpdateMember            Cast = "update_member"
	DeleteMember            Cast = "delete_member"
	CreatePoolHealthMonitor Cast = "create_pool_health_monitor"
	UpdatePoolHealthMonitor Cast = "update_pool_health_monitor"
	DeletePoolHealthMonitor Cast = "delete_pool_health_monitor"
)

// Change is one entry of the change log, and the body of a cast.
type Change struct {
	// Sequence is the server's clock in the transaction that made the change.
	Sequence int64  `json:"sequence"`
	Scope    Scope  `json:"scope"`
	Verb     Cast   `json:"verb"`
	ID       string `json:"id"`
	// Verdict is set on an UpdateMember that changes nothing but one member's health, and spares the
	// hosts a fetch. The log does not keep it, so a host that misses the cast fetches as usual.
	Verdict Verdict `json:"verdict,omitzero"`
}

// Verdict is the result of a member's health checks.
type Verdict struct {
	MemberID string       `json:"member_id"`
	Health   model.Status `json:"health"`
}

// GetChanges reads the change log, which makes up for lost casts.
var GetChanges = Call[ChangesRequest, ChangesReply]{TopicChanges, "get_changes"}

// ChangesRequest asks for what happened in some scopes after a sequence number.
type ChangesRequest struct {
	// After is negative to ask only where the log ends.
	After  int64   `json:"after"`
	Scopes []Scope `json:"scopes,omitempty"`
}

// ChangesReply is one page of the log. It never splits a transaction.
type ChangesReply struct {
	Changes []Change `json:"changes,omitempty"`
	// Cursor is the next request's After.
	Cursor int64 `json:"cursor"`
	More   bool  `json:"more,omitempty"`
	// Lost means that After is outside the log, so only a full sync can catch up.
	// Cursor is then the log's end.
	Lost bool `json:"lost,omitempty"`
}
