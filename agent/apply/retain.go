package apply

// Parent stands for the entries that are filed under one object's number. Zero is none.
type Parent struct {
	Number uint32
	// Rules picks the object's rule sets, which a port leads to without owning the rest of its group.
	Rules bool
}

// retainer claims for an owner those of one table's unclaimed entries that are planned or under
// a parent that has been reached. It adds the parents that they lead to, and reports any news.
type retainer func(owner *owner, planned Entries, reached map[Parent]bool) (news bool)

// Retain keeps what an earlier agent wrote for objects whose plans have failed ever since this one
// started. Each keeps what the tables hold under its failed plan's keys, and all that this leads to,
// as if it had Set those entries. Call it between Reload and Flush, which would otherwise delete them.
func (a *Applier) Retain(failed map[string]Entries) {
	if len(failed) == 0 {
		return
	}
	var retainers []retainer
	for _, table := range a.tables {
		retainers = append(retainers, table.retainer())
	}
	for name, planned := range failed {
		if a.owners[name] == nil {
			a.owners[name] = &owner{name: name}
		}
		for reached, news := map[Parent]bool{}, true; news; {
			news = false
			for _, retain := range retainers {
				news = retain(a.owners[name], planned, reached) || news
			}
		}
	}
}

func (t *tracked[K, V]) retainer() retainer {
	unclaimed := map[K]V{}
	for key, value := range t.actual {
		if len(t.claims[key]) == 0 {
			unclaimed[key] = value
		}
	}
	return func(owner *owner, planned Entries, reached map[Parent]bool) (news bool) {
		rows := t.Rows(planned)
		for key, value := range unclaimed {
			_, found := rows[key]
			if found = found || t.Under != nil && reached[t.Under(key, value)]; !found || t.claimOf(owner, key) >= 0 {
				continue
			}
			t.claims[key], t.keys[owner], news = append(t.claims[key], claim[V]{owner: owner, value: value}), append(t.keys[owner], key), true
			if t.Leads != nil {
				for _, parent := range t.Leads(key, value) {
					reached[parent] = parent.Number != 0
				}
			}
		}
		return news
	}
}
