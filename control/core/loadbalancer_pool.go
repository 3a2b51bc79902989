package core

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"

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
	PoolTLS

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
	Delete:  refusePoolInUse,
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

// proxyProtocols has the version of the PROXY header, by the pool's protocol.
var proxyProtocols = map[string]int{"PROXY": 1, "PROXYV2": 2}

func (p *Pool) check(tx *Tx) error {
	b, err := LoadBalancers.Get(tx, p.BalancerID)
	if err == nil && proxyProtocols[p.Protocol] != 0 {
		err = b.needProxy("The protocol " + p.Protocol)
	}
	if err != nil {
		return err
	}
	switch err := p.checkTLS(b); {
	case err != nil || p.Persistence == nil:
		return err
	case (p.Persistence.Type == model.AppCookie) != (p.Persistence.CookieName != ""):
		return engine.BadRequest("Persistence by APP_COOKIE needs a cookie_name, and no other type takes one.")
	case p.usesCookies():
		return cmp.Or(b.needProxy(byCookie), p.checkCookies(tx))
	}
	if mask := p.Persistence.Granularity; mask.IsValid() {
		if _, size := net.IPMask(mask.AsSlice()).Size(); size != b.VIP.BitLen() {
			return engine.BadRequest("The persistence_granularity %s is not a netmask of the same IP version as the VIP %s.", mask, b.VIP)
		}
	}
	return nil
}

const byCookie = "Persistence by cookie"

func (p *Pool) usesCookies() bool { return p.Persistence != nil && p.Persistence.Type != "SOURCE_IP" }

func (p *Pool) checkCookies(tx *Tx) error {
	switch name := p.Persistence.CookieName; {
	case !slices.Contains(poolProtocols["HTTP"], p.Protocol):
		return engine.BadRequest("A %s pool has no cookies: use SOURCE_IP persistence, or an HTTP pool.", p.Protocol)
	case name != "" && !model.IsToken(name):
		return engine.BadRequest("The cookie_name %s is not one that HTTP allows: leave out spaces, quotes and separators.", engine.Quote(name))
	case p.Persistence.TimeoutSeconds != 0 || p.Persistence.Granularity.IsValid():
		return engine.BadRequest("Only SOURCE_IP persistence takes a persistence_timeout or a persistence_granularity.")
	}
	return Listeners.Each(tx, "default_pool_id", p.ID, func(l *Listener) error { return l.needHTTP(byCookie) })
}

// listenerIDs are those that send to the pool, by default or by a policy.
func (p *Pool) listenerIDs(tx *Tx) ([]string, error) {
	ids, listenersErr := Listeners.FindIDs(tx, "default_pool_id", p.ID)
	policies, err := L7Policies.Find(tx, keyRedirectPool, p.ID)
	for _, policy := range policies {
		ids = append(ids, policy.ListenerID)
	}
	return sortedSet(ids), errors.Join(listenersErr, err)
}

func refusePoolInUse(tx *Tx, p *Pool) error {
	policy, err := L7Policies.First(tx, keyRedirectPool, p.ID)
	if policy != nil {
		return engine.Conflict("PoolInUseByL7Policy", "Pool %s is in use by L7 policy %s: change or delete that first.", p.ID, policy.ID)
	}
	return err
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
