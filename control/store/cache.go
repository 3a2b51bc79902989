package store

import "slices"

// mostCachedWork bounds a transaction's cache, by the work of reading it, to some tens of MiB.
const mostCachedWork = 1 << 16

// cache holds what a transaction has read with Peek and PeekAll. Its own writes keep that
// current, so a request that consults the same records for each of its objects reads them once.
type cache struct {
	records map[recordKey]any // *T
	lists   map[listKey]any   // *cachedList[T]
	work    int
}

type listKey struct {
	kind string
	key  Key
}

type cachedList[T any] struct {
	records []*T
	compare func(a, b *T) int
}

// admit makes room for what was read since the transaction's work stood at a mark.
func (tx *Tx) admit(mark int) {
	if tx.cache.records == nil || tx.cache.work > mostCachedWork {
		tx.cache = cache{records: map[recordKey]any{}, lists: map[listKey]any{}}
	}
	tx.cache.work += tx.work - mark
}

// Peek is Get for a record that the caller will not change, and that the transaction may need again.
func (t Table[T]) Peek(anyTx AnyTx, id string) (*T, error) {
	tx, key := anyTx.base(), recordKey{t.Kind, id}
	if record, known := tx.cache.records[key]; known {
		return record.(*T), nil
	}
	mark := tx.work
	record, err := t.Get(tx, id)
	if err == nil {
		tx.admit(mark)
		tx.cache.records[key] = record
	}
	return record, err
}

// PeekAll is the same for Find, and sorts. Every call for one key must give the same order.
func (t Table[T]) PeekAll(anyTx AnyTx, key Key, compare func(a, b *T) int) ([]*T, error) {
	tx := anyTx.base()
	if list, known := tx.cache.lists[listKey{t.Kind, key}]; known {
		return slices.Clone(list.(*cachedList[T]).records), nil
	}
	mark := tx.work
	records, err := t.List(tx, Query{Key: key})
	if err == nil {
		slices.SortFunc(records, compare)
		tx.admit(mark)
		tx.cache.lists[listKey{t.Kind, key}] = &cachedList[T]{slices.Clone(records), compare}
	}
	return records, err
}

// recache follows a write, given the record's keys before and after it, and its new body.
func (t Table[T]) recache(tx *Tx, id string, before, after map[Key]bool, body []byte) error {
	delete(tx.cache.records, recordKey{t.Kind, id})
	for key := range before {
		if list, known := tx.cache.lists[listKey{t.Kind, key}].(*cachedList[T]); known {
			list.records = slices.DeleteFunc(list.records, func(record *T) bool { return t.ID(record) == id })
		}
	}
	for key := range after {
		if list, known := tx.cache.lists[listKey{t.Kind, key}].(*cachedList[T]); known {
			record, err := t.decode(tx, body) // a copy, since the writer keeps its own
			if err != nil {
				return err
			}
			at, _ := slices.BinarySearchFunc(list.records, record, list.compare)
			list.records = slices.Insert(list.records, at, record)
		}
	}
	return nil
}
