package connsync

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"neutrino/agent/conntrack"
	"neutrino/agent/gateway/liveness"
	"neutrino/agent/tables"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// Config is all that an Exchange touches.
type Config struct {
	Sweeper *conntrack.Sweeper
	Board   *Board
	Tables  loader.Tables
	Fabric  func() *liveness.Fabric
	// Frontends returns, in order, the load balancers' public addresses that this host may come to announce.
	Frontends func() []loader.AddressKey
	// Yield answers another host's claim to a port.
	Yield func(ctx context.Context, to string, claim Claim) Parcel
	Log   *slog.Logger
}

// Exchange follows the hosts whose connections this one needs to know of, and answers those that follow it.
type Exchange struct {
	Config
	Learnt, Failures atomic.Uint64
	wake             worker.Signal

	mu        sync.Mutex // guards what follows
	balancers map[string]conntrack.Balancer
	changed   bool
	heard     map[uint16][]conntrack.Count
}

// New returns one that does nothing until Run.
func New(config Config) *Exchange {
	return &Exchange{Config: config, wake: worker.NewSignal(), balancers: map[string]conntrack.Balancer{}, heard: map[uint16][]conntrack.Count{}}
}

// Watch replaces what is known of a load balancer. One with neither pools nor checkers is forgotten.
func (e *Exchange) Watch(id string, balancer conntrack.Balancer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if reflect.DeepEqual(e.balancers[id], balancer) {
		return
	}
	if e.balancers[id], e.changed = balancer, true; len(balancer.Pools)+len(balancer.Checkers) == 0 {
		delete(e.balancers, id)
	}
	e.wake.Raise()
}

// Run works until ctx ends.
func (e *Exchange) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { e.serve(ctx) })
	loads, trouble := conntrack.NewLoads(e.Tables), worker.Trouble{Log: e.Log, Message: "cannot write the members' loads"}
	sources := map[uint16]*source{}
	var counted []conntrack.Pool
	var frontends []loader.AddressKey
	for complete := false; ctx.Err() == nil; worker.Sleep(ctx, quietInterval/2, e.wake) {
		latest := e.Frontends()
		e.mu.Lock()
		var balancers map[string]conntrack.Balancer
		changed, heard := e.changed || !complete || !slices.Equal(latest, frontends), e.heard
		if e.changed, e.heard = false, map[uint16][]conntrack.Count{}; changed {
			balancers = maps.Clone(e.balancers)
		}
		e.mu.Unlock()
		if changed {
			var wanted map[uint16]subscription
			wanted, counted, complete = e.subscriptions(balancers, latest)
			frontends = latest
			e.connect(ctx, &workers, sources, wanted)
		}
		for host, counts := range heard {
			loads.Hear(host, counts, loader.Now())
		}
		trouble.Note(loads.Write(counted, loader.Now()))
		worker.Sleep(ctx, interval/5, nil) // Many hosts' counts are written together.
	}
}

// subscriptions says what to ask of each host, and which pools need counts. It is incomplete while a frontend is not in the maps.
func (e *Exchange) subscriptions(balancers map[string]conntrack.Balancer, frontends []loader.AddressKey) (
	wanted map[uint16]subscription, counted []conntrack.Pool, complete bool,
) {
	byVIP := map[loader.AddressKey][]loader.AddressKey{}
	wanted, complete = map[uint16]subscription{}, true
	for _, frontend := range frontends {
		var address loader.Address
		complete = e.Tables.Lookup(tables.Addresses.Name, &frontend, &address) && complete
		byVIP[address.Inside] = append(byVIP[address.Inside], frontend)
	}
	for _, id := range slices.Sorted(maps.Keys(balancers)) {
		balancer, hosts := balancers[id], map[uint16][]uint32{}
		for _, host := range balancer.Checkers {
			asked := wanted[host]
			asked.Balancers = append(asked.Balancers, id)
			wanted[host] = asked
		}
		for _, pool := range balancer.Pools {
			listeners := slices.Concat(pool.Limited, pool.Compared)
			if len(listeners) > 0 {
				counted = append(counted, pool)
			}
			for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(balancer.Relays), maps.Values(pool.Hosts))))) {
				hosts[host] = append(hosts[host], listeners...)
			}
		}
		for host, listeners := range hosts {
			if len(listeners)+len(byVIP[balancer.VIP]) > 0 {
				asked := wanted[host]
				asked.Frontends, asked.Listeners = append(asked.Frontends, byVIP[balancer.VIP]...), append(asked.Listeners, listeners...)
				wanted[host] = asked
			}
		}
	}
	return wanted, counted, complete
}

func (e *Exchange) connect(ctx context.Context, workers *sync.WaitGroup, sources map[uint16]*source, wanted map[uint16]subscription) {
	for host, running := range sources {
		if _, still := wanted[host]; !still {
			running.stop()
			delete(sources, host)
		}
	}
	for host, asked := range wanted {
		if running := sources[host]; running != nil {
			running.subscribe(asked)
			continue
		}
		own, stop := context.WithCancel(ctx)
		started := &source{Exchange: e, host: host, stop: stop, changes: make(chan subscription, 1)}
		started.subscribe(asked)
		sources[host] = started
		workers.Go(func() { started.run(own) })
	}
}
