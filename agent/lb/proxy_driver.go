package lb

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"neutrino/agent/connsync"
	"neutrino/agent/haproxy"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/control/model"
)

const (
	// A proxy gets no new clients once it lacks a revision that this host has had for one to two catchUpTimes.
	catchUpTime = 5 * time.Second
	// hearingTime is how long it may take to hear from a host that is well.
	hearingTime = 2 * time.Second
)

// proxyDriver runs HAProxy on each of a load balancer's hosts. Each host says whether its own proxy
// serves, and which revision, straight to the hosts that steer clients.
type proxyDriver struct {
	env manager.Env
	// followed has every proxied load balancer that is deployed, and local those with a proxy here.
	followed map[string]*followedBalancer
	local    map[string]*localProxy
	heard    map[uint16]connsync.Proxies
	metrics  proxyMetrics
	now      time.Time
	// news means that something has changed since review last ran.
	news     bool
	reviewAt time.Time

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
}

type followedBalancer struct {
	*model.LoadBalancer
	since time.Time
	// A proxy with less than floor has fallen behind. marked is the revision that this host had at markedAt, and the next floor.
	floor, marked int64
	markedAt      time.Time
	// progress is the last that Tick has told of.
	progress progress
}

func newProxyDriver(env manager.Env) *proxyDriver {
	d := &proxyDriver{env: env, followed: map[string]*followedBalancer{}, local: map[string]*localProxy{}, metrics: newProxyMetrics(env.Metrics), now: time.Now()}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if env.Proxies == nil {
		return d
	}
	if err := d.Available(); err != nil {
		env.Log.Info("this host gets no load balancers of the provider haproxy", "cause", err)
	}
	// An earlier agent's are looked after from now on, also if the server is away.
	ids, err := env.Proxies.List()
	if err != nil {
		env.Log.Warn("cannot look for the proxies that are running", "error", err)
	}
	for _, id := range ids {
		d.localProxy(id)
	}
	return d
}

func (d *proxyDriver) Available() error {
	if d.env.Proxies == nil {
		return errors.New("this host is simulated")
	}
	_, err := d.env.Proxies.Find()
	return err
}

func (d *proxyDriver) Deploy(balancer *model.LoadBalancer) {
	if d.followed[balancer.ID] == nil {
		d.followed[balancer.ID] = &followedBalancer{since: d.now, marked: balancer.Revision, markedAt: d.now}
	}
	d.followed[balancer.ID].LoadBalancer, d.news = balancer, true
	if ownProxy(balancer, d.env.Replica.Self) == nil {
		d.remove(balancer.ID)
	} else if spec := newTopology(plan.Draft{Replica: d.env.Replica}).proxySpec(balancer); spec != nil && d.env.Proxies != nil {
		d.keep(balancer.ID, spec)
	}
}

func (d *proxyDriver) Undeploy(id string) {
	delete(d.followed, id)
	d.news = true
	d.remove(id)
}

func (d *proxyDriver) RemoveOrphans() {
	for id := range d.local {
		if b := d.env.Replica.Balancers.Get(nil, id); b == nil || ownProxy(b, d.env.Replica.Self) == nil {
			d.keep(id, nil)
		}
	}
}

// stateOf returns what is said of a proxy, and whether its host can be heard.
func (d *proxyDriver) stateOf(balancerID, hostName string) (state connsync.Proxy, said, heard bool) {
	if hostName == d.env.Replica.Self {
		state, said = d.local[balancerID].state()
		return state, said, true
	}
	var proxies connsync.Proxies
	if host := d.env.Replica.Hosts.Get(nil, hostName); host != nil {
		proxies, heard = d.heard[host.Number]
	}
	state, said = proxies[balancerID]
	return state, said, heard
}

// progress is how far the proxies on a load balancer's hosts have come with a revision.
type progress struct {
	revision int64
	// Some serve it, some may yet, and it is late if they have had their time.
	served, awaited, late bool
}

