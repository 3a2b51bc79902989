package manager

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/connsync"
	"neutrino/agent/conntrack"
	"neutrino/agent/haproxy"
	"neutrino/agent/hostnet"
	"neutrino/agent/routes"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Env is all that a manager may touch. Each manager has its own.
type Env struct {
	// Replica may be used only on the loop. A manager may Set its facts, such as Health,
	// anywhere but in Plan; the loop then plans what read them.
	Replica *state.Replica
	// Post runs work on the loop, in the order posted, unless the agent stops first. It may be called from any goroutine, and never blocks.
	Post func(work func())
	// Repeats rises whenever another host may have announced this one's addresses.
	Repeats func() uint64
	// ClaimRoutes replaces the routes that an object has this host announce. It never blocks.
	ClaimRoutes func(object state.Ref, claims []routes.Claim)
	// Calls is the way to the server; see Send and Ask.
	Calls Queue
	// Inject has the programs deliver an untagged frame on the network with this VNI, as
	// loader.InjectMark describes. It is safe for concurrent use, and never blocks.
	Inject func(vni uint32, frame []byte) error
	// Send transmits a frame on a device, with one of the loader's marks. It never blocks.
	Send    func(ifindex int, frame []byte, mark uint32) error
	Reports Reports
	// Tables are for the maps that the programs write. A manager changes the others only by its plans.
	Tables loader.Tables
	// WatchConnections says whose connections this host must hear of for a load balancer.
	WatchConnections func(id string, balancer conntrack.Balancer)
	Checkers         Checkers
	Plugger          Plugger
	// Proxies is nil on a simulated host.
	Proxies *haproxy.Host
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Checkers is this host's part among those that check members. It is safe for concurrent use.
type Checkers interface {
	// Doubts reports whether what this host cannot reach, through tunnels or over a link, may be well.
	Doubts(link uint32) bool
	// The rest are connsync.Board's.
	TellVerdicts(map[string]connsync.Verdicts)
	TakeFindings(now time.Time) connsync.Findings
	TellProxies(connsync.Proxies)
	HeardProxies() map[uint16]connsync.Proxies
}

// Queue makes a manager's calls off the loop, one at a time and in order. A call is
// repeated until it succeeds; one that the server refuses waits behind the others.
type Queue interface {
	// Put adds a call, and discards any that still waits under the same key. It may be
	// called from any goroutine, and never blocks.
	Put(key string, call func(ctx context.Context, caller rpc.Caller) error)
}

// Send queues a call. The key names what it is about, such as "router ID", so that a
// newer report replaces an older one, whatever their verbs.
func Send[Request, Reply any](env Env, key string, call rpc.Call[Request, Reply], request Request) {
	Ask(env, key, call, request, nil)
}

// Ask is Send, and then runs answered, if it is not nil, on the loop with the reply.
func Ask[Request, Reply any](env Env, key string, call rpc.Call[Request, Reply], request Request, answered func(Reply)) {
	env.Calls.Put(key, func(ctx context.Context, caller rpc.Caller) error {
		reply, err := call.Do(ctx, caller, request)
		if err == nil && answered != nil {
			env.Post(func() { answered(reply) })
		}
		return err
	})
}

// Reports is what the programs write, and what the sweep counts of it. It is safe for concurrent use.
type Reports interface {
	Readings
	SNATFlows() map[loader.SNATLeaseKey]int
	Relays(port uint32) bool
}

// Readings is the first of those, as loader.Dataplane has it.
type Readings interface {
	Neighbors() loader.Table[loader.AddressKey, loader.Neighbor]
	Neighbor(key loader.AddressKey) (loader.Neighbor, error)
	ReadCounters() (map[loader.CounterKey]loader.Counter, error)
	CountersID() (uint32, error)
	TendSlices(orders []loader.SliceOrder) error
}

// Plugger connects the agent itself to networks. Its methods block: call them off the loop.
type Plugger interface {
	// Plug returns a namespace with the port's MAC, addresses and routes, which lasts until
	// Unplug. The port carries traffic once it is in Replica.Devices and applied.
	Plug(ctx context.Context, port model.Port, network model.Network) (*hostnet.Namespace, error)
	// Unplug removes the port's device, which an earlier agent may have left. It succeeds
	// if there is none.
	Unplug(ctx context.Context, portID string) error
}
