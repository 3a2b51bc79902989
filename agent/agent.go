// Package agent is the daemon on each host. One goroutine, the loop, owns the replica:
// it takes in what the fetcher and the wirer find, has the managers plan it, and writes
// the difference to the tables.
//
//	server ─▶ fetcher ─▶ loop ─▶ tables
//	   ▲                 │ ▲
//	   └── call queues ◀─┘ └─▶ wirer ─▶ Open vSwitch, attachments
//
// Beside them, the gateway watcher moves public addresses without waiting for the loop.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/gateway"
	"neutrino/agent/l2"
	"neutrino/agent/l3"
	"neutrino/agent/lb"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/loader"
)

// waitingPunts bounds the programs' requests that wait for the loop.
const waitingPunts = 4096

// Agent is one host's three managers on their loop.
type Agent struct {
	config   Config
	edges    Edges
	log      *slog.Logger
	metrics  *metrics
	link     *serverLink
	fetcher  *fetch.Fetcher
	wirer    *wirer
	gateways *gateway.Watcher
	managers []*managed
	ready    chan struct{}

	wake   signal
	punts  chan loader.Punt
	mu     sync.Mutex
	posted []func()

	// The loop writes these for other goroutines.
	trunk       atomic.Uint32
	underlayMTU atomic.Int64

	// The rest belongs to the loop.
	replica *state.Replica
	plans   *plans
	l2      *l2.Manager
	progress
	restoration
	uplinksErr  error
	unreachable map[netip.Addr]string
}

// New prepares an agent, and changes nothing. Run must follow.
func New(config Config, edges Edges, log *slog.Logger) (*Agent, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	a := &Agent{
		config: config, edges: edges, log: log, metrics: newMetrics(edges.Dataplane), ready: make(chan struct{}),
		wake: newSignal(), punts: make(chan loader.Punt, waitingPunts), replica: state.NewReplica(config.Host),
	}
	a.flushTrouble = trouble{log: log, message: "cannot bring the maps up to date", count: a.metrics.errors.WithLabelValues("maps")}
	a.wiringTrouble = trouble{log: log, message: "cannot bring the switch and the devices up to date", count: a.metrics.errors.WithLabelValues("switch")}
	a.underlayTrouble = trouble{log: log, message: "cannot follow the underlay", count: a.metrics.errors.WithLabelValues("underlay")}
	a.prepareSnapshot()
	a.link = &serverLink{Bus: edges.Bus, save: edges.SaveOrigin, origin: edges.Origin, metrics: a.metrics}
	a.fetcher = fetch.New(fetch.Config{
		Host: config.Host, Bus: a.link, Endpoint: a.endpoint, LogInterval: config.LogInterval, SyncInterval: config.ResyncInterval,
		Deliver: a.deliver, AgentUpdated: a.beatNow, Log: log,
	})
	a.link.restored = a.fetcher.Restored
	a.wirer = &wirer{Edges: edges, hook: config.Hook, wake: newSignal(), deliver: func(found survey) { a.post(func() { a.takeSurvey(found) }) }}
	a.wirer.wish.Store(&wish{})

	a.replica.Wiring.Set(config.Host, &state.Wiring{
		TunnelIP: config.LocalIP, TunnelType: config.TunnelType, FlowQuota: config.FlowQuota, Timeouts: config.Timeouts,
	})
	a.readUnderlay()
	if err := errors.Join(a.uplinksErr, a.adoptNextHops()); err != nil {
		return nil, err
	}
	a.prepareGateways()
	a.manage("l2", func(env manager.Env) manager.Manager {
		a.l2 = l2.New(env, config.BridgeMappings, edges.Links)
		return a.l2
	})
	a.manage("l3", func(env manager.Env) manager.Manager { return l3.New(env) })
	a.manage("lb", func(env manager.Env) manager.Manager { return lb.New(env) })
	a.plans = newPlans(a.replica, edges.Tables, a.managers, log)
	a.publishStates()
	return a, nil
}

func (a *Agent) manage(name string, build func(manager.Env) manager.Manager) {
	m := &managed{name: name, calls: newCallQueue(), heartbeat: newHeartbeat()}
	m.Manager = build(manager.Env{
		Replica: a.replica, Loop: managerLoop{a, m}, Calls: m.calls, Injector: trunkInjector{a},
		Reports: a.edges.Dataplane, Plugger: a.edges.Plugger, Metrics: a.metrics.registry, Log: a.log.With("manager", name),
	})
	a.managers = append(a.managers, m)
}

// Run works until ctx ends, or until it meets what only the operator can mend. Either
// way the tables, the programs and the switch stay as they are.
func (a *Agent) Run(parent context.Context) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	var workers sync.WaitGroup
	for _, m := range a.managers {
		workers.Go(func() { a.beat(ctx, m.heartbeat) })
		workers.Go(func() { m.calls.run(ctx, a.link, a.log) })
	}
	workers.Go(func() { stop(a.follow(ctx)) })
	workers.Go(func() { stop(a.edges.Dataplane.ReadPunts(ctx, a.takePunt)) })
	workers.Go(func() { a.wirer.run(ctx) })
	workers.Go(func() { a.watchGateways(ctx) })
	workers.Go(func() { a.sweep(ctx) })
	workers.Go(func() { a.keepSnapshot(ctx) })
	workers.Go(func() { a.restoreIfAlone(ctx) })
	a.loop(ctx)
	for _, m := range a.managers {
		m.Close()
	}
	workers.Wait()
	if parent.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

// follow waits for each manager's first heartbeat, so that the server knows the agents
// and a disabled one learns so before it deploys anything.
func (a *Agent) follow(ctx context.Context) error {
	for _, m := range a.managers {
		select {
		case <-m.heartbeat.registered:
		case <-ctx.Done():
			return nil
		}
	}
	return a.fetcher.Run(ctx)
}

// Ready is closed once the first full sync is complete.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// Ping returns once the loop has shown that it is not stuck.
func (a *Agent) Ping(ctx context.Context) error {
	_, err := ask(ctx, a, func() bool { return true })
	return err
}

// Reconnected says that the bus has come back, so that casts and replies may have been lost.
func (a *Agent) Reconnected() {
	a.link.abandonCalls()
	a.fetcher.ReadLog()
	a.beatNow()
}

func (a *Agent) takePunt(punt loader.Punt) {
	select {
	case a.punts <- punt:
	default:
		a.metrics.lostPunts.Inc()
	}
}

// sweep frees the room of ended flows, and spends at most a fiftieth of one core on it.
func (a *Agent) sweep(ctx context.Context) {
	const shortestPause, longestPause, pausePerWork = 2 * time.Second, time.Minute, 50
	failures := trouble{log: a.log, message: "cannot remove ended flows", count: a.metrics.errors.WithLabelValues("sweep")}
	for ctx.Err() == nil {
		began := time.Now()
		entries, err := a.edges.Dataplane.SweepFlows()
		if failures.note(err); err == nil {
			a.metrics.flows.Set(float64(entries))
		}
		select {
		case <-time.After(min(max(shortestPause, pausePerWork*time.Since(began)), longestPause)):
		case <-ctx.Done():
		}
	}
}

// trunkInjector implements manager.Injector.
type trunkInjector struct{ agent *Agent }

func (i trunkInjector) Inject(vni uint32, frame []byte) error {
	trunk := i.agent.trunk.Load()
	if trunk == 0 {
		return errors.New("the trunk to Open vSwitch is missing")
	}
	return i.agent.edges.Links.Send(int(trunk), frame, loader.InjectMark(vni))
}
