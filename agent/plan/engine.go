package plan

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	"neutrino/agent/apply"
	"neutrino/agent/gateway/election"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/loader"
)

// ErrReload is wrapped by the error of a Flush that could not read the kernel's tables.
var ErrReload = errors.New("read the tables")

type named struct {
	Planner
	name string
}

// task is one manager's share of one object.
type task struct {
	by     *named
	object state.Ref
}

// String names the task to the applier and the election.
func (t task) String() string { return t.by.name + " " + string(t.object.Kind) + " " + t.object.ID }

// record is what is remembered of a task's latest plan.
type record struct {
	task
	reads []state.Ref
	// claims is set while the task has entries in the applier.
	claims  bool
	project string
	// err is the plan's own, or the applier's.
	err error
}

// Engine keeps the tables equal to what the managers make of the replica. One goroutine owns it.
type Engine struct {
	Applier *apply.Applier

	replica   *state.Replica
	elections *election.Election
	managers  []*named
	log       *slog.Logger

	records map[string]*record
	readers map[state.Ref]map[*record]struct{}
	dirty   map[task]struct{}
	// failing is false for a plan that only waits for an object, which is no news.
	failing map[*record]bool
	// owed has the entries of the tasks that are owed an Outcome. It waits while their project is busy.
	owed map[*record]apply.Entries
	busy bool
	// postponed is set if the last Flush left some projects' plans to this one.
	postponed bool
}

// NewEngine returns one without managers.
func NewEngine(replica *state.Replica, elections *election.Election, maps loader.Tables, log *slog.Logger) *Engine {
	return &Engine{
		Applier: apply.New(tables.All, maps), replica: replica, elections: elections, log: log, records: map[string]*record{},
		readers: map[state.Ref]map[*record]struct{}{}, dirty: map[task]struct{}{}, failing: map[*record]bool{},
		owed: map[*record]apply.Entries{},
	}
}

// Add has a manager offered every later change.
func (e *Engine) Add(name string, manager Planner) {
	e.managers = append(e.managers, &named{manager, name})
}

// Touch makes dirty what has changed, and every plan that read it.
func (e *Engine) Touch(changed state.Ref) {
	if e.replica.IsObject(changed) {
		for _, m := range e.managers {
			e.dirty[task{m, changed}] = struct{}{}
		}
	}
	for reader := range e.readers[changed] {
		e.dirty[reader.task] = struct{}{}
	}
}

// TouchFailing has the next Flush try again all that has failed.
func (e *Engine) TouchFailing() {
	for failed := range e.failing {
		e.dirty[failed.task] = struct{}{}
	}
}

// Dirty reports whether a Flush would plan or write anything.
func (e *Engine) Dirty() bool { return len(e.dirty) > 0 || e.busy }

// Failures yields the objects that cannot be programmed, but for those that only wait for another.
func (e *Engine) Failures() iter.Seq2[state.Ref, error] {
	return func(yield func(state.Ref, error) bool) {
		for failed, news := range e.failing {
			if news && !yield(failed.object, failed.err) {
				return
			}
		}
	}
}

// Flush plans what is dirty, writes the difference, and tells the managers. With full it plans
// everything, compares with the kernel's tables, and removes what no plan wants.
func (e *Engine) Flush(full bool) (apply.Result, error) {
	if full {
		for _, object := range e.replica.Objects() {
			e.Touch(object)
		}
	}
	for _, next := range e.takeDirty(full) {
		e.replan(next)
	}
	var reloadErr error
	if full {
		if err := e.Applier.Reload(); err != nil {
			reloadErr = fmt.Errorf("%w: %w", ErrReload, err)
		}
	}
	result, err := e.Applier.Flush()
	for name := range result.Failed {
		// An object that was written long ago can fail too, when it is repaired or its project's share shrinks.
		if failed := e.records[name]; failed != nil && failed.err == nil && e.owed[failed] == nil {
			e.owed[failed] = nil
		}
	}
	for failed := range e.failing {
		// Its entries are written after all. A new plan gives its manager the Outcome.
		if _, owed := e.owed[failed]; !owed && result.Failed[failed.String()] == nil {
			e.dirty[failed.task] = struct{}{}
		}
	}
	e.conclude(result)
	return result, cmp.Or(reloadErr, err)
}

// fewTasks is the most that a project may have dirty and still go first.
const fewTasks = 32

