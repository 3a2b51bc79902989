// Package agent is the daemon on each host. One goroutine, the loop, owns the replica:
// it takes in what the fetcher and the reconciler find, has the managers plan it, and writes
// the difference to the tables.
//
//	server ─▶ fetcher ─▶ loop ─▶ tables
//	   ▲                 │ ▲
//	   └── call queues ◀─┘ └─▶ reconciler ─▶ Open vSwitch, attachments
//
// Beside them, the gateway watcher moves public addresses without waiting for the loop.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"

	"neutrino/agent/config"
	"neutrino/agent/connsync"
	"neutrino/agent/fetch"
	"neutrino/agent/gateway"
	"neutrino/agent/gateway/election"
	"neutrino/agent/l2"
	"neutrino/agent/l3"
	"neutrino/agent/lb"
	"neutrino/agent/manager"
	"neutrino/agent/metrics"
	"neutrino/agent/move"
	"neutrino/agent/plan"
	"neutrino/agent/routes"
	"neutrino/agent/serverlink"
	"neutrino/agent/state"
	"neutrino/agent/underlay"
	"neutrino/agent/wiring"
	"neutrino/agent/worker"
	"neutrino/loader"
)

// waitingPunts bounds the programs' requests that wait for the loop.
const waitingPunts = 4096

// Agent is one host's three managers on their loop.
type Agent struct {
	config     config.Config
	edges      Edges
	log        *slog.Logger
	metrics    *metrics.Metrics
	link       *serverlink.Link
	fetcher    *fetch.Fetcher
	reconciler *wiring.Reconciler
	elections  *election.Election
	gateways   *gateway.Watcher
	routes     *routes.Writer
	verdicts   connsync.Board
	managers   []*managed
	ready      chan struct{}

	wake     worker.Signal
	counting countingDataplane
	punts    *worker.FairQueue[uint32, loader.Punt]
	mu       sync.Mutex
	posted   []func()

	// releasesChanged wakes the confirmer, and confirmAgain has it repeat what it has said.
	releasesChanged worker.Signal
	confirmAgain    atomic.Bool

	// shownOutcast is in Unix nanoseconds; see askWitnesses.
	shownOutcast atomic.Int64

	// The loop writes these for other goroutines.
	floodLink   atomic.Uint32
	underlayMTU atomic.Int64

	// The rest belongs to the loop.
	replica  *state.Replica
	underlay *underlay.Tracker
	engine   *plan.Engine
	l2       *l2.Manager
	moves    *move.Mover
	progress
	restoration
}

// managed is a manager with its own ways to the server.
type managed struct {
	manager.Manager
	calls     *serverlink.Queue
	heartbeat *serverlink.Heartbeat
}

// New prepares an agent, and changes nothing. Run must follow.
func New(config config.Config, edges Edges, log *slog.Logger) (a *Agent, err error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	counting := newCountingDataplane(edges)
	a = &Agent{
		counting: counting,
		config:   config, edges: edges, log: log, metrics: metrics.New(counting, config.FlowQuota, edges.Version), ready: make(chan struct{}),
		wake: worker.NewSignal(), punts: worker.NewFairQueue[uint32, loader.Punt](waitingPunts), replica: state.NewReplica(config.Host),
		releasesChanged: worker.NewSignal(), elections: election.New(), reconciler: wiring.New(edges.Switch, edges.Dataplane, edges.Links, config.Hook),
	}
	a.flushTrouble = a.trouble("maps", "cannot bring the maps up to date")
	a.wiringTrouble = a.trouble("switch", "cannot bring the switch and the devices up to date")
	a.snapshotTrouble = a.trouble("snapshot", "a reboot would restore an outdated snapshot")
	a.link = serverlink.New(edges.Bus, edges.Origin, edges.SaveOrigin, a.metrics)
	a.fetcher = fetch.New(fetch.Config{
		Host: config.Host, Bus: a.link, Endpoint: a.endpoint, LogInterval: config.LogInterval, SyncInterval: config.ResyncInterval,
		Deliver: a.deliver, AgentUpdated: a.beatNow, AddressReleased: a.releasesChanged.Raise, Recall: a.recall, Log: log,
	})
	a.link.Restored = a.fetcher.Restored

	a.replica.Wiring.Set(config.Host, &state.Wiring{
		TunnelIP: config.LocalIP, TunnelType: config.TunnelType, FlowQuota: config.FlowQuota, Timeouts: config.Timeouts,
		InheritDSCP: config.InheritDSCP, RoutedNetworks: config.RoutedNetworks,
	})
	a.underlay, err = underlay.New(edges.Links, a.replica, config.LocalIP, edges.Tables, a.trouble("underlay", "cannot follow the underlay"))
	if err != nil {
		return nil, err
	}
	notes, err := move.ReadNotes(edges.Dirs.Run)
	if err != nil {
		return nil, err
	}
	a.readUnderlay()
	a.prepareGateways()
	a.prepareRoutes()
	a.engine = plan.NewEngine(a.replica, a.elections, edges.Tables, log)
	a.manage("l2", func(env manager.Env) manager.Manager {
		a.prepareMoves(env, notes)
		a.l2 = l2.New(env, config.BridgeMappings, edges.Links)
		return a.l2
	})
	a.manage("l3", l3.New)
	a.manage("lb", lb.New)
	a.publishStates()
	return a, nil
}

