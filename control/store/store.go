// Package store keeps the server's state in SQLite or PostgreSQL.
//
// There is one writer at a time, across all servers: a write transaction begins by
// incrementing a one-row clock, and holds that row until it ends. Checks such as "is
// this address free" are therefore plain reads, and the change log has no gaps.
package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"

	"neutrino/control/rpc"
)

const (
	// readConnections leave two for heartbeats and logins while clients and hosts' fetches have all that they can.
	readConnections = 18
	// clientReads is how many of those the clients can have.
	clientReads = 4
	// One for the clock's holder, and the rest for heartbeats and statistics.
	postgresWriteConnections = 4
)

// Store is an open database. It is safe for concurrent use.
type Store struct {
	// Deadlines can be changed before the first transaction.
	Deadlines Deadlines

	postgres, serving    bool
	migrated, holdsClock atomic.Bool
	origin               atomic.Pointer[rpc.Origin]
	readers, writers     *connections
	// writeTurns queues this process's clocked writers outside the connection pool, so that
	// an unclocked write waits for one of them at most.
	writeTurns, readTurns *turns
	notes                 notes
	load                  loadCounters
	recent                recentChanges
	onCommit              atomic.Pointer[func([]rpc.Change)]
}

// Open connects to a postgres:// URL or to the path of an SQLite file, and creates or
// upgrades the schema.
func Open(ctx context.Context, location string) (*Store, error) { return open(ctx, location, false) }

// OpenToServe is Open for a server, under which no backup can be restored.
func OpenToServe(ctx context.Context, location string) (*Store, error) {
	return open(ctx, location, true)
}

func open(ctx context.Context, location string, serving bool) (*Store, error) {
	s := &Store{postgres: IsPostgres(location), serving: serving, Deadlines: defaultDeadlines, writeTurns: newTurns(1), readTurns: newTurns(clientReads)}
	s.startStoringNotes()
	err := s.connect(ctx, location)
	if err == nil {
		err = s.initialise(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open database %s: %w", redacted(location), err), s.Close())
	}
	return s, nil
}

// IsPostgres reports whether a location is a PostgreSQL URL, not a file's path.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

func redacted(location string) string {
	if !strings.Contains(location, "://") {
		return location
	}
	parsed, err := url.Parse(location)
	if err != nil {
		scheme, _, _ := strings.Cut(location, "://")
		return scheme + "://"
	}
	parsed.RawQuery = "" // it may hold a password too
	return parsed.Redacted()
}

func (s *Store) connect(ctx context.Context, location string) error {
	if s.postgres {
		return s.connectPostgres(ctx, location)
	}
	if strings.Contains(location, "://") {
		return errors.New("this kind of URL is not supported: give a postgres:// URL, or the path of an SQLite file")
	}
	return s.connectSQLite(location)
}

func (s *Store) initialise(ctx context.Context) error {
	if err := s.migrate(ctx); err != nil {
		return err
	}
	const start = `INSERT INTO clock VALUES (1, 0, 0, 0, $1, 1, '') ON CONFLICT DO NOTHING`
	if _, err := s.writers.db.ExecContext(ctx, start, uuid.NewString()); err != nil {
		return err
	}
	if s.postgres {
		if err := s.noticeFirstStart(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(s.writers.prepare(ctx), s.readers.prepare(ctx)); err != nil {
		return err
	}
	_, err := s.ReadOrigin(ctx)
	return err
}

// Origin says which database this is, as of the latest ReadOrigin or new connection.
func (s *Store) Origin() rpc.Origin { return *s.origin.Load() }

// ReadOrigin asks the database.
func (s *Store) ReadOrigin(ctx context.Context) (origin rpc.Origin, err error) {
	err = s.Read(ctx, func(tx *Tx) error {
		clock, err := tx.Clock()
		if origin = (rpc.Origin{DatabaseID: clock.DatabaseID, Epoch: clock.Epoch}); err == nil {
			s.origin.Store(&origin)
		}
		return err
	})
	return origin, err
}

// Close ends the connections.
func (s *Store) Close() error {
	s.notes.stop()
	return errors.Join(s.readers.close(), s.writers.close())
}

// OnCommit sets the function that is given each transaction's changes once they are
// durable, in order. It runs before the next write starts, so it must not block.
func (s *Store) OnCommit(cast func([]rpc.Change)) { s.onCommit.Store(&cast) }
