package apply

import (
	"slices"

	"neutrino/loader"
)

// owner is an object that claims entries.
type owner struct {
	name, project string
	// gone means that it wants nothing, and is forgotten once its entries are released.
	gone bool
	// An owner has its plan, its fallback or nothing. The fallback is worked out when it is needed.
	plan, fallback *variant
	// granted is the one that there is room for, and claimed the one that the tables track.
	granted, claimed *variant
	holds            map[Version]*heldVersion
	// err is why it does not have its plan, and refusal the kernel's answer to a write of what it claims.
	planErr, err, refusal error
}

// variant is one of the things that an owner can have in the tables.
type variant struct {
	entries Entries
	rows    counts
	parts   []*part
}

func (a *Applier) variantOf(entries Entries) *variant {
	v := &variant{entries: entries, rows: make(counts, len(a.tables))}
	for i, table := range a.tables {
		v.rows[i] = table.count(entries)
	}
	for key, value := range entries {
		if version, shared := key.(Version); shared {
			v.parts = append(v.parts, a.partOf(version, value.(Shared)))
		}
	}
	return v
}

func (v *variant) size(table int) int {
	size := v.rows[table]
	for _, p := range v.parts {
		size += p.size[table]
	}
	return size
}

func (v *variant) has(version Version) bool {
	return slices.ContainsFunc(v.parts, func(p *part) bool { return p.version == version })
}

// Applier tracks which object wants which entries. Several may want the same key; it
// stays until the last lets go. One goroutine owns an Applier.
type Applier struct {
	tables   []reconciler
	index    map[AnyMap]int
	barrier  loader.Barrier
	owners   map[string]*owner
	versions map[Version]*heldVersion
	nothing  *variant
	// wanted adds up the owners' plans, and granted what they get.
	wanted, granted usage
	// unsettled are the owners whose latest entries are not known to be written.
	unsettled map[*owner]struct{}
	// reloaded is set from a Reload to the next Flush.
	reloaded bool
	// revoked has the numbers of the objects whose flows are yet to be revalidated, with zero for all.
	revoked map[uint32]struct{}
}

// New returns an Applier that writes the maps in this order, and believes them empty until Reload.
func New(maps []AnyMap, tables loader.Tables) *Applier {
	a := &Applier{
		index: map[AnyMap]int{}, barrier: tables.Barrier, owners: map[string]*owner{}, versions: map[Version]*heldVersion{},
		unsettled: map[*owner]struct{}{},
		// An earlier agent may have died between a write and raising the generation.
		revoked: map[uint32]struct{}{0: {}},
	}
	for i, declared := range maps {
		a.tables, a.index[declared] = append(a.tables, declared.track(tables)), i
	}
	a.nothing, a.wanted, a.granted = a.variantOf(Entries{}), a.newUsage(), a.newUsage()
	return a
}

// Desired is all that one object wants.
type Desired struct {
	// Project is the one whose shares the entries count towards.
	Project string
	// Entries are nil for an object that is to be removed.
	Entries Entries
	// Err fails the object, whose entries then only say what it may keep.
	Err error
}

// Set replaces what the named object wants.
func (a *Applier) Set(name string, desired Desired) {
	o := a.owners[name]
	if o == nil {
		if desired.Entries == nil {
			return
		}
		o = &owner{name: name, plan: a.nothing, granted: a.nothing, claimed: a.nothing}
		a.owners[name] = o
	}
	if o.gone = desired.Entries == nil; o.gone {
		desired.Entries = Entries{}
	}
	plan := a.variantOf(desired.Entries)
	a.wanted.add(plan)
	a.wanted.remove(o.plan)
	o.project, o.plan, o.planErr, o.fallback = desired.Project, plan, desired.Err, nil
	a.unsettled[o] = struct{}{}
}

// Reload reads the kernel's tables. The next Flush repairs what differs, and deletes
// every entry that no object wants: call Reload only once every object has been Set.
func (a *Applier) Reload() error {
	a.reloaded = true
	for o := range a.unsettled {
		o.fallback = nil
	}
	for _, table := range a.tables {
		if err := table.reload(); err != nil {
			return err
		}
	}
	return nil
}

// claim has the tables track a variant. The owner keeps its other entries until it is released.
func (a *Applier) claim(o *owner, v *variant) {
	if o.claimed == v {
		return
	}
	for _, table := range a.tables {
		table.set(o, v.entries)
	}
	for _, p := range v.parts {
		a.hold(o, p)
	}
	if o.claimed, o.refusal = v, nil; v != o.fallback {
		o.fallback = nil // The tables that it was made from are about to change.
	}
}

// release gives up what the owner no longer claims.
func (a *Applier) release(o *owner) {
	for _, table := range a.tables {
		table.release(o)
	}
	for version := range o.holds {
		if !o.claimed.has(version) {
			a.letGo(o, version)
		}
	}
	if o.claimed != o.plan {
		return
	}
	delete(a.unsettled, o)
	if o.plan.entries = nil; o.gone {
		delete(a.owners, o.name)
	}
}

// Sizes returns how many entries each table is known to hold.
func (a *Applier) Sizes() map[string]int {
	sizes := map[string]int{}
	for _, table := range a.tables {
		sizes[table.name()] = table.size()
	}
	return sizes
}
