package store

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// SQLite compiles a statement again for each value of a bare LIMIT parameter, hence "+ 0".
var (
	getObject = declare(`SELECT body FROM objects WHERE kind = $1 AND id = $2`)
	putObject = declare(`INSERT INTO objects VALUES ($1, $2, $3)
		ON CONFLICT (kind, id) DO UPDATE SET body = excluded.body`)
	deleteObject = declare(`DELETE FROM objects WHERE kind = $1 AND id = $2`)
	listObjects  = declare(`SELECT body FROM objects WHERE kind = $1 AND id > $2 ORDER BY id LIMIT $3 + 0`)
	listIDs      = declare(`SELECT id FROM objects WHERE kind = $1 AND id > $2 ORDER BY id LIMIT $3 + 0`)
	countObjects = declare(`SELECT count(*) FROM objects WHERE kind = $1`)

	putKey    = declare(`INSERT INTO object_keys VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`)
	deleteKey = declare(`DELETE FROM object_keys WHERE kind = $1 AND name = $2 AND value = $3 AND id = $4`)
	// A subquery leaves neither planner the choice of scanning the objects.
	listObjectsByKey = declare(`SELECT (SELECT body FROM objects o WHERE o.kind = k.kind AND o.id = k.id)
		FROM object_keys k WHERE kind = $1 AND id > $2 AND name = $4 AND value = $5 ORDER BY id LIMIT $3 + 0`)
	listIDsByKey = declare(`SELECT id FROM object_keys
		WHERE kind = $1 AND id > $2 AND name = $4 AND value = $5 ORDER BY id LIMIT $3 + 0`)
	listObjectsByKeys = declare(`SELECT (SELECT body FROM objects o WHERE o.kind = k.kind AND o.id = k.id)
		FROM object_keys k WHERE kind = $1 AND name = $2 AND value = $3
		AND EXISTS (SELECT 1 FROM object_keys j WHERE j.kind = k.kind AND j.name = $4 AND j.value = $5 AND j.id = k.id) ORDER BY id`)
	countByKey = declare(`SELECT count(*) FROM object_keys WHERE kind = $1 AND name = $2 AND value = $3`)
)

// ErrNotFound means that no record has the id or key.
var ErrNotFound = errors.New("not found")

// Key is something that records are looked up by, such as the id of an object that
// they refer to. A key with an empty value is not indexed, and matches nothing.
type Key struct{ Name, Value string }

// By makes a Key.
func By(name, value string) Key { return Key{name, value} }

// Query selects records, in the order of their ids.
type Query struct {
	// Key is zero to select the whole table.
	Key Key
	// After is the last id of the previous page.
	After string
	// Limit is zero for none.
	Limit int
}

// Table stores one kind of record as JSON. Declaring one needs no migration, but a
// change to what Keys returns for existing records does.
type Table[T any] struct {
	// Kind is the table's name in the database.
	Kind string
	ID   func(*T) string
	// Keys is nil if records are found only by id. A name may appear with several values.
	Keys func(*T) []Key
}

// indexable maps text that PostgreSQL cannot store or index to its digest.
func indexable(text string) string {
	const longest = 1024
	if len(text) <= longest && utf8.ValidString(text) && !strings.ContainsRune(text, 0) {
		return text
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text)))
}

// Get returns the caller's own copy of a record, or ErrNotFound.
func (t Table[T]) Get(tx AnyTx, id string) (*T, error) {
	if noted, pending := tx.base().noted.Load(recordKey{t.Kind, indexable(id)}); pending {
		return t.decode(tx, *noted.(*[]byte))
	}
	var body []byte
	if err := tx.scan(getObject, []any{t.Kind, indexable(id)}, &body); err != nil {
		return nil, fmt.Errorf("%s %q: %w", t.Kind, id, err)
	}
	return t.decode(tx, body)
}

