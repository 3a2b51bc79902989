package core

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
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
	// The timeouts are in milliseconds, up to a year as in Octavia.
	TimeoutClientData    *int64 `json:"timeout_client_data,omitempty" api:"create,update,min=0,max=31536000000"`
	TimeoutMemberConnect *int64 `json:"timeout_member_connect,omitempty" api:"create,update,min=0,max=31536000000"`
	TimeoutMemberData    *int64 `json:"timeout_member_data,omitempty" api:"create,update,min=0,max=31536000000"`
	// TimeoutTCPInspect is the longest that content is waited for, which a listener that inspects none never exceeds.
	TimeoutTCPInspect *int64 `json:"timeout_tcp_inspect,omitempty" api:"create,update,min=0,max=31536000000"`
	// InsertHeaders has true or false, as text, for each name.
	InsertHeaders Object `json:"insert_headers,omitempty" api:"create,update"`
	ListenerTLS

	// A create may give a whole pool and whole policies. Only their ids are shown.
	DefaultPool Object   `json:"default_pool,omitempty" api:"create,input"`
	L7Policies  []Object `json:"l7policies,omitempty" api:"create,derived"`
	// PolicyIDs are in order of position.
	PolicyIDs     []string `json:"l7policy_ids,omitempty" api:"hidden"`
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
	b, err := LoadBalancers.Get(tx, l.BalancerID)
	if err != nil {
		return err
	} else if l.Protocol == "PROMETHEUS" {
		return b.notImplemented("no provider has PROMETHEUS listeners. Read the load balancer's statistics, or the agents' metrics.")
	}
	if err := cmp.Or(l.checkCIDRs(b.VIP), l.checkHeaders(b), l.checkTLS(tx, b)); err != nil {
		return err
	}
	if b.isProxied() {
		l.TimeoutClientData, l.TimeoutMemberData = cmp.Or(l.TimeoutClientData, new(int64(50000))), cmp.Or(l.TimeoutMemberData, new(int64(50000)))
		l.TimeoutMemberConnect, l.TimeoutTCPInspect = cmp.Or(l.TimeoutMemberConnect, new(int64(5000))), cmp.Or(l.TimeoutTCPInspect, new(int64))
	}
	if l.PoolID == "" {
		return nil
	}
	return l.checkPool(tx, l.PoolID)
}

func (l *Listener) checkCIDRs(vip netip.Addr) error {
	for i, cidr := range l.AllowedCIDRs {
		if cidr.Addr().Is4() != vip.Is4() {
			return engine.BadRequest("The allowed CIDR %s is not of the same IP version as the VIP %s.", cidr, vip)
		}
		l.AllowedCIDRs[i] = cidr.Masked()
	}
	if len(l.AllowedCIDRs) == 0 {
		l.AllowedCIDRs = nil
	}
	return nil
}

const terminatedHTTPS = "TERMINATED_HTTPS"

func (l *Listener) readsHTTP() bool { return l.Protocol == "HTTP" || l.Protocol == terminatedHTTPS }

func (l *Listener) needHTTP(what string) error {
	if l.readsHTTP() {
		return nil
	}
	return engine.BadRequest("%s needs a listener that reads requests, and a %s listener does not: use HTTP or TERMINATED_HTTPS.", what, l.Protocol)
}

func (l *Listener) checkHeaders(b *LoadBalancer) error {
	for _, name := range slices.Sorted(maps.Keys(l.InsertHeaders)) {
		l.InsertHeaders[name] = engine.ScalarText(l.InsertHeaders[name])
		if _, err := engine.ParseBool(engine.ScalarText(l.InsertHeaders[name])); err != nil || !slices.Contains(model.InsertableHeaders, name) {
			return engine.BadRequest("The entry %s of insert_headers is invalid: give true or false for any of %s.",
				engine.Quote(name), strings.Join(model.InsertableHeaders, ", "))
		}
	}
	for _, name := range l.insertedHeaders() {
		if err := cmp.Or(b.needProxy("The header "+name), l.needHTTP("The header "+name)); err != nil {
			return err
		} else if strings.HasPrefix(name, "X-SSL") && l.Protocol != terminatedHTTPS {
			return engine.BadRequest("The header %s tells of the client's TLS, and so needs a TERMINATED_HTTPS listener.", name)
		}
	}
	return nil
}

func (l *Listener) insertedHeaders() (names []string) {
	for name, value := range l.InsertHeaders {
		if isOn, _ := engine.ParseBool(engine.ScalarText(value)); isOn {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

// poolProtocols is Octavia's table, by the listener's protocol.
var poolProtocols = map[string][]string{
	"TCP": {"TCP", "HTTP", "HTTPS", "PROXY", "PROXYV2"}, "HTTPS": {"HTTPS", "TCP", "PROXY", "PROXYV2"},
	"HTTP": {"HTTP", "PROXY", "PROXYV2"}, terminatedHTTPS: {"HTTP", "PROXY", "PROXYV2"}, "UDP": {"UDP"}, "SCTP": {"SCTP"},
}

// checkPool refuses a pool that the listener cannot send to, by default or by a policy.
func (l *Listener) checkPool(tx *Tx, id string) error {
	pool, err := Pools.Owned(tx, id)
	if err != nil {
		return err
	} else if pool.BalancerID != l.BalancerID {
		return engine.NotFound("PoolNotFound", "Pool %s could not be found in load balancer %s.", pool.ID, l.BalancerID)
	}
	if allowed := poolProtocols[l.Protocol]; !slices.Contains(allowed, pool.Protocol) {
		return engine.BadRequest("The pool protocol '%s' is invalid while the listener protocol is '%s': use one of %s.",
			pool.Protocol, l.Protocol, strings.Join(allowed, ", "))
	} else if pool.usesCookies() {
		return l.needHTTP(byCookie)
	}
	return nil
}
