package apply

import (
	"slices"

	"neutrino/loader"
)

// reconciler is a tracked table, whatever its types.
type reconciler interface {
	set(owner *owner, entries Entries)
	release(owner *owner)
	reload() error
	write(pass *pass)
	remove(pass *pass)
	stopSparing(version Version)

	keepExisting(wanted, kept Entries, trusted trust, written Written) []Version
	keepRestricting(wanted, kept Entries)
	putClaimed(owner *owner, entries Entries)

	name() string
	size() int
	sizeOf(version Version) int
	limit() int
	free() int
	count(entries Entries) int
	countMissing(entries Entries) int
}

// claim is the value that one owner wants under a key.
type claim[V comparable] struct {
	owner *owner
	value V
	// leaving is set when the owner no longer wants the key, but its new entries are
	// not all written yet.
	leaving bool
}

// tracked holds one table's wanted and actual entries. Every key whose winning claim
// may differ from its actual value is in dirty.
type tracked[K, V comparable] struct {
	*Map[K, V]
	table  loader.Table[K, V]
	claims map[K][]claim[V]
	keys   map[*owner][]K
	actual map[K]V
	dirty  map[K]struct{}
	// capacity is how many entries can be written.
	capacity int
	// sizes counts each version's actual entries. spared are the unclaimed ones of the versions that are held.
	sizes  map[Version]int
	spared map[Version][]K
}

func (m *Map[K, V]) track(tables loader.Tables) reconciler {
	return &tracked[K, V]{
		Map: m, table: m.In(tables), claims: map[K][]claim[V]{}, keys: map[*owner][]K{}, actual: map[K]V{}, dirty: map[K]struct{}{},
		capacity: tables.Room(m.Name), sizes: map[Version]int{}, spared: map[Version][]K{},
	}
}

func (t *tracked[K, V]) claimOf(owner *owner, key K) int {
	return slices.IndexFunc(t.claims[key], func(c claim[V]) bool { return c.owner == owner })
}

func (t *tracked[K, V]) set(owner *owner, entries Entries) {
	rows := t.Rows(entries)
	for _, key := range t.keys[owner] {
		if _, wanted := rows[key]; !wanted {
			t.claims[key][t.claimOf(owner, key)].leaving = true
			t.dirty[key] = struct{}{}
		}
	}
	for key, value := range rows {
		if i := t.claimOf(owner, key); i >= 0 {
			t.claims[key][i] = claim[V]{owner: owner, value: value}
		} else {
			t.claims[key] = append(t.claims[key], claim[V]{owner: owner, value: value})
			t.keys[owner] = append(t.keys[owner], key)
		}
		t.dirty[key] = struct{}{}
	}
}

// release gives up the keys that the owner is leaving.
func (t *tracked[K, V]) release(owner *owner) {
	kept := slices.DeleteFunc(t.keys[owner], func(key K) bool {
		i := t.claimOf(owner, key)
		if !t.claims[key][i].leaving {
			return false
		}
		if t.claims[key] = slices.Delete(t.claims[key], i, i+1); len(t.claims[key]) == 0 {
			delete(t.claims, key)
		}
		t.dirty[key] = struct{}{}
		return true
	})
	if t.keys[owner] = kept; len(kept) == 0 {
		delete(t.keys, owner)
	}
}

// outranks puts a plan before a fallback, and otherwise goes by name, so that every agent picks alike.
func (o *owner) outranks(other *owner) bool {
	if fails := o.err != nil; fails != (other.err != nil) {
		return !fails
	}
	return o.name < other.name
}

func (t *tracked[K, V]) winner(key K) (best claim[V], ok bool) {
	for _, c := range t.claims[key] {
		if !c.leaving && (!ok || c.owner.outranks(best.owner)) {
			best, ok = c, true
		}
	}
	return best, ok
}

func (t *tracked[K, V]) reload() error {
	actual, err := t.table.All()
	if err != nil {
		return err
	}
	t.actual, t.sizes, t.spared = actual, map[Version]int{}, map[Version][]K{}
	for key := range actual {
		t.dirty[key] = struct{}{}
		t.resize(key, +1)
	}
	for key := range t.claims {
		t.dirty[key] = struct{}{}
	}
	return nil
}