func (a *Agent) trouble(step, message string) worker.Trouble {
	return worker.Trouble{Log: a.log, Message: message, Count: a.metrics.Errors.WithLabelValues(step)}
}

func (a *Agent) manage(name string, build func(manager.Env) manager.Manager) {
	m := &managed{calls: serverlink.NewQueue(), heartbeat: serverlink.NewHeartbeat()}
	m.Manager = build(manager.Env{
		Replica: a.replica, Post: a.post, Repeats: a.elections.Repeats, ClaimRoutes: a.routes.Claim, Calls: m.calls, Inject: a.inject, Send: a.edges.Links.Send,
		Reports: a.counting, Tables: a.edges.Tables, WatchConnections: a.watchConnections, Checkers: checkers{a.elections, &a.verdicts},
		Plugger: a.edges.Plugger, Proxies: a.edges.Proxies, Metrics: a.metrics.Registry, Log: a.log.With("manager", name),
	})
	a.managers = append(a.managers, m)
	a.engine.Add(name, m)
}

// Run works until ctx ends, or until it meets what only the operator can fix. Either
// way the tables, the programs and the switch stay as they are.
func (a *Agent) Run(parent context.Context) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	if a.edges.Questions != nil {
		if err := a.edges.Questions(ctx, a.edges.MachineID, a.answer); err != nil {
			return err
		}
	}
	var workers sync.WaitGroup
	for _, m := range a.managers {
		workers.Go(func() { m.heartbeat.Run(ctx, a.link, a.config.ReportInterval, a.resyncSoon, a.log) })
		workers.Go(func() { m.calls.Run(ctx, a.link, a.log) })
	}
	workers.Go(func() { stop(a.follow(ctx)) })
	workers.Go(func() { stop(a.edges.Dataplane.ReadPunts(ctx, a.takePunt)) })
	workers.Go(func() {
		a.reconciler.Run(ctx, func(found wiring.Observed) { a.post(func() { a.takeObserved(found) }) })
	})
	workers.Go(func() { a.watchGateways(ctx) })
	workers.Go(func() { stop(a.routes.Run(ctx)) })
	workers.Go(func() { a.followBus(ctx) })
	workers.Go(func() { a.askWitnesses(ctx) })
	workers.Go(func() { a.survey(ctx) })
	workers.Go(func() { a.sweep(ctx) })
	workers.Go(func() { a.keepSnapshot(ctx) })
	workers.Go(func() { a.confirmReleases(ctx) })
	workers.Go(func() { a.restoreIfAlone(ctx) })
	a.loop(ctx)
	a.moves.Close()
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
		case <-m.heartbeat.Registered:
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
	a.link.AbandonCalls()
	a.fetcher.ReadLog()
	a.beatNow()
}

func (a *Agent) beatNow() {
	for _, m := range a.managers {
		m.heartbeat.Wake.Raise()
	}
}

func (a *Agent) resyncSoon() {
	a.fetcher.RequestSync()
	a.wake.Raise()
}

func (a *Agent) takePunt(punt loader.Punt) {
	if a.punts.Put(punt.Tenant, punt) {
		a.metrics.LostPunts.Inc()
	}
}

func (a *Agent) inject(vni uint32, frame []byte) error {
	floodLink := a.floodLink.Load()
	if floodLink == 0 {
		return errors.New("the flood link is missing")
	}
	// The programs flood copies and drop the frame itself, which its sender sees as a full queue.
	if err := a.edges.Links.Send(int(floodLink), frame, loader.InjectMark(vni)); !errors.Is(err, syscall.ENOBUFS) {
		return err
	}
	return nil
}
