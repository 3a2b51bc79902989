package core

import (
	"fmt"
	"net/netip"

	"neutrino/control/engine"
)

// Listener accepts connections on one port of a VIP.
type Listener struct {
	engine.Meta
	BalancerPart
	Protocol        string         `json:"protocol" api:"required,enum=TCP|UDP|SCTP|HTTP|HTTPS|TERMINATED_HTTPS|PROMETHEUS"`
	Port            uint16         `json:"protocol_port" api:"required,min=1,max=65535"`
	ConnectionLimit int32          `json:"connection_limit" api:"create,update,min=-1,default=-1"`
	PoolID          string         `json:"default_pool_id" api:"create,update,null,key"`
	AllowedCIDRs    []netip.Prefix `json:"allowed_cidrs" api:"create,update,null,max=256"`
	// The timeouts are in milliseconds, up to a year as in Octavia. Zero leaves the hosts' own.
	TimeoutClientData    int64 `json:"timeout_client_data,omitempty" api:"create,update,null,min=0,max=31536000000"`
	TimeoutMemberConnect int64 `json:"timeout_member_connect,omitempty" api:"create,update,null,min=0,max=31536000000"`
	TimeoutMemberData    int64 `json:"timeout_member_data,omitempty" api:"create,update,null,min=0,max=31536000000"`
	ListenerProxying

	DefaultPool   Object   `json:"default_pool,omitempty" api:"create,input"`
	LoadBalancers []Object `json:"loadbalancers,omitempty" api:"derived"`
	// Socket is the same for two listeners that cannot both exist.
	Socket string `json:"socket" api:"hidden,key"`
}

// Listeners are visible only to their project.
var Listeners = engine.Declare[Listener](engine.Spec{Dialect: engine.Octavia, Singular: "listener", Path: "lbaas/listeners", Quota: true})

var listenerRules = engine.Rules[Listener]{
	Create:  createListener,
	Created: populateListener,
	Update:  func(tx *Tx, _, next *Listener, _ Input) error { return next.check(tx) },
	Expand:  expandListener,
}

// ipProtocol is what carries a listener's or a pool's protocol.
func ipProtocol(protocol string) uint8 {
	switch protocol {
	case "UDP":
		return protocolUDP
	case "SCTP":
		return protocolSCTP
	}
	return protocolTCP
}

func createListener(tx *Tx, l *Listener, _ Input) error {
	if l.BalancerID == "" {
		return engine.BadRequest("A listener needs a loadbalancer_id.")
	}
	b, err := LoadBalancers.Owned(tx, l.BalancerID)
	if err != nil {
		return err
	}
	l.ProjectID = b.ProjectID
	if err := l.check(tx); err != nil {
		return err
	}
	l.Socket = fmt.Sprintf("%s/%d/%d", b.ID, ipProtocol(l.Protocol), l.Port)
	if other, err := Listeners.First(tx, "socket", l.Socket); err != nil || other == nil {
		return err
	}
	return engine.Conflict("DuplicateListenerEntry", "Another Listener on this Load Balancer is already using protocol %s and protocol_port %d.",
		l.Protocol, l.Port)
}

func (l *Listener) check(tx *Tx) error {
	if l.Protocol == "TERMINATED_HTTPS" || l.Protocol == "PROMETHEUS" {
		return needsProxy("The protocol " + l.Protocol)
	}
	if err := refuseProxying(l.ListenerProxying); err != nil {
		return err
	}
	b, err := LoadBalancers.Get(tx, l.BalancerID)
	if err != nil {
		return err
	}
	for i, cidr := range l.AllowedCIDRs {
		if cidr.Addr().Is4() != b.VIP.Is4() {
			return engine.BadRequest("The allowed CIDR %s is not of the same IP version as the VIP %s.", cidr, b.VIP)
		}
		l.AllowedCIDRs[i] = cidr.Masked()
	}
	if len(l.AllowedCIDRs) == 0 {
		l.AllowedCIDRs = nil
	}
	if l.PoolID == "" {
		return nil
	}
	pool, err := Pools.Owned(tx, l.PoolID)
	if err != nil {
		return err
	} else if pool.BalancerID != l.BalancerID {
		return engine.NotFound("PoolNotFound", "Pool %s could not be found in load balancer %s.", pool.ID, l.BalancerID)
	}
	return l.checkProtocol(pool)
}

// checkProtocol follows Octavia's table.
func (l *Listener) checkProtocol(pool *Pool) error {
	if l.Protocol == pool.Protocol || l.Protocol == "TCP" && ipProtocol(pool.Protocol) == protocolTCP ||
		l.Protocol == "HTTPS" && pool.Protocol == "TCP" {
		return nil
	}
	return engine.BadRequest("The pool protocol '%s' is invalid while the listener protocol is '%s'.", pool.Protocol, l.Protocol)
}
