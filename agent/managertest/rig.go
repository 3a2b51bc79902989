// Package managertest drives one manager as the agent's loop would, over the real
// replica and engine, with a clock that the test advances.
package managertest

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/apply"
	"neutrino/agent/connsync"
	"neutrino/agent/conntrack"
	"neutrino/agent/gateway/election"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/rpc"
	"neutrino/loader"
	"neutrino/loader/loadertest"
)

// Frame is one that the manager injected.
type Frame struct {
	VNI   uint32
	Bytes []byte
}

// Rig is a manager's surroundings. Set Manager before the first Settle.
type Rig struct {
	*state.Replica
	Manager manager.Manager
	Tables  loader.Tables
	Metrics *prometheus.Registry
	// Counters is what the programs have counted.
	Counters      map[loader.CounterKey]loader.Counter
	NeighborTable neighborTable
	// SliceOrders are those that the manager has given.
	SliceOrders []loader.SliceOrder
	// Errors has the last error of each object whose plan is failing.
	Errors map[state.Ref]error

	t      testing.TB
	now    time.Time
	engine *plan.Engine
	frames []Frame

	mu       sync.Mutex // guards what follows
	posted   []func()
	requests map[string][][]byte
}

// New returns the surroundings of a manager on the named host.
func New(t testing.TB, self string) *Rig {
	r := &Rig{
		Replica: state.NewReplica(self), Tables: new(loadertest.Memory).Tables(nil), Metrics: prometheus.NewRegistry(),
		Counters: map[loader.CounterKey]loader.Counter{}, Errors: map[state.Ref]error{},
		t: t, now: time.Now(), NeighborTable: neighborTable{}, requests: map[string][][]byte{},
	}
	r.engine = plan.NewEngine(r.Replica, election.New(), r.Tables, slog.New(slog.DiscardHandler))
	r.engine.Add("manager", planner{r})
	return r
}

// planner passes the engine's calls on to the manager, and notes its errors.
type planner struct{ *Rig }

func (p planner) Plan(replica *state.Replica, view *state.View, object state.Ref) *plan.Plan {
	return p.Manager.Plan(replica, view, object)
}

func (p planner) Removing(object state.Ref) { p.Manager.Removing(object) }

func (p planner) Applied(outcomes []plan.Outcome) {
	for _, outcome := range outcomes {
		if p.Errors[outcome.Object] = outcome.Err; outcome.Err == nil {
			delete(p.Errors, outcome.Object)
		}
	}
	p.Manager.Applied(outcomes)
}

// Env is the manager's. It has no Plugger.
func (r *Rig) Env() manager.Env {
	return manager.Env{
		Replica: r.Replica, Post: r.post, Repeats: func() uint64 { return 0 }, Calls: r, Inject: r.Inject, Reports: r, Tables: r.Tables,
		WatchConnections: func(string, conntrack.Balancer) {}, Checkers: lonely{new(connsync.Board), election.New()}, Metrics: r.Metrics, Log: slog.New(slog.DiscardHandler),
	}
}

// Settle runs posted work, then plans and writes what has changed, until nothing is left.
func (r *Rig) Settle() {
	r.t.Helper()
	for {
		r.mu.Lock()
		posted := r.posted
		r.posted = nil
		r.mu.Unlock()
		for _, work := range posted {
			work()
		}
		for _, changed := range r.TakeChanges() {
			r.engine.Touch(changed)
		}
		if len(posted) == 0 && !r.engine.Dirty() {
			return
		}
		if _, err := r.engine.Flush(false); err != nil {
			r.t.Fatal(err)
		}
	}
}

// Advance ticks through the duration, settling at each tick.
func (r *Rig) Advance(by time.Duration) {
	r.t.Helper()
	r.Settle()
	for end := r.now.Add(by); r.now.Before(end); {
		r.now = r.now.Add(manager.TickInterval)
		r.Manager.Tick(r.now)
		r.Settle()
	}
}

// Await ticks until the condition holds, giving the manager's goroutines real time to work.
func (r *Rig) Await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out waiting until %s", what)
		}
		r.Advance(manager.TickInterval)
	}
}

// TakeFrames returns what was injected since the last call.
func (r *Rig) TakeFrames() (frames []Frame) {
	frames, r.frames = r.frames, nil
	return frames
}

// TakeCalls returns the requests made with a call since the last time.
func TakeCalls[Request, Reply any](r *Rig, call rpc.Call[Request, Reply]) []Request {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	requests := make([]Request, len(r.requests[call.Verb]))
	for i, body := range r.requests[call.Verb] {
		if err := json.Unmarshal(body, &requests[i]); err != nil {
			r.t.Fatal(err)
		}
	}
	delete(r.requests, call.Verb)
	return requests
}

// Rows settles, and returns all of a table.
func Rows[K, V comparable](r *Rig, table *apply.Map[K, V]) map[K]V {
	r.t.Helper()
	r.Settle()
	rows, err := table.In(r.Tables).All()
	if err != nil {
		r.t.Fatal(err)
	}
	return rows
}

func (r *Rig) post(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.posted = append(r.posted, work)
}

// Put implements manager.Queue, by calling at once.
func (r *Rig) Put(_ string, call func(context.Context, rpc.Caller) error) {
	if err := call(r.t.Context(), r); err != nil {
		r.t.Error(err)
	}
}

// Request implements rpc.Caller. Every reply is its type's zero value.
func (r *Rig) Request(_ context.Context, _ rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests[verb] = append(r.requests[verb], body)
	return []byte("null"), rpc.Origin{}, nil
}

// Inject is manager.Env's.
func (r *Rig) Inject(vni uint32, frame []byte) error {
	r.frames = append(r.frames, Frame{vni, frame})
	return nil
}

// Neighbors implements manager.Reports.
func (r *Rig) Neighbors() loader.Table[loader.AddressKey, loader.Neighbor] { return r.NeighborTable }

// Neighbor implements manager.Reports.
func (r *Rig) Neighbor(key loader.AddressKey) (loader.Neighbor, error) {
	return r.NeighborTable[key], nil
}

// ReadCounters implements manager.Reports.
func (r *Rig) ReadCounters() (map[loader.CounterKey]loader.Counter, error) { return r.Counters, nil }

// CountersID implements manager.Reports.
func (r *Rig) CountersID() (uint32, error) { return 1, nil }

// TendSlices implements manager.Reports.
func (r *Rig) TendSlices(orders []loader.SliceOrder) error {
	r.SliceOrders = append(r.SliceOrders, orders...)
	return nil
}

// SNATFlows implements manager.Reports.
func (r *Rig) SNATFlows() map[loader.SNATLeaseKey]int { return nil }

// Relays implements manager.Reports.
func (r *Rig) Relays(uint32) bool { return false }

type neighborTable map[loader.AddressKey]loader.Neighbor

func (n neighborTable) Put(key loader.AddressKey, value loader.Neighbor) error {
	n[key] = value
	return nil
}

func (n neighborTable) Delete(key loader.AddressKey) error {
	delete(n, key)
	return nil
}

func (n neighborTable) All() (map[loader.AddressKey]loader.Neighbor, error) {
	return maps.Clone(n), nil
}

// lonely is a manager.Checkers that hears no other host, and has no doubts.
type lonely struct {
	*connsync.Board
	*election.Election
}