func (d *proxyDriver) progressOf(b *followedBalancer) progress {
	found := progress{revision: b.Revision, late: b.floor >= b.Revision}
	for _, host := range b.Hosts {
		switch state, _, heard := d.stateOf(b.ID, host); {
		case state.Revision >= b.Revision:
			found.served = found.served || state.Serves
		case heard && state.Revision >= b.floor || d.now.Sub(b.since) < hearingTime:
			found.awaited = true
		}
	}
	return found
}

// Progress waits for every proxy that could get a client. One that fails is that host's problem, unless all do.
func (d *proxyDriver) Progress(balancer *model.LoadBalancer) (done bool, err error) {
	found := d.progressOf(d.followed[balancer.ID])
	if own := d.local[balancer.ID]; own != nil && found.late && !found.served {
		return false, own.problem()
	}
	return found.served && !found.awaited, nil
}

func (d *proxyDriver) Tick(now time.Time) (changed []string) {
	d.now = now
	if len(d.followed)+len(d.local) == 0 && !d.news {
		return nil
	}
	if heard := d.env.Checkers.HeardProxies(); !maps.EqualFunc(heard, d.heard, maps.Equal) {
		d.heard, d.news = heard, true
	}
	if !d.news && now.Before(d.reviewAt) {
		return nil
	}
	d.news, d.reviewAt = false, now.Add(hearingTime/4)
	for id, b := range d.followed {
		if now.Sub(b.markedAt) >= catchUpTime {
			b.floor, b.marked, b.markedAt = b.marked, b.Revision, now
		}
		d.tendLeaver(b)
		// A failure may come at any time after the revision is late.
		if found := d.progressOf(b); found != b.progress || found.late && !found.served && b.ProvisioningStatus != model.StatusError {
			b.progress, changed = found, append(changed, id)
		}
	}
	d.publish()
	return changed
}

// publish tells the other hosts of this one's proxies, and the plans of all.
func (d *proxyDriver) publish() {
	own, serving := connsync.Proxies{}, map[string]bool{}
	for id, b := range d.followed {
		if state, said := d.local[id].state(); said {
			own[id] = state
		}
		for _, proxy := range b.Proxies {
			if state, said, _ := d.stateOf(id, proxy.Host); said && (!state.Serves || state.Revision >= b.floor) {
				serving[proxy.PortID] = state.Serves
			}
		}
	}
	d.env.Checkers.TellProxies(own)
	d.env.Replica.Proxies.Replace(serving)
}

// tendLeaver ends the proxy of a host that is no longer the load balancer's: once another serves, it
// first asks for no new clients, and then stops listening when all have heard that.
func (d *proxyDriver) tendLeaver(b *followedBalancer) {
	own := d.local[b.ID]
	if own == nil || own.spec == nil {
		return
	}
	succeeded := slices.ContainsFunc(b.Hosts, func(host string) bool {
		state, _, _ := d.stateOf(b.ID, host)
		return state.Serves
	})
	if slices.Contains(b.Hosts, d.env.Replica.Self) {
		own.leftAt = time.Time{}
	} else if own.leftAt.IsZero() && (succeeded || own.status != nil && !own.status.Serves) {
		own.leftAt = d.now
	}
	if next := *own.spec; next.Retire != own.retires(d.now) {
		d.keep(b.ID, &next)
	}
}

// keep hands the proxy's keeper a spec, if that is news.
func (d *proxyDriver) keep(id string, spec *haproxy.Spec) {
	own := d.localProxy(id)
	if spec != nil {
		spec.Retire = own.retires(d.now)
	}
	if spec == nil || !reflect.DeepEqual(spec, own.spec) {
		own.spec = spec
		own.keeper.Set(spec)
	}
}

func (d *proxyDriver) remove(id string) {
	if d.local[id] != nil {
		d.keep(id, nil)
	}
}

func (d *proxyDriver) Problems() map[string]error {
	problems := map[string]error{}
	for id, own := range d.local {
		if err := own.problem(); err != nil {
			problems[id] = err
		}
	}
	return problems
}

func (d *proxyDriver) Close() {
	d.cancel()
	d.work.Wait()
}
