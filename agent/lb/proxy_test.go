package lb

import (
	"slices"
	"testing"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/manager"
	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// hearsay stands for the other hosts.
type hearsay struct {
	manager.Checkers
	proxies *map[uint16]connsync.Proxies
}

func (h hearsay) HeardProxies() map[uint16]connsync.Proxies { return *h.proxies }

// proxiedCloud is a host with no proxy of its own. Those of h2 and h3 have the numbers 22 and 23.
type proxiedCloud struct {
	*managertest.Rig
	heard map[uint16]connsync.Proxies
}

func newProxiedCloud(t *testing.T) *proxiedCloud {
	c := &proxiedCloud{Rig: newCloud(t, "h1", nil)}
	driver := c.driver()
	driver.env.Checkers = hearsay{driver.env.Checkers, &c.heard}
	c.Hosts.Set("h3", &model.Host{Name: "h3", Number: 3})
	for number, host := range map[byte]string{22: "h2", 23: "h3"} {
		addPort(c.Rig, number, "front", "10.0.0.99", host, func(p *model.Port) { p.DeviceOwner, p.FixedIPs = model.OwnerProxy, nil })
	}
	return c
}

func (c *proxiedCloud) driver() *proxyDriver {
	return c.Manager.(*lbAgent).drivers[model.ProviderHAProxy].(*proxyDriver)
}

func proxiedAt(revision int64, hosts ...string) change {
	return func(b *model.LoadBalancer) {
		b.Provider, b.Revision, b.Hosts = model.ProviderHAProxy, revision, hosts
		b.Proxies = []model.Proxy{{Host: "h2", PortID: "port22"}, {Host: "h3", PortID: "port23"}}
		b.Listeners[0].Frontend, b.Pools[0].Backend = &model.Frontend{}, &model.Backend{}
	}
}

// hear takes what h2 and h3 say, with nil for silence, and returns the proxies that then get clients.
func (c *proxiedCloud) hear(after time.Duration, said ...*connsync.Proxy) []model.Number {
	c.heard = map[uint16]connsync.Proxies{}
	for i, proxy := range said {
		if proxy != nil {
			c.heard[uint16(2+i)] = connsync.Proxies{"lb": *proxy}
		}
	}
	c.Advance(after)
	return slices.Compact(slices.Sorted(slices.Values(scheduled(c.Rig))))
}

func servingAt(revision int64) *connsync.Proxy {
	return &connsync.Proxy{Serves: true, Revision: revision}
}

func TestClientsGoToTheBestProxiesThatThereAre(t *testing.T) {
	c, both, first, second := newProxiedCloud(t), []model.Number{22, 23}, []model.Number{22}, []model.Number{23}
	setBalancer(c.Rig, proxiedAt(7, "h2", "h3"))
	equal(t, "while none is heard", c.hear(time.Second, nil, nil), both)
	equal(t, "while one is silent", c.hear(time.Second, servingAt(7), nil), first)
	equal(t, "the silent one keeps its connections", len(managertest.Rows(c.Rig, tables.Members)), 2)
	equal(t, "a silent one beside a dead one", c.hear(time.Second, &connsync.Proxy{}, nil), second)
	equal(t, "two dead ones", c.hear(time.Second, &connsync.Proxy{}, &connsync.Proxy{}), nil)

	setBalancer(c.Rig, proxiedAt(8, "h2", "h3"))
	equal(t, "just after a change", c.hear(time.Second, servingAt(7), servingAt(8)), both)
	equal(t, "once one has fallen behind", c.hear(2*catchUpTime+time.Second, servingAt(7), servingAt(8)), second)

	setBalancer(c.Rig, proxiedAt(8, "h3"))
	equal(t, "a leaver before its successor serves", c.hear(time.Second, servingAt(8), &connsync.Proxy{}), first)
	equal(t, "and afterwards", c.hear(time.Second, servingAt(8), servingAt(8)), second)
}

func TestActiveWaitsForEveryProxyThatCouldGetAClient(t *testing.T) {
	c := newProxiedCloud(t)
	done := func(after time.Duration, said ...*connsync.Proxy) bool {
		c.hear(after, said...)
		done, _ := c.driver().Progress(c.Balancers.Get(nil, "lb"))
		return done
	}
	setBalancer(c.Rig, proxiedAt(7, "h2", "h3"))
	equal(t, "before the other can have been heard", done(time.Second, servingAt(7), nil), false)
	equal(t, "once it is taken for dead", done(hearingTime, servingAt(7), nil), true)
	setBalancer(c.Rig, proxiedAt(8, "h2", "h3"))
	equal(t, "while one lacks the change", done(time.Second, servingAt(8), servingAt(7)), false)
	equal(t, "once it has fallen behind", done(2*catchUpTime+time.Second, servingAt(8), servingAt(7)), true)
	equal(t, "while none serves", done(time.Second, &connsync.Proxy{Revision: 8}, nil), false)
	equal(t, "reports of a host that does not lead", len(managertest.TakeCalls(c.Rig, rpc.PoolDeployed)), 0)
}