// Maybe is Get, but returns nil for a record that does not exist.
func (t Table[T]) Maybe(tx AnyTx, id string) (*T, error) {
	record, err := t.Get(tx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return record, err
}

// GetMany returns those of the records that exist.
func (t Table[T]) GetMany(tx AnyTx, ids []string) ([]*T, error) {
	records := make([]*T, 0, len(ids))
	for _, id := range ids {
		if record, err := t.Maybe(tx, id); err != nil {
			return nil, err
		} else if record != nil {
			records = append(records, record)
		}
	}
	return records, nil
}

func (t Table[T]) decode(tx AnyTx, body []byte) (*T, error) {
	tx.base().work += len(body) / bytesPerStep
	record := new(T)
	if err := json.Unmarshal(body, record); err != nil {
		return nil, fmt.Errorf("a stored %s is damaged: %w", t.Kind, err)
	}
	return record, nil
}

// Put creates or replaces a record.
func (t Table[T]) Put(tx AnyTx, record *T) error {
	body, err := json.Marshal(record)
	if err != nil {
		return fmt.Errorf("encode %s %q: %w", t.Kind, t.ID(record), err)
	}
	tx.base().work += len(body) / bytesPerStep
	if err := t.reindex(tx, t.ID(record), record, body); err != nil {
		return err
	}
	_, err = tx.exec(putObject, t.Kind, indexable(t.ID(record)), string(body))
	return err
}

// Delete removes a record, if it exists.
func (t Table[T]) Delete(tx AnyTx, id string) error {
	if err := t.reindex(tx, id, nil, nil); err != nil {
		return err
	}
	_, err := tx.exec(deleteObject, t.Kind, indexable(id))
	return err
}

// reindex writes the difference between the stored record's keys and the next one's.
func (t Table[T]) reindex(tx AnyTx, id string, next *T, body []byte) error {
	if t.Keys == nil {
		tx.base().noted.Delete(recordKey{t.Kind, indexable(id)})
		return t.recache(tx.base(), id, nil, nil, body)
	}
	stored, err := t.Maybe(tx, id)
	if err != nil {
		return err
	}
	apply := func(s statement, keys, except map[Key]bool) error {
		for key := range keys {
			if except[key] {
				continue
			}
			if _, err := tx.exec(s, t.Kind, key.Name, indexable(key.Value), indexable(id)); err != nil {
				return err
			}
		}
		return nil
	}
	before, after := t.keySet(stored), t.keySet(next)
	if err := apply(deleteKey, before, after); err != nil {
		return err
	}
	if err := apply(putKey, after, before); err != nil {
		return err
	}
	return t.recache(tx.base(), id, before, after, body)
}

func (t Table[T]) keySet(record *T) map[Key]bool {
	if record == nil {
		return nil
	}
	set := map[Key]bool{}
	for _, key := range t.Keys(record) {
		if key.Value != "" {
			set[key] = true
		}
	}
	return set
}

func (t Table[T]) plan(q Query, whole, byKey statement) (statement, []any) {
	if q.Limit <= 0 {
		q.Limit = math.MaxInt32
	}
	arguments := []any{t.Kind, indexable(q.After), q.Limit}
	if q.Key.Name == "" {
		return whole, arguments
	}
	return byKey, append(arguments, q.Key.Name, indexable(q.Key.Value))
}

// List returns one page of records.
func (t Table[T]) List(tx AnyTx, q Query) ([]*T, error) {
	s, arguments := t.plan(q, listObjects, listObjectsByKey)
	return t.collect(tx, s, arguments)
}

// FindBoth returns the records that have two keys, and reads no others. Give the rarer key first.
func (t Table[T]) FindBoth(tx AnyTx, a, b Key) ([]*T, error) {
	return t.collect(tx, listObjectsByKeys, []any{t.Kind, a.Name, indexable(a.Value), b.Name, indexable(b.Value)})
}

func (t Table[T]) collect(tx AnyTx, s statement, arguments []any) (records []*T, err error) {
	var body []byte
	err = tx.each(s, arguments, []any{&body}, func() error {
		record, err := t.decode(tx, body)
		records = append(records, record)
		return err
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}

// IDs is List without reading the records.
func (t Table[T]) IDs(tx AnyTx, q Query) (ids []string, err error) {
	var id string
	s, arguments := t.plan(q, listIDs, listIDsByKey)
	err = tx.each(s, arguments, []any{&id}, func() error {
		ids = append(ids, id)
		return nil
	})
	return ids, err
}

// All returns every record.
func (t Table[T]) All(tx AnyTx) ([]*T, error) { return t.List(tx, Query{}) }

// Find returns every record that has a key.
func (t Table[T]) Find(tx AnyTx, name, value string) ([]*T, error) {
	return t.List(tx, Query{Key: By(name, value)})
}

// FindIDs is Find without reading the records.
func (t Table[T]) FindIDs(tx AnyTx, name, value string) ([]string, error) {
	return t.IDs(tx, Query{Key: By(name, value)})
}

// Each visits what Find returns, until an error. visit may write.
func (t Table[T]) Each(tx AnyTx, name, value string, visit func(*T) error) error {
	records, err := t.Find(tx, name, value)
	for i := 0; err == nil && i < len(records); i++ {
		err = visit(records[i])
	}
	return err
}

// First returns one record that has a key, or nil if none has.
func (t Table[T]) First(tx AnyTx, name, value string) (*T, error) {
	records, err := t.List(tx, Query{Key: By(name, value), Limit: 1})
	if len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}

// Count counts the records that have a key, or all of them if it is zero. It takes
// time in proportion to the answer.
func (t Table[T]) Count(tx AnyTx, key Key) (count int, err error) {
	if key.Name == "" {
		err = tx.scan(countObjects, []any{t.Kind}, &count)
	} else {
		err = tx.scan(countByKey, []any{t.Kind, key.Name, indexable(key.Value)}, &count)
	}
	tx.base().work += count / countedPerStep
	return count, err
}
