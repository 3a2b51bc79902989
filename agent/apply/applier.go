package apply

import (
	"errors"
	"slices"
	"sync"

	"neutrino/loader"
)

// owner is an object that claims entries.
type owner struct {
	name string
	// gone means that it wants nothing, and is forgotten once its entries are released.
	gone bool
}

// Applier tracks which object wants which entries. Several may want the same key; it
// stays until the last lets go. One goroutine owns an Applier.
type Applier struct {
	tables  []reconciler
	barrier loader.Barrier
	owners  map[string]*owner
	// unsettled are the owners whose latest entries are not known to be written.
	unsettled map[*owner]struct{}
	// revalidateDue survives a failed Flush.
	revalidateDue bool
}

// New returns an Applier that writes the maps in this order, and believes them empty until Reload.
func New(maps []AnyMap, tables loader.Tables) *Applier {
	// An earlier agent may have died between a write and raising the generation.
	a := &Applier{barrier: tables.Barrier, owners: map[string]*owner{}, unsettled: map[*owner]struct{}{}, revalidateDue: true}
	for _, declared := range maps {
		a.tables = append(a.tables, declared.track(tables))
	}
	return a
}

// Set replaces all that the named object wants. Nil entries remove the object.
func (a *Applier) Set(name string, entries Entries) {
	claimant := a.owners[name]
	if claimant == nil {
		if entries == nil {
			return
		}
		claimant = &owner{name: name}
		a.owners[name] = claimant
	}
	claimant.gone = entries == nil
	for _, table := range a.tables {
		table.set(claimant, entries)
	}
	a.unsettled[claimant] = struct{}{}
}

// Reload reads the kernel's tables. The next Flush repairs what differs, and deletes
// every entry that no object wants: call Reload only once every object has been Set.
func (a *Applier) Reload() error {
	for _, table := range a.tables {
		if err := table.reload(); err != nil {
			return err
		}
	}
	return nil
}

// Result is what a Flush did.
type Result struct {
	Writes, Deletes int
	// Failed names the objects whose entries are not all written. They keep their old
	// ones, and the next Flush tries them again.
	Failed map[string]error
}

// pass is one Flush in progress.
type pass struct {
	Result
	errs       []error
	revalidate bool
	settle     func()
}

// Flush writes the differences. Its error is about deletes and the barrier, which
// belong to no object; the next Flush tries those again too.
func (a *Applier) Flush() (Result, error) {
	p := &pass{Result: Result{Failed: map[string]error{}}, revalidate: a.revalidateDue, settle: sync.OnceFunc(a.barrier.Settle)}
	for _, table := range a.tables {
		table.write(p)
	}
	a.releaseSettled(p)
	for _, table := range slices.Backward(a.tables) {
		table.remove(p)
	}
	if p.revalidate {
		err := a.barrier.Revalidate()
		a.revalidateDue = err != nil
		p.errs = append(p.errs, err)
	}
	return p.Result, errors.Join(p.errs...)
}

func (a *Applier) releaseSettled(p *pass) {
	failed := map[*owner]struct{}{}
	for claimant := range a.unsettled {
		if p.Failed[claimant.name] != nil {
			failed[claimant] = struct{}{}
			continue
		}
		for _, table := range a.tables {
			table.release(claimant)
		}
		if claimant.gone {
			delete(a.owners, claimant.name)
		}
	}
	a.unsettled = failed
}

// Sizes returns how many entries each table is known to hold.
func (a *Applier) Sizes() map[string]int {
	sizes := map[string]int{}
	for _, table := range a.tables {
		name, entries := table.size()
		sizes[name] = entries
	}
	return sizes
}
