package apply

import (
	"cmp"
	"errors"
	"maps"
	"slices"
)

// turnSize is about how many entries of versions one project may write or delete in a Flush. The next
// Flush does more, so another project's change waits for a tenth of a second and not for them all.
const turnSize = 16384

// Result is what a Flush did.
type Result struct {
	Writes, Deletes int
	// Failed names the objects that do not have their plans. The next Flush tries them again.
	Failed map[string]error
	// Busy has the projects with changes that are left for the next Flush.
	Busy map[string]bool
}

// pass is one Flush in progress.
type pass struct {
	*Applier
	Result
	// turns is how much of its turn each project has used. It is nil if all must be written now.
	turns map[string]int
	// refused are the owners that must fall back, and changed those that must be released.
	refused, changed map[*owner]struct{}
	errs             []error
	settled          bool
}

// Flush writes the differences. Its error is about deletes and the barrier, which
// belong to no object; the next Flush tries those again too.
func (a *Applier) Flush() (Result, error) {
	p := &pass{
		Applier: a, Result: Result{Failed: map[string]error{}, Busy: map[string]bool{}},
		changed: map[*owner]struct{}{},
	}
	// After a restart, the entries of an object that is left for later would be pruned.
	if !a.reloaded {
		p.turns = map[string]int{}
	}
	for _, held := range a.versions {
		held.refusal = nil
	}
	a.ration()
	p.run()
	for o := range a.unsettled {
		if o.err != nil {
			p.Failed[o.name] = o.err
		} else {
			p.Busy[o.project] = true
		}
	}
	// A Go map never shrinks, and ranging over it costs its largest size.
	a.unsettled, a.reloaded = maps.Collect(maps.All(a.unsettled)), false
	if len(a.revoked) > 0 {
		err := a.barrier.Revalidate(slices.Collect(maps.Keys(a.revoked)))
		if err == nil {
			a.revoked = map[uint32]struct{}{}
		}
		p.errs = append(p.errs, err)
	}
	return p.Result, errors.Join(p.errs...)
}

// run gives each owner what it was granted. All of that fits in the end, but not always beside the
// entries that it replaces. An owner then gives up the keys that it no longer wants, and waits for a later round.
func (p *pass) run() {
	size := func(o *owner) (size int) {
		for i := range p.tables {
			size += o.granted.size(i)
		}
		return size
	}
	waiting, sizes := slices.Collect(maps.Keys(p.unsettled)), map[*owner]int{}
	for _, o := range waiting {
		sizes[o] = size(o)
	}
	slices.SortFunc(waiting, func(o, q *owner) int { return cmp.Or(sizes[o]-sizes[q], cmp.Compare(o.name, q.name)) })
	var later []*owner
	for force := false; ; {
		done, free := p.Writes+p.Deletes, p.free()
		waiting = slices.DeleteFunc(waiting, func(o *owner) bool {
			switch whole := o.granted == o.plan; {
			case whole && p.refusalOf(o.plan) != nil:
				o.err = p.refusalOf(o.plan)
				p.fallBack(o)
			case whole && !p.takeTurn(o, free):
				later = append(later, o)
			case free.take(p.missing(o.granted)) || force: // a fallback can need room too, for what restricts it
				p.change(o, o.granted)
			default:
				p.change(o, p.existing(o, trustNone))
				return false
			}
			return true
		})
		p.commit()
		if waiting = slices.DeleteFunc(waiting, func(o *owner) bool { return o.refusal != nil }); len(waiting) == 0 {
			return
		}
		switch {
		case p.Writes+p.Deletes > done:
		case len(later) > 0:
			waiting, later, p.turns = append(waiting, later...), nil, nil
		default:
			force = !p.makeRoom(waiting)
		}
	}
}

// makeRoom has the largest waiting owner that holds old versions give them up before its new ones are written.
func (p *pass) makeRoom(waiting []*owner) bool {
	for _, o := range slices.Backward(waiting) {
		if deletes := p.Deletes; len(o.claimed.parts) > 0 {
			p.change(o, p.nothing)
			if p.commit(); p.Deletes > deletes {
				return true
			}
		}
	}
	return false
}

func (p *pass) change(o *owner, to *variant) {
	p.claim(o, to)
	p.changed[o] = struct{}{}
}

// takeTurn reports whether the owner's plan can be written in its project's turn. If not, it still
// starts on the versions that the turn has room for.
func (p *pass) takeTurn(o *owner, free counts) bool {
	if p.turns == nil {
		return true
	}
	unbuilt, leaving := p.unbuilt(o.plan.parts), 0
	for version, held := range o.holds {
		if held.holders == 1 && !o.plan.has(version) {
			leaving += p.partInTables(version).size.sum()
		}
	}
	used := p.turns[o.project]
	if used >= turnSize {
		return len(unbuilt) == 0 && leaving == 0
	}
	for i, part := range unbuilt {
		if used += part.size.sum(); used >= turnSize && i+1 < len(unbuilt) && p.start(o, unbuilt[:i+1], free) {
			p.turns[o.project] = used
			return false
		}
	}
	p.turns[o.project] = used + leaving
	return true
}

// start has versions written ahead of the entries that point at them, if they fit.
func (p *pass) start(o *owner, parts []*part, free counts) bool {
	if !free.take(p.missing(&variant{parts: parts})) {
		return false
	}
	for _, part := range parts {
		p.hold(o, part)
	}
	return true
}

func (p *pass) free() counts {
	free := make(counts, len(p.tables))
	for i, table := range p.tables {
		free[i] = table.free()
	}
	return free
}

// missing counts the new entries that a variant takes.
func (p *pass) missing(v *variant) counts {
	missing := make(counts, len(p.tables))
	for i, table := range p.tables {
		missing[i] = table.countMissing(v.entries)
	}
	for _, part := range p.unbuilt(v.parts) {
		missing.add(part.size, +1)
		missing.add(p.partInTables(part.version).size, -1)
	}
	return missing
}

// take subtracts the counts, unless one is more than there is.
func (c counts) take(other counts) bool {
	for i, count := range other {
		if count > 0 && count > c[i] {
			return false
		}
	}
	c.add(other, -1)
	return true
}

// commit writes what is claimed, and then deletes what is not.
func (p *pass) commit() {
	for again := true; again; {
		p.refused = map[*owner]struct{}{}
		for _, table := range p.tables {
			table.write(p)
		}
		for o := range p.refused {
			p.fallBack(o)
		}
		again = len(p.refused) > 0
	}
	for o := range p.changed {
		p.release(o)
	}
	p.changed, p.settled = map[*owner]struct{}{}, false
	for _, table := range slices.Backward(p.tables) {
		table.remove(p)
	}
}

// refuse fails an owner for which the kernel would not write an entry. One that has fallen back already
// goes without that entry, unless it is vital.
func (p *pass) refuse(o *owner, err error, vital bool) {
	if o.plan == nil { // only the owner of a version's entries has none
		p.refuseVersion(o, err)
		return
	}
	o.err, p.unsettled[o] = cmp.Or(o.err, err), struct{}{}
	if vital || o.claimed != o.fallback {
		o.refusal, p.refused[o] = err, struct{}{}
	}
}

// refuseVersion fails all that hold the version, given as the owner of its entries.
func (p *pass) refuseVersion(of *owner, err error) {
	of.refusal = err
	for _, o := range p.owners {
		for version, held := range o.holds {
			if &held.owner == of && (o.claimed.has(version) || o.granted.has(version)) {
				p.refuse(o, err, true)
			}
		}
	}
}

func (p *pass) settle() {
	if !p.settled {
		p.barrier.Settle()
		p.settled = true
	}
}
