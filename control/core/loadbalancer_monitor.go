package core

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"neutrino/control/engine"
)

// HealthMonitor says how a pool's members' health is checked.
type HealthMonitor struct {
	engine.Meta
	BalancerPart
	PoolID         string `json:"pool_id" api:"required,hidden,filter,key"`
	Type           string `json:"type" api:"required,enum=PING|TCP|HTTP|HTTPS|TLS-HELLO|UDP-CONNECT|SCTP"`
	DelaySeconds   int    `json:"delay" api:"required,update,min=1,max=86400"`
	TimeoutSeconds int    `json:"timeout" api:"required,update,min=1,max=86400"`
	MaxRetries     int    `json:"max_retries" api:"required,update,min=1,max=10"`
	MaxRetriesDown int    `json:"max_retries_down" api:"create,update,min=1,max=10,default=3"`

	HTTPMethod string `json:"http_method" api:"create,update,null,enum=GET|HEAD|POST|PUT|DELETE|TRACE|OPTIONS|PATCH|CONNECT"`
	// HTTPVersion is 1.0 or 1.1, which clients send as a number or as text.
	HTTPVersion   any    `json:"http_version" api:"create,update,null"`
	URLPath       string `json:"url_path" api:"create,update,null,max=2048"`
	ExpectedCodes string `json:"expected_codes" api:"create,update,null,max=64"`
	DomainName    string `json:"domain_name" api:"create,update,null"`

	Pools []Object `json:"pools,omitempty" api:"derived"`
}

// HealthMonitors are visible only to their project.
var HealthMonitors = engine.Declare[HealthMonitor](engine.Spec{
	Dialect: engine.Octavia, Singular: "healthmonitor", Path: "lbaas/healthmonitors", Title: "HealthMonitor",
	Omit: []string{"description"}, Quota: true, QuotaAlias: "health_monitor",
})

var monitorRules = engine.Rules[HealthMonitor]{
	Create: createMonitor,
	Update: func(_ *Tx, _, next *HealthMonitor, _ Input) error { return next.check() },
	Expand: expandMonitor,
}

// monitorTypes are by IP protocol. Beyond Octavia's table, PING suits every pool.
var monitorTypes = map[uint8][]string{
	protocolTCP:  {"PING", "TCP", "HTTP", "HTTPS", "TLS-HELLO"},
	protocolUDP:  {"PING", "TCP", "HTTP", "UDP-CONNECT"},
	protocolSCTP: {"PING", "TCP", "HTTP", "UDP-CONNECT"},
}

func createMonitor(tx *Tx, m *HealthMonitor, _ Input) error {
	pool, err := Pools.Owned(tx, m.PoolID)
	if err != nil {
		return err
	}
	if m.Type == "SCTP" && ipProtocol(pool.Protocol) != protocolTCP {
		b, err := LoadBalancers.Get(tx, pool.BalancerID)
		if err != nil {
			return err
		}
		return b.notImplemented("no provider has SCTP monitors. Use PING, or TCP or HTTP with a monitor_port.")
	}
	if allowed := monitorTypes[ipProtocol(pool.Protocol)]; !slices.Contains(allowed, m.Type) {
		return engine.BadRequest("A %s pool cannot have a %s monitor: use one of %s.", pool.Protocol, m.Type, strings.Join(allowed, ", "))
	}
	if err := cmp.Or(adopt(m, pool, pool.BalancerID), m.check()); err != nil {
		return err
	}
	if other, err := HealthMonitors.First(tx, keyPool, pool.ID); err != nil || other == nil {
		return err
	}
	return engine.Conflict("DuplicateHealthMonitor", "Pool %s already has a health monitor: change that one, or delete it first.", pool.ID)
}

var (
	expectedCodesPattern = regexp.MustCompile(`^([1-5]\d\d( *, *[1-5]\d\d)*|[1-5]\d\d-[1-5]\d\d)$`)
	urlPathPattern       = regexp.MustCompile(`^/[!-~]*$`)
	domainNamePattern    = regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]*[A-Za-z0-9])?$`)
)

// check allows a timeout longer than the delay, as Octavia does and its own examples need.
func (m *HealthMonitor) check() error {
	if m.Type == "HTTP" || m.Type == "HTTPS" {
		return m.checkHTTP()
	}
	set := map[string]bool{
		"http_method": m.HTTPMethod != "", "http_version": m.HTTPVersion != nil, "url_path": m.URLPath != "",
		"expected_codes": m.ExpectedCodes != "", "domain_name": m.DomainName != "",
	}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if set[name] {
			return engine.BadRequest("%s is not a valid option for health monitors of type %s.", name, m.Type)
		}
	}
	return nil
}

func (m *HealthMonitor) checkHTTP() error {
	m.HTTPMethod, m.URLPath, m.ExpectedCodes = cmp.Or(m.HTTPMethod, "GET"), cmp.Or(m.URLPath, "/"), cmp.Or(m.ExpectedCodes, "200")
	version := m.httpVersion()
	from, to, isRange := strings.Cut(m.ExpectedCodes, "-")
	_, pathErr := url.ParseRequestURI(m.URLPath)
	switch {
	case version != "1.0" && version != "1.1":
		return engine.BadRequest("The http_version must be 1.0 or 1.1, not %s.", engine.Quote(m.HTTPVersion))
	case !expectedCodesPattern.MatchString(m.ExpectedCodes) || isRange && from > to:
		return engine.BadRequest("The expected_codes %s must be like 200, like 200,202 or like 200-204.", engine.Quote(m.ExpectedCodes))
	case !urlPathPattern.MatchString(m.URLPath) || pathErr != nil:
		return engine.BadRequest("The url_path %s must start with a slash, and have spaces and other special characters escaped.", engine.Quote(m.URLPath))
	case m.DomainName != "" && !domainNamePattern.MatchString(m.DomainName):
		return engine.BadRequest("The domain_name %s is not a host name.", engine.Quote(m.DomainName))
	case m.DomainName != "" && version != "1.1":
		return engine.BadRequest("A domain_name needs http_version 1.1.")
	}
	m.HTTPVersion, _ = json.Number(version).Float64()
	return nil
}

func (m *HealthMonitor) httpVersion() string {
	if text := engine.ScalarText(m.HTTPVersion); m.HTTPVersion != nil && text != "1" {
		return text
	}
	return "1.0"
}

// forgetHealth puts every member back in service when health checks stop.
func forgetHealth(tx *Tx, before, after *HealthMonitor) error {
	if before == nil || after != nil && after.AdminStateUp {
		return nil
	}
	return Members.Each(tx, keyPool, before.PoolID, func(member *Member) error {
		if member.Health == "" {
			return nil
		}
		member.Health = ""
		return Members.SaveStatus(tx, member)
	})
}
