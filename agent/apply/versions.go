package apply

// Version names entries that are written as a whole before anything points at them: a rule set, or
// a pool's schedule. Its contents never change. Zero is none.
type Version struct{ Owner, Digest uint32 }

// Shared is a version that any number of objects may want. The applier keeps one copy of it, and
// builds that only when there is room to write it.
type Shared struct {
	// Count says how many entries Build puts in each map.
	Count func() map[AnyMap]int
	Build func(Entries)
}

// Share adds a version to the entries.
func (e Entries) Share(version Version, shared Shared) { e[version] = shared }

// part is a version with its size. Without a Build it only keeps what the tables already have of it.
type part struct {
	Shared
	version Version
	size    counts
}

// heldVersion is one that stays in the tables while some object holds it.
type heldVersion struct {
	// owner claims its entries, once they are built.
	owner
	holders int
	built   bool
}

// partOf counts a version's entries only if no object wants it yet.
func (a *Applier) partOf(version Version, shared Shared) *part {
	if known := a.wanted.parts[version]; known != nil {
		return known.part
	}
	made := &part{shared, version, make(counts, len(a.tables))}
	for m, count := range shared.Count() {
		made.size[a.index[m]] = count
	}
	return made
}

// partInTables describes what the tables have of a version.
func (a *Applier) partInTables(version Version) *part {
	found := &part{version: version, size: make(counts, len(a.tables))}
	for i, table := range a.tables {
		found.size[i] = table.sizeOf(version)
	}
	return found
}

// unbuilt returns the parts whose entries are not claimed yet.
func (a *Applier) unbuilt(parts []*part) (found []*part) {
	for _, p := range parts {
		if held := a.versions[p.version]; held == nil || !held.built {
			found = append(found, p)
		}
	}
	return found
}

// refusalOf returns why one of the variant's versions is not written in full, or nil.
func (a *Applier) refusalOf(v *variant) error {
	for _, p := range v.parts {
		if held := a.versions[p.version]; held != nil && held.refusal != nil {
			return held.refusal
		}
	}
	return nil
}

// hold keeps a version in the tables until the owner is released without it.
func (a *Applier) hold(o *owner, p *part) {
	held := a.versions[p.version]
	if held == nil {
		held = &heldVersion{}
		a.versions[p.version] = held
	}
	if o.holds == nil {
		o.holds = map[Version]*heldVersion{}
	}
	if o.holds[p.version] == nil {
		o.holds[p.version] = held
		held.holders++
	}
	if p.Build != nil && !held.built {
		entries := Entries{}
		p.Build(entries)
		for _, table := range a.tables {
			table.set(&held.owner, entries)
		}
		held.built = true
	}
}

func (a *Applier) letGo(o *owner, version Version) {
	held := o.holds[version]
	delete(o.holds, version)
	if held.holders--; held.holders > 0 {
		return
	}
	delete(a.versions, version)
	for _, table := range a.tables {
		table.set(&held.owner, nil)
		table.release(&held.owner)
		table.stopSparing(version)
	}
}
