package store

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"sync/atomic"
)

// Note stores a record without waiting for any other write. It is for heartbeats: records
// that have no keys, and whose next version will soon follow. SQLite has a single writer, so
// there the record waits in memory, where Get and Maybe find it, and a crash may lose it.
func (t Table[T]) Note(ctx context.Context, s *Store, record *T) error {
	if s.postgres {
		return s.WriteUnclocked(ctx, func(tx *Tx) error { return t.Put(tx, record) })
	}
	body, err := json.Marshal(record)
	if err == nil {
		s.notes.add(recordKey{t.Kind, indexable(t.ID(record))}, body)
	}
	return err
}

type recordKey struct{ kind, id string }

// notes are the records that have yet to reach the database.
type notes struct {
	// pending is replaced, not emptied, once its records are stored: a transaction whose
	// snapshot is older keeps the one that it began with.
	pending atomic.Pointer[sync.Map] // recordKey to *[]byte
	adding  sync.Mutex
	added   chan struct{}
	stop    func()
}

func (n *notes) add(key recordKey, body []byte) {
	n.adding.Lock()
	defer n.adding.Unlock()
	n.pending.Load().Store(key, &body)
	select {
	case n.added <- struct{}{}:
	default:
	}
}

func (s *Store) startStoringNotes() {
	closing, done := make(chan struct{}), make(chan struct{})
	s.notes.added = make(chan struct{}, 1)
	s.notes.pending.Store(&sync.Map{})
	s.notes.stop = sync.OnceFunc(func() {
		close(closing)
		<-done
	})
	go func() {
		defer close(done)
		for open := true; open; s.storeNotes() {
			select {
			case <-s.notes.added:
			case <-closing:
				open = false
			}
		}
	}()
}

// storeNotes leaves a failure to the next note, which tries again. Load tells of a full disk.
func (s *Store) storeNotes() {
	pending, stored := s.notes.pending.Load(), map[any]any{}
	if len(maps.Collect(pending.Range)) == 0 {
		return
	}
	err := s.WriteUnclocked(context.Background(), func(tx *Tx) error {
		for key, body := range pending.Range {
			stored[key] = body
			if _, err := tx.exec(putObject, key.(recordKey).kind, key.(recordKey).id, string(*body.(*[]byte))); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return
	}
	s.notes.adding.Lock()
	defer s.notes.adding.Unlock()
	rest := &sync.Map{}
	for key, body := range pending.Range {
		if stored[key] != body {
			rest.Store(key, body)
		}
	}
	s.notes.pending.Store(rest)
}
