package haproxy

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
)

// tableSize is how many clients of a pool are remembered. The least recent make room.
const tableSize = "100k"

// Remembers reports whether the pool's persistence needs a table, which the proxies then share.
func Remembers(pool *model.Pool) bool {
	return pool.Backend != nil && pool.Persistence != nil && pool.Persistence.Cookie != model.HTTPCookie
}

func (c *config) persistence(pool *model.Pool) {
	switch p := pool.Persistence; {
	case p == nil:
	case p.Cookie == model.HTTPCookie:
		c.line("cookie SRV insert indirect nocache")
	case p.Cookie == model.AppCookie:
		// By a digest, since long cookies often differ only at their ends.
		c.line("stick store-response res.cook(%s),sha1 table clients_%d", c.argument(p.CookieName), pool.Number)
		c.line("stick match req.cook(%s),sha1 table clients_%d", c.argument(p.CookieName), pool.Number)
	default:
		c.line("stick on src,ipmask(%d,%d) table clients_%d", min(p.PrefixBits, 32), p.PrefixBits, pool.Number)
	}
}

func (c *config) table(pool *model.Pool) {
	c.section("backend clients_%d", pool.Number)
	const longest = 24 * 24 * 3600
	kind := fmt.Sprintf("ipv6 expire %ds", min(max(pool.Persistence.TimeoutSeconds, 1), longest))
	if pool.Persistence.Cookie == model.AppCookie {
		kind = "binary len 20"
	}
	c.line("stick-table type %s size %s peers proxies", kind, tableSize)
}

// peers also hands the tables from a process to the one that replaces it.
func (c *config) peers() {
	c.section("peers proxies")
	everywhere := netip.IPv4Unspecified()
	if arm, found := c.Arms[c.PeerSubnetID]; found && arm.Port.FixedIPs.On(c.PeerSubnetID).Is6() {
		everywhere = netip.IPv6Unspecified()
	}
	c.line("bind %s", netip.AddrPortFrom(everywhere, peersPort))
	c.line("server %s", word(c.Entry.Port.ID))
	for _, id := range slices.Sorted(maps.Keys(c.Peers)) {
		c.line("server %s %s %s", word(id), netip.AddrPortFrom(c.Peers[id], peersPort), c.source(c.PeerSubnetID))
	}
}

var (
	// The two lowest flags say that a process has heard, or given up on, its predecessor and its peers.
	stillLearning = regexp.MustCompile(`\A.* id=proxies .*\bflags=0x[0-9a-f]*[^37bf ] `)
	tableInUse    = regexp.MustCompile(`\bused:[1-9]`)
)

// awaitTables holds back a reload that would forget clients. HAProxy hands its tables on only once it has learnt
// them, which takes ten seconds if nobody can teach it, and the other hosts reload at the same moment.
func (p *Proxy) awaitTables(ctx context.Context) {
	serving := p.serving()
	if serving == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 12*time.Second)
	defer cancel()
	shows := func(command string, pattern *regexp.Regexp) bool {
		asking, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		answer, _ := p.ask(asking, serving.Generation, command) // one that is silent has nothing to hand on
		return pattern.MatchString(answer)
	}
	for (p.inherits || shows("show table", tableInUse)) && shows("show peers", stillLearning) {
		worker.Sleep(ctx, 100*time.Millisecond, nil)
	}
	p.inherits = shows("show table", tableInUse)
}
