package apply

// An object whose plan cannot be written falls back on the part of it that needs no new entry. It loses
// the keys that it no longer wants, takes the new values of the others, and keeps the versions that
// these point at. All of that is worked out from the tables, so it holds just after a restart too.

// Written is what the tables hold.
type Written struct{ applier *Applier }

// Get reads one entry.
func (m *Map[K, V]) Get(from Written, key K) (value V, found bool) {
	value, found = from.applier.tables[from.applier.index[m]].(*tracked[K, V]).actual[key]
	return value, found
}

type fallbackKey struct{ table, key any }

// PutFallback stands in for the map's Fallback under one key, where that takes more than the two values.
func (m *Map[K, V]) PutFallback(entries Entries, key K, fallback func(old V, tables Written) V) {
	entries[fallbackKey{m, key}] = fallback
}

// trust is how many of a plan's values replace the old ones.
type trust uint8

const (
	trustNone trust = iota
	// trustPolicy is for a plan with an error: only the maps that can forbid something follow it.
	trustPolicy
	trustAll
)

// fallback returns what the owner has while it fails.
func (a *Applier) fallback(o *owner) *variant {
	if o.fallback == nil && o.planErr == nil {
		o.fallback = a.existing(o, trustAll)
	} else if o.fallback == nil {
		o.fallback = a.existing(o, trustPolicy)
	}
	return o.fallback
}

// existing returns the keys of the owner's plan that the tables have, and the versions that they point at.
func (a *Applier) existing(o *owner, trusted trust) *variant {
	wanted, kept := a.entriesOf(o), Entries{}
	var versions []Version
	for _, table := range a.tables {
		versions = append(versions, table.keepExisting(wanted, kept, trusted, Written{a})...)
	}
	if len(kept) > 0 && trusted != trustNone {
		for _, table := range a.tables {
			table.keepRestricting(wanted, kept)
		}
	}
	found := a.variantOf(kept)
	for _, version := range versions {
		if !found.has(version) {
			found.parts = append(found.parts, a.partInTables(version))
		}
	}
	return found
}

// entriesOf returns the entries of the owner's plan. Once they are written, only its claims remember them.
func (a *Applier) entriesOf(o *owner) Entries {
	if o.plan.entries == nil {
		o.plan.entries = Entries{}
		for _, table := range a.tables {
			table.putClaimed(o, o.plan.entries)
		}
	}
	return o.plan.entries
}

// fallBack moves on an owner for which the kernel has refused a write. If it has refused a vital
// part of the fallback too, the owner is removed from the tables, since deleting needs no room.
func (p *pass) fallBack(o *owner) {
	fallback := p.fallback(o)
	if o.granted == p.nothing || o.claimed == fallback && o.refusal != nil || p.refusalOf(fallback) != nil {
		fallback = p.nothing
	}
	p.change(o, fallback)
}

func (t *tracked[K, V]) keepExisting(wanted, kept Entries, trusted trust, written Written) (versions []Version) {
	if t.PartOf != nil {
		return nil
	}
	for key, value := range t.Rows(wanted) {
		old, exists := t.actual[key]
		if !exists {
			continue
		}
		switch own, has := wanted[fallbackKey{t.Map, key}].(func(V, Written) V); {
		case old == value || trusted == trustNone:
			value = old
		case has:
			value = own(old, written)
		case t.Fallback != nil:
			value = t.Fallback(old, value)
		case trusted == trustPolicy && t.Traits&Revokes == 0:
			value = old
		}
		t.Put(kept, key, value)
		if t.PointsAt != nil {
			versions = append(versions, t.PointsAt(key, value))
		}
	}
	return versions
}

func (t *tracked[K, V]) keepRestricting(wanted, kept Entries) {
	if t.Restricts == nil {
		return
	}
	for key, value := range t.Rows(wanted) {
		if _, exists := t.actual[key]; !exists && t.Restricts(key, value) {
			t.Put(kept, key, value)
		}
	}
}

func (t *tracked[K, V]) putClaimed(o *owner, entries Entries) {
	for _, key := range t.keys[o] {
		t.Put(entries, key, t.claims[key][t.claimOf(o, key)].value)
	}
}
