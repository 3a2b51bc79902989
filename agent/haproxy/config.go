package haproxy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"neutrino/control/model"
)

// peersPort is where proxies share their tables of persistence. The programs admit only each other there.
const peersPort = 1023

// config is a Spec as HAProxy reads it. Tenants' text enters it only through word, argument and literal.
type config struct {
	Spec
	text strings.Builder
	// backends are by name.
	backends map[string]backend
	// servers has the member of each "backend/server".
	servers map[string]string
	listens bool
	err     error
}

// backend is a pool as some listeners use it: HAProxy keeps the mode and the members' timeouts there.
type backend struct {
	*model.Pool
	http          bool
	connect, data int64
}

// render writes the spec, with these members disabled. The rest of it does not depend on health.
func render(spec Spec, threads int, disabled map[string]bool) *config {
	c := &config{Spec: spec, backends: map[string]backend{}, servers: map[string]string{}}
	c.section("global")
	c.line("stats socket fd@%d level admin expose-fd listeners", adminFD)
	c.line("nbthread %d", threads)
	c.line("localpeer %s", word(spec.Entry.Port.ID))
	c.section("defaults")
	c.line("retries 3")
	c.line("option redispatch 1")
	for _, listener := range spec.Balancer.Listeners {
		if listener.Frontend != nil && listener.AdminStateUp && spec.Balancer.AdminStateUp {
			c.frontend(listener)
		}
	}
	tables := map[model.Number]*model.Pool{}
	for _, name := range slices.Sorted(maps.Keys(c.backends)) {
		b := c.backends[name]
		if c.backend(name, b, disabled); Remembers(b.Pool) {
			tables[b.Number] = b.Pool
		}
	}
	if len(tables) > 0 {
		c.peers()
	}
	for _, number := range slices.Sorted(maps.Keys(tables)) {
		c.table(tables[number])
	}
	return c
}

func (c *config) section(format string, arguments ...any) {
	fmt.Fprintf(&c.text, format+"\n", arguments...)
}

func (c *config) line(format string, arguments ...any) { c.section("  "+format, arguments...) }

func (c *config) fail(format string, arguments ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, arguments...))
}

// delay leaves out zero, which is none. HAProxy counts to 24 days.
func (c *config) delay(keyword string, milliseconds int64) {
	if milliseconds > 0 {
		c.line("%s %d", keyword, min(milliseconds, math.MaxInt32))
	}
}

func (c *config) frontend(listener model.Listener) {
	f := listener.Frontend
	c.listens = true
	c.section("frontend listener_%d", listener.Number)
	c.line("bind %s%s", netip.AddrPortFrom(c.Balancer.VIP, listener.Port), c.bindTLS(f.TLS))
	c.delay("timeout client", f.ClientData)
	c.delay("tcp-request inspect-delay", f.TCPInspect)
	if f.HTTP {
		c.line("mode http")
		// A process that is replaced would otherwise close idle connections just as their clients use them.
		c.line("option idle-close-on-response")
		c.headers(listener)
		c.policies(f)
	}
	if listener.PoolID != "" {
		c.line("default_backend %s", c.use(listener.PoolID, f))
	}
}

// use returns the name of the pool's backend for the frontend.
func (c *config) use(poolID string, f *model.Frontend) string {
	i := slices.IndexFunc(c.Balancer.Pools, func(p model.Pool) bool { return p.ID == poolID && p.Backend != nil })
	if i < 0 {
		c.fail("pool %s is not one that proxies serve", poolID)
		return ""
	}
	pool := &c.Balancer.Pools[i]
	b := backend{pool, f.HTTP || pool.Persistence != nil && pool.Persistence.Cookie != "", f.MemberConnect, f.MemberData}
	name := fmt.Sprintf("pool_%d_%t_%d_%d", pool.Number, b.http, b.connect, b.data)
	c.backends[name] = b
	return name
}

func (c *config) backend(name string, b backend, disabled map[string]bool) {
	c.section("backend %s", name)
	if b.http {
		c.line("mode http")
	}
	c.delay("timeout connect", b.connect)
	c.delay("timeout server", b.data)
	c.line("option allbackups")
	c.balance(b.Algorithm)
	c.persistence(b.Pool)
	options := map[int]string{1: " send-proxy", 2: " send-proxy-v2"}[b.Backend.ProxyProtocol] + c.serverTLS(b.Backend.TLS, b.http)
	for _, member := range b.Members {
		if !b.AdminStateUp || !member.AdminStateUp || c.Astray[member.ID] {
			continue
		}
		server := fmt.Sprintf("member_%d", member.Number)
		c.servers[name+"/"+server] = member.ID
		// The id places it in the hashes, alike on every host.
		own := fmt.Sprintf("id %d weight %d %s", member.Number, member.Weight, c.source(member.SubnetID))
		if b.Persistence != nil && b.Persistence.Cookie == model.HTTPCookie {
			own += " cookie " + word(member.ID)
		}
		if member.Backup {
			own += " backup"
		}
		if disabled[member.ID] {
			own += " disabled"
		}
		c.line("server %s %s %s%s", server, netip.AddrPortFrom(member.Address, member.Port), own, options)
	}
}

// source names the interface too, since two subnets may have the same range.
func (c *config) source(subnetID string) string {
	arm, found := c.Arms[subnetID]
	if !found {
		c.fail("this host's proxy has no port on subnet %s: free one of its addresses", subnetID)
		return ""
	}
	return fmt.Sprintf("source %s interface %s", netip.AddrPortFrom(arm.Port.FixedIPs.On(subnetID), 0), arm.ifname())
}

func (c *config) balance(algorithm model.Algorithm) {
	switch algorithm {
	case model.RoundRobin:
		c.line("balance roundrobin")
	case model.LeastConnections:
		c.line("balance leastconn")
	case model.SourceIP:
		c.line("balance source")
		c.line("hash-type consistent")
	case model.SourceIPPort:
		c.line("tcp-request content set-var-fmt(txn.client) %%ci:%%cp")
		c.line("balance hash var(txn.client)")
		c.line("hash-type consistent")
	default:
		c.fail("the algorithm %q is unknown: upgrade this agent", algorithm)
	}
}
