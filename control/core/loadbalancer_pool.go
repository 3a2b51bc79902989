package core

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// Pool is a set of members, which any of its load balancer's listeners may use.
type Pool struct {
	engine.Meta
	BalancerPart
	Protocol    string              `json:"protocol" api:"required,enum=TCP|UDP|SCTP|HTTP|HTTPS|PROXY|PROXYV2"`
	Algorithm   model.Algorithm     `json:"lb_algorithm" api:"required,update,enum=ROUND_ROBIN|LEAST_CONNECTIONS|SOURCE_IP|SOURCE_IP_PORT"`
	Persistence *SessionPersistence `json:"session_persistence" api:"create,update"`
	PoolProxying

	ListenerID string `json:"listener_id,omitempty" api:"create,input"`
	// A create may give whole members and a monitor. Only their ids are shown.
	Members       []Object `json:"members,omitempty" api:"create,derived"`
	Monitor       Object   `json:"healthmonitor,omitempty" api:"create,input"`
	MonitorID     string   `json:"healthmonitor_id,omitempty" api:"derived,null"`
	Listeners     []Object `json:"listeners,omitempty" api:"derived"`
	LoadBalancers []Object `json:"loadbalancers,omitempty" api:"derived"`
}

// SessionPersistence keeps a client on one member.
type SessionPersistence struct {
	Type           string `json:"type" api:"required,enum=SOURCE_IP|HTTP_COOKIE|APP_COOKIE"`
	CookieName     string `json:"cookie_name" api:"null"`
	TimeoutSeconds int32  `json:"persistence_timeout" api:"null,min=0"`
	// Granularity is a netmask: clients within one count as the same.
	Granularity netip.Addr `json:"persistence_granularity" api:"null"`
}

const (
	keyPool                   = "pool_id"
	defaultPersistenceSeconds = 360 // Octavia's
)

// Pools are visible only to their project.
var Pools = engine.Declare[Pool](engine.Spec{Dialect: engine.Octavia, Singular: "pool", Path: "lbaas/pools", Quota: true})

var poolRules = engine.Rules[Pool]{
	Create:  createPool,
	Created: populatePool,
	Update:  func(tx *Tx, _, next *Pool, _ Input) error { return next.check(tx) },
	Expand:  expandPool,
}

func createPool(tx *Tx, p *Pool, _ Input) error {
	if p.ListenerID == "" {
		if p.BalancerID == "" {
			return engine.BadRequest("A pool needs a loadbalancer_id or a listener_id.")
		}
		b, err := LoadBalancers.Owned(tx, p.BalancerID)
		if err != nil {
			return err
		}
		p.ProjectID = b.ProjectID
		return p.check(tx)
	}
	listener, err := Listeners.Owned(tx, p.ListenerID)
	if err != nil {
		return err
	} else if listener.PoolID != "" {
		return engine.Conflict("DuplicatePoolEntry", "Listener %s already has the default pool %s.", listener.ID, listener.PoolID)
	}
	if err := adopt(p, listener, listener.BalancerID); err != nil {
		return err
	}
	return p.check(tx)
}

func (p *Pool) check(tx *Tx) error {
	if strings.HasPrefix(p.Protocol, "PROXY") {
		return engine.BadRequest("The protocol %s needs a proxy, and this provider has none: use TCP, since members see the client's address.", p.Protocol)
	}
	if err := refuseProxying(p.PoolProxying); err != nil || p.Persistence == nil {
		return err
	}
	if p.Persistence.Type != "SOURCE_IP" || p.Persistence.CookieName != "" {
		return needsProxy("Persistence by cookie")
	}
	b, err := LoadBalancers.Get(tx, p.BalancerID)
	if err != nil {
		return err
	}
	if mask := p.Persistence.Granularity; mask.IsValid() {
		if _, size := net.IPMask(mask.AsSlice()).Size(); size != b.VIP.BitLen() {
			return engine.BadRequest("The persistence_granularity %s is not a netmask of the same IP version as the VIP %s.", mask, b.VIP)
		}
	}
	return nil
}

func poolChanged(tx *Tx, before, after *Pool) error {
	if after != nil {
		return nil
	}
	err := Listeners.Each(tx, "default_pool_id", before.ID, func(listener *Listener) error {
		listener.PoolID = ""
		return Listeners.Save(tx, listener)
	})
	return errors.Join(err, Members.RemoveAll(tx, keyPool, before.ID), HealthMonitors.RemoveAll(tx, keyPool, before.ID))
}