// takeDirty gives the projects with few changes a Flush of their own, though never two in a row.
func (e *Engine) takeDirty(all bool) []task {
	byProject := map[string][]task{}
	for next := range e.dirty {
		project := e.replica.Project(next.object)
		if project == "" && e.records[next.String()] != nil { // It has been removed.
			project = e.records[next.String()].project
		}
		byProject[project] = append(byProject[project], next)
	}
	hostsOwn := byProject[""]
	delete(byProject, "")
	var few, many []task
	for _, own := range byProject {
		if len(own) <= fewTasks {
			few = append(few, own...)
		} else {
			many = append(many, own...)
		}
	}
	e.dirty = map[task]struct{}{}
	if e.postponed = !all && !e.postponed && len(few) > 0 && len(many) > 0; !e.postponed {
		return slices.Concat(hostsOwn, few, many)
	}
	for _, later := range many {
		e.dirty[later] = struct{}{}
	}
	return append(hostsOwn, few...)
}

func (e *Engine) replan(next task) {
	name := next.String()
	made, reads := Make(next.by, e.replica, e.elections, name, next.object)
	// An object's own change always has it planned.
	reads = slices.DeleteFunc(reads, func(read state.Ref) bool { return read == next.object })
	current := e.records[name]
	if current == nil {
		if made.Entries == nil && len(reads) == 0 {
			return
		}
		current = &record{task: next}
		e.records[name] = current
	} else if !e.replica.Has(next.object) {
		next.by.Removing(next.object)
	}
	e.setReads(current, reads)
	if _, owed := e.owed[current]; owed || made.Entries != nil || current.claims || current.err != nil {
		e.owed[current] = made.Entries
	} else if len(reads) == 0 {
		delete(e.records, name)
	}
	if current.claims = made.Entries != nil; current.claims {
		current.project = e.replica.Project(next.object)
	}
	e.Applier.Set(name, apply.Desired{Project: current.project, Entries: made.Entries, Err: made.Err})
}

func (e *Engine) setReads(reader *record, reads []state.Ref) {
	for _, read := range reader.reads {
		if delete(e.readers[read], reader); len(e.readers[read]) == 0 {
			delete(e.readers, read)
		}
	}
	reader.reads = slices.Clone(reads)
	for _, read := range reads {
		if e.readers[read] == nil {
			e.readers[read] = map[*record]struct{}{}
		}
		e.readers[read][reader] = struct{}{}
	}
}

func (e *Engine) conclude(result apply.Result) {
	outcomes, owed := map[*named][]Outcome{}, e.owed
	e.owed, e.busy = map[*record]apply.Entries{}, len(result.Busy) > 0
	for done, entries := range owed {
		// A port must not be reported up before its groups are written.
		name := done.String()
		if result.Busy[done.project] && result.Failed[name] == nil {
			e.owed[done] = entries
			continue
		}
		done.err = result.Failed[name]
		switch {
		case done.err == nil:
			delete(e.failing, done)
		case errors.Is(done.err, ErrNotFetched):
			e.failing[done] = false
		case !e.failing[done]:
			e.failing[done] = true
			e.log.Error("cannot program an object in full", "object", name, "error", done.err)
		}
		if done.err == nil && !done.claims && len(done.reads) == 0 {
			delete(e.records, name)
		}
		outcomes[done.by] = append(outcomes[done.by], Outcome{done.object, entries, done.err})
	}
	for _, m := range e.managers {
		if len(outcomes[m]) > 0 {
			m.Applied(outcomes[m])
		}
	}
}

// Make plans an object, and holds the elections that the plan asks for. If a result
// differs from the role that the plan read, it plans again. name must be the object's own.
func Make(by Planner, replica *state.Replica, elections *election.Election, name string, object state.Ref) (made Plan, reads []state.Ref) {
	for again := true; again; {
		var view state.View
		if made = (Plan{}); replica.Has(object) {
			made = *cmp.Or(by.Plan(replica, &view, object), &made)
		}
		again, reads = false, view.Reads()
		if made.Err != nil && len(made.Gateways) == 0 {
			break // The object keeps its addresses, and so their groups.
		}
		for group, role := range elections.Set(name, made.Gateways) {
			again = replica.SetGatewayRole(group, role) || again
		}
	}
	return made, reads
}
