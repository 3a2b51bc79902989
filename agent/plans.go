package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/loader"
)

// managed is a manager with what the agent keeps for it.
type managed struct {
	manager.Manager
	name      string
	calls     *callQueue
	heartbeat *heartbeat
	// disabled is what the manager was last told.
	disabled bool
}

// task is one manager's share of one object.
type task struct {
	by     *managed
	object state.Ref
}

// String names the task to the applier.
func (t task) String() string { return t.by.name + " " + string(t.object.Kind) + " " + t.object.ID }

// plan is what is remembered of a task's latest plan.
type plan struct {
	task
	reads []state.Ref
	// claims is set while the task has entries in the applier.
	claims bool
	// planErr keeps the old entries in force, and writeErr is the applier's.
	planErr, writeErr error
}

func (p *plan) err() error {
	if p.planErr != nil {
		return p.planErr
	}
	return p.writeErr
}

// plans keeps the tables equal to what the managers make of the replica. It belongs to the loop.
type plans struct {
	replica  *state.Replica
	applier  *apply.Applier
	managers []*managed
	log      *slog.Logger

	byName  map[string]*plan
	readers map[state.Ref]map[*plan]struct{}
	dirty   map[task]struct{}
	// failing is false for a plan that only waits for an object, which is no news.
	failing map[*plan]bool
}

func newPlans(replica *state.Replica, tables loader.Tables, managers []*managed, log *slog.Logger) *plans {
	return &plans{
		replica: replica, applier: apply.New(tables), managers: managers, log: log, byName: map[string]*plan{},
		readers: map[state.Ref]map[*plan]struct{}{}, dirty: map[task]struct{}{}, failing: map[*plan]bool{},
	}
}

// touch makes dirty what has changed, and every plan that read it.
func (p *plans) touch(changed state.Ref) {
	if p.replica.IsObject(changed) {
		for _, m := range p.managers {
			p.dirty[task{m, changed}] = struct{}{}
		}
	}
	for reader := range p.readers[changed] {
		p.dirty[reader.task] = struct{}{}
	}
}

func (p *plans) touchFailing() {
	for failed := range p.failing {
		p.dirty[failed.task] = struct{}{}
	}
}

// flush plans what is dirty, writes the difference, and tells the managers. With reload
// it compares with the kernel's tables, and removes what no plan wants.
func (p *plans) flush(reload bool) (apply.Result, error) {
	// planned holds the plans that are owed an outcome.
	planned := map[*plan]struct{}{}
	dirty := p.dirty
	p.dirty = map[task]struct{}{}
	for next := range dirty {
		p.replan(next, planned)
	}
	var reloadErr error
	if reload {
		reloadErr = p.applier.Reload()
		for _, heir := range p.inherit() {
			heir.claims = reloadErr == nil
		}
	}
	result, err := p.applier.Flush()
	for name := range result.Failed {
		// An entry that was written long ago can fail too, when it is being repaired.
		if failed := p.byName[name]; failed != nil && failed.writeErr == nil {
			planned[failed] = struct{}{}
		}
	}
	for failed := range p.failing {
		if failed.writeErr != nil && result.Failed[failed.String()] == nil {
			planned[failed] = struct{}{}
		}
	}
	p.conclude(planned, result.Failed)
	if reloadErr != nil {
		return result, fmt.Errorf("%w: %w", errReload, reloadErr)
	}
	return result, err
}

func (p *plans) replan(next task, planned map[*plan]struct{}) {
	var view state.View
	entries, err := next.by.Plan(p.replica, &view, next.object)
	// An object's own change always has it planned, and one that is gone waits for nothing else.
	reads := slices.DeleteFunc(view.Reads(), func(read state.Ref) bool { return read == next.object })
	if entries == nil && err == nil && !p.replica.Has(next.object) {
		reads = nil
	}
	name := next.String()
	if err == nil {
		p.replica.KeepSeats(name, &view)
	}
	current := p.byName[name]
	if current == nil {
		if entries == nil && err == nil && len(reads) == 0 {
			return
		}
		current = &plan{task: next}
		p.byName[name] = current
	}
	p.setReads(current, reads)
	if entries != nil || err != nil || current.claims || current.err() != nil {
		planned[current] = struct{}{}
	} else if len(reads) == 0 {
		delete(p.byName, name)
	}
	if current.planErr = err; err == nil {
		p.applier.Set(name, entries)
		current.claims = entries != nil
	}
}

func (p *plans) setReads(reader *plan, reads []state.Ref) {
	for _, read := range reader.reads {
		if delete(p.readers[read], reader); len(p.readers[read]) == 0 {
			delete(p.readers, read)
		}
	}
	reader.reads = slices.Clone(reads)
	for _, read := range reads {
		if p.readers[read] == nil {
			p.readers[read] = map[*plan]struct{}{}
		}
		p.readers[read][reader] = struct{}{}
	}
}

func (p *plans) conclude(planned map[*plan]struct{}, failures map[string]error) {
	outcomes := map[*managed][]manager.Outcome{}
	for done := range planned {
		name := done.String()
		done.writeErr = failures[name]
		switch {
		case done.err() == nil:
			delete(p.failing, done)
		case errors.Is(done.err(), state.ErrNotFetched):
			p.failing[done] = false
		case !p.failing[done]:
			p.failing[done] = true
			p.log.Error("cannot program an object, which keeps its old entries", "object", name, "error", done.err())
		}
		if done.err() == nil && !done.claims && len(done.reads) == 0 {
			delete(p.byName, name)
		}
		outcomes[done.by] = append(outcomes[done.by], manager.Outcome{Object: done.object, Err: done.err()})
	}
	for _, m := range p.managers {
		if len(outcomes[m]) > 0 {
			m.Applied(outcomes[m])
		}
	}
}
