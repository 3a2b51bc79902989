// Package managertest drives one manager as the agent's loop would, over the real
// replica and applier, with a clock that the test advances.
package managertest

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/apply"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/control/rpc"
	"neutrino/loader"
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
	Counters map[loader.CounterKey]loader.Counter
	// Errors has the last error of each object whose plan is failing.
	Errors map[state.Ref]error

	t         testing.TB
	now       time.Time
	applier   *apply.Applier
	reads     map[state.Ref][]state.Ref
	owned     map[state.Ref]bool
	neighbors neighborTable
	frames    []Frame

	mu       sync.Mutex // guards what follows
	posted   []func()
	replans  []state.Ref
	requests map[string][][]byte
}

// New returns the surroundings of a manager on the named host.
func New(t testing.TB, self string) *Rig {
	tables := loader.MemoryTables()
	return &Rig{
		Replica: state.NewReplica(self), Tables: tables, Metrics: prometheus.NewRegistry(),
		Counters: map[loader.CounterKey]loader.Counter{}, Errors: map[state.Ref]error{},
		t: t, now: time.Now(), applier: apply.New(tables), reads: map[state.Ref][]state.Ref{}, owned: map[state.Ref]bool{},
		neighbors: neighborTable{}, requests: map[string][][]byte{},
	}
}

// Env is the manager's. It has no Plugger.
func (r *Rig) Env() manager.Env {
	return manager.Env{
		Replica: r.Replica, Loop: r, Calls: r, Injector: r, Reports: r,
		Metrics: r.Metrics, Log: slog.New(slog.DiscardHandler),
	}
}

// Settle runs posted work, then plans and writes what has changed, until nothing is left.
func (r *Rig) Settle() {
	r.t.Helper()
	for {
		r.mu.Lock()
		posted, dirty := r.posted, r.replans
		r.posted, r.replans = nil, nil
		r.mu.Unlock()
		for _, work := range posted {
			work()
		}
		changes := r.TakeChanges()
		dirty = append(dirty, changes...)
		for object, reads := range r.reads {
			if slices.ContainsFunc(reads, func(read state.Ref) bool { return slices.Contains(changes, read) }) && !slices.Contains(dirty, object) {
				dirty = append(dirty, object)
			}
		}
		if len(posted)+len(dirty) == 0 {
			return
		}
		r.write(dirty)
	}
}

func (r *Rig) write(dirty []state.Ref) {
	r.t.Helper()
	var outcomes []manager.Outcome
	for _, object := range dirty {
		view := &state.View{}
		entries, err := r.Manager.Plan(r.Replica, view, object)
		r.reads[object] = view.Reads()
		if r.Errors[object] = err; err == nil {
			delete(r.Errors, object)
			r.applier.Set(string(object.Kind)+" "+object.ID, entries)
		}
		wanted := entries != nil || err != nil
		if wanted || r.owned[object] {
			outcomes = append(outcomes, manager.Outcome{Object: object, Err: err})
		}
		r.owned[object] = wanted
	}
	if _, err := r.applier.Flush(); err != nil {
		r.t.Fatal(err)
	}
	r.Manager.Applied(outcomes)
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
func Rows[K, V comparable](r *Rig, table loader.Table[K, V]) map[K]V {
	r.t.Helper()
	r.Settle()
	rows, err := table.All()
	if err != nil {
		r.t.Fatal(err)
	}
	return rows
}

// Post implements manager.Loop.
func (r *Rig) Post(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.posted = append(r.posted, work)
}

// Replan implements manager.Loop.
func (r *Rig) Replan(object state.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replans = append(r.replans, object)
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

// Inject implements manager.Injector.
func (r *Rig) Inject(vni uint32, frame []byte) error {
	r.frames = append(r.frames, Frame{vni, frame})
	return nil
}

// Neighbors implements manager.Reports.
func (r *Rig) Neighbors() loader.Table[loader.AddressKey, loader.Neighbor] { return r.neighbors }

// Neighbor implements manager.Reports.
func (r *Rig) Neighbor(key loader.AddressKey) (loader.Neighbor, error) { return r.neighbors[key], nil }

// ReadCounters implements manager.Reports.
func (r *Rig) ReadCounters() (map[loader.CounterKey]loader.Counter, error) { return r.Counters, nil }

// CountersID implements manager.Reports.
func (r *Rig) CountersID() (uint32, error) { return 1, nil }

// SNATFlows implements manager.Reports.
func (r *Rig) SNATFlows() map[loader.SNATLeaseKey]int { return nil }

type neighborTable map[loader.AddressKey]loader.Neighbor

func (neighborTable) Name() string { return "neighbors" }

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