func (t *tracked[K, V]) write(pass *pass) {
	for key := range t.dirty {
		wanted, ok := t.winner(key)
		if !ok {
			continue
		}
		actual, exists := t.actual[key]
		value := wanted.value
		if t.Merge != nil {
			value = t.Merge(actual, value)
		}
		if !exists || actual != value {
			if !t.put(pass, key, wanted.value, value) {
				continue
			}
			if t.actual[key] = value; !exists {
				t.resize(key, +1)
			}
			pass.Writes++
			if t.Traits&Redirects != 0 {
				t.revalidate(pass, key, value)
			}
			if exists && t.Traits&Revokes != 0 {
				t.revalidate(pass, key, actual)
			}
		}
		delete(t.dirty, key)
	}
}

func (t *tracked[K, V]) revalidate(pass *pass, key K, value V) {
	var object uint32
	if t.Concerns != nil {
		object = t.Concerns(key, value)
	}
	pass.revoked[object] = struct{}{}
}

// put writes a value for the owners that want it, and fails them all if it cannot.
func (t *tracked[K, V]) put(pass *pass, key K, wanted, value V) bool {
	// An owner that has failed must not go on to switch to entries that are missing.
	waiting := func(c claim[V]) bool { return !c.leaving && c.value == wanted && c.owner.refusal == nil }
	if !slices.ContainsFunc(t.claims[key], waiting) {
		return false
	}
	err := t.table.Put(key, value)
	for _, c := range t.claims[key] {
		if err != nil && waiting(c) {
			pass.refuse(c.owner, err, t.Traits&Revokes != 0)
		}
	}
	return err == nil
}

func (t *tracked[K, V]) remove(pass *pass) {
	for key := range t.dirty {
		if len(t.claims[key]) > 0 {
			continue
		}
		if actual, exists := t.actual[key]; exists && !t.spare(pass, key) {
			if t.Traits&PointedAt != 0 {
				pass.settle()
			}
			if err := t.table.Delete(key); err != nil {
				pass.errs = append(pass.errs, err)
				continue
			}
			delete(t.actual, key)
			t.resize(key, -1)
			pass.Deletes++
			// Nothing points at a version any more when it is deleted.
			if t.Traits&Revokes != 0 && t.PartOf == nil {
				t.revalidate(pass, key, actual)
			}
		}
		delete(t.dirty, key)
	}
	// A Go map never shrinks, and ranging over it costs its largest size.
	if len(t.dirty) == 0 {
		t.dirty = map[K]struct{}{}
	}
}

// spare keeps an unclaimed entry for as long as its version is held.
func (t *tracked[K, V]) spare(pass *pass, key K) bool {
	if t.PartOf == nil {
		return false
	}
	version := t.PartOf(key)
	if held := pass.versions[version]; held == nil || held.built {
		return false
	}
	t.spared[version] = append(t.spared[version], key)
	return true
}

func (t *tracked[K, V]) stopSparing(version Version) {
	for _, key := range t.spared[version] {
		t.dirty[key] = struct{}{}
	}
	delete(t.spared, version)
}

func (t *tracked[K, V]) resize(key K, by int) {
	if t.PartOf == nil {
		return
	}
	version := t.PartOf(key)
	if t.sizes[version] += by; t.sizes[version] == 0 {
		delete(t.sizes, version)
	}
}

// limit is how many entries the projects may have together. Where a new version is written
// before the old one is deleted, a sixteenth of the table is kept free for that.
func (t *tracked[K, V]) limit() int {
	if t.PartOf != nil {
		return t.capacity - t.capacity/16
	}
	return t.capacity
}

func (t *tracked[K, V]) countMissing(entries Entries) (missing int) {
	for key := range t.Rows(entries) {
		if _, exists := t.actual[key]; !exists {
			missing++
		}
	}
	return missing
}

func (t *tracked[K, V]) name() string               { return t.Name }
func (t *tracked[K, V]) size() int                  { return len(t.actual) }
func (t *tracked[K, V]) sizeOf(version Version) int { return t.sizes[version] }
func (t *tracked[K, V]) free() int                  { return t.capacity - len(t.actual) }
func (t *tracked[K, V]) count(entries Entries) int  { return len(t.Rows(entries)) }
