package apply

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// ShareError is the failure of an object whose project wants more than its share of a full map.
type ShareError struct {
	Map, Project  string
	Wanted, Share int
}

func (e *ShareError) Error() string {
	project := "project " + e.Project
	if e.Project == "" {
		project = "what belongs to no project"
	}
	return fmt.Sprintf("map %s is full, and %s needs %d entries of it but has a share of %d: remove some of its objects, or raise the agent's --map-size %s",
		e.Map, project, e.Wanted, e.Share, e.Map)
}

// counts has a number of entries for each table.
type counts []int

func (c counts) add(other counts, times int) {
	for i, count := range other {
		c[i] += times * count
	}
}

func (c counts) sum() (sum int) {
	for _, count := range c {
		sum += count
	}
	return sum
}

// usage adds up variants. A version counts once, however many of them have it.
type usage struct {
	total counts
	parts map[Version]*usedPart
}

type usedPart struct {
	*part
	users int
}

func (a *Applier) newUsage() usage {
	return usage{make(counts, len(a.tables)), map[Version]*usedPart{}}
}

func (u usage) add(v *variant) {
	u.total.add(v.rows, +1)
	for _, p := range v.parts {
		if u.parts[p.version] == nil {
			u.parts[p.version] = &usedPart{part: p}
			u.total.add(p.size, +1)
		}
		u.parts[p.version].users++
	}
}

func (u usage) remove(v *variant) {
	u.total.add(v.rows, -1)
	for _, p := range v.parts {
		used := u.parts[p.version]
		if used.users--; used.users == 0 {
			delete(u.parts, p.version)
			u.total.add(used.size, -1)
		}
	}
}

// grant decides what an owner gets. A cause is why that is less than its plan.
func (a *Applier) grant(o *owner, v *variant, cause error) {
	a.granted.add(v)
	a.granted.remove(o.granted)
	o.granted = v
	if cause != nil {
		o.err, a.unsettled[o] = cmp.Or(o.err, cause), struct{}{}
	}
}

// ration grants each owner its plan, and then takes back from the largest projects until all fits in every table.
func (a *Applier) ration() {
	for o := range a.unsettled {
		if o.fallback != o.claimed {
			o.fallback = nil // Nothing has kept what it was made from.
		}
		if o.err, o.refusal = nil, nil; o.planErr == nil {
			a.grant(o, o.plan, nil)
		} else {
			a.grant(o, a.fallback(o), o.planErr)
		}
	}
	// A fallback can be larger than its plan in a table that was divided before.
	for again := true; again; {
		again = false
		for i, table := range a.tables {
			if a.granted.total[i] > table.limit() {
				a.divide(i)
				again = true
			}
		}
	}
}

// project is the owners of one project that use a table.
type project struct {
	name   string
	owners []*owner
	wanted int
}

// divide shares a table out by max-min fairness: the small projects get all that they want, and the
// others equal parts of the rest. The shares depend only on what is wanted, not on who came first.
func (a *Applier) divide(table int) {
	projects, rest := a.projectsIn(table), a.newUsage()
	for _, p := range projects {
		for _, o := range p.owners {
			rest.add(o.granted)
		}
	}
	var over []*project
	share := -1
	for i, p := range projects {
		if share >= p.wanted {
			break
		}
		for _, o := range p.owners {
			rest.remove(o.granted)
		}
		// It gains nothing to cut a project whose versions stay for others.
		if free := a.tables[table].limit() - rest.total[table]; free >= 0 && free/(i+1) > share {
			over, share = projects[:i+1], free/(i+1)
		}
	}
	for _, p := range over {
		a.trim(p, table, share)
	}
}

// projectsIn returns the largest first.
func (a *Applier) projectsIn(table int) []*project {
	byName := map[string]*project{}
	for _, o := range a.owners {
		if o.granted.size(table) > 0 {
			if byName[o.project] == nil {
				byName[o.project] = &project{name: o.project}
			}
			byName[o.project].owners = append(byName[o.project].owners, o)
		}
	}
	for _, p := range byName {
		used := a.newUsage()
		for _, o := range p.owners {
			used.add(o.granted)
		}
		p.wanted = used.total[table]
	}
	return slices.SortedFunc(maps.Values(byName), func(p, q *project) int { return cmp.Or(q.wanted-p.wanted, cmp.Compare(p.name, q.name)) })
}

// trim brings a project within its share. What is in the table comes before what is new, and small
// objects before large ones, so that the fewest fail.
func (a *Applier) trim(p *project, table, share int) {
	cause := &ShareError{a.tables[table].name(), p.name, p.wanted, share}
	used, gets := a.newUsage(), map[*owner]*variant{}
	swap := func(o *owner, v *variant) {
		used.add(v)
		used.remove(gets[o])
		gets[o] = v
	}
	// try undoes a change that takes the project further over its share.
	try := func(o *owner, v *variant) {
		most, before := max(share, used.total[table]), gets[o]
		if swap(o, v); used.total[table] > most {
			swap(o, before)
		}
	}
	sortBy := func(size func(*owner) int) {
		slices.SortFunc(p.owners, func(o, q *owner) int { return cmp.Or(size(o)-size(q), cmp.Compare(o.name, q.name)) })
	}
	for _, o := range p.owners {
		if gets[o] = o.granted; o.granted == o.plan && o.claimed != o.plan {
			gets[o] = a.fallback(o)
		}
		used.add(gets[o])
	}
	sortBy(func(o *owner) int { return o.granted.size(table) - gets[o].size(table) })
	for _, o := range p.owners {
		try(o, o.granted)
	}
	if used.total[table] > share {
		// The share has shrunk, so some objects must give up their entries.
		sortBy(func(o *owner) int { return gets[o].size(table) })
		had := maps.Clone(gets)
		for _, o := range p.owners {
			swap(o, a.nothing)
		}
		for _, o := range p.owners {
			try(o, had[o])
		}
	}
	for _, o := range p.owners {
		if gets[o] != o.granted {
			a.entriesOf(o)
			a.grant(o, gets[o], cause)
		}
	}
}
