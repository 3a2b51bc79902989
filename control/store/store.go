// Package store keeps the server's state in SQLite or PostgreSQL.
//
// There is one writer at a time, across all servers: a write transaction begins by
// incrementing a one-row clock, and holds that row until it ends. Checks such as "is
// this address free" are therefore plain reads, and the change log has no gaps.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"neutrino/control/rpc"
)

//go:embed migrations/*.sql
var migrations embed.FS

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

func (s *Store) connect(ctx context.Context, location string) (err error) {
	if s.postgres {
		return s.connectPostgres(ctx, location)
	}
	if strings.Contains(location, "://") {
		return errors.New("this kind of URL is not supported: give a postgres:// URL, or the path of an SQLite file")
	}
	path, err := filepath.Abs(location)
	if err != nil {
		return err
	}
	if err := createPrivateFile(path); err != nil {
		return err
	}
	name := (&url.URL{Scheme: "file", Path: path}).String() + "?_pragma=busy_timeout(30000)"
	const durable = "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=cache_size(-32768)&_txlock=immediate"
	if s.writers, err = openSQLite(name+durable, 1); err != nil {
		return err
	}
	s.readers, err = openSQLite(name+"&_pragma=query_only(1)", readConnections)
	return err
}

// createPrivateFile keeps other users out of a new database, which holds credentials.
// It never opens an existing one: closing it would drop this process's locks on it.
func createPrivateFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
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

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	dialect, options := goose.DialectSQLite3, []goose.ProviderOption{goose.WithDisableGlobalRegistry(true)}
	if s.postgres {
		const retrySeconds, retries = 1, 300
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(retrySeconds, retries))
		if err != nil {
			return err
		}
		dialect, options = goose.DialectPostgres, append(options, goose.WithSessionLocker(locker))
	}
	provider, err := goose.NewProvider(dialect, s.writers.db, files, options...)
	if err != nil {
		return err
	}
	// Unlike Up, UpTo takes the lock before it creates the version table, so servers
	// can start together.
	sources := provider.ListSources()
	known := sources[len(sources)-1].Version
	if _, err := provider.UpTo(ctx, known); err != nil {
		return err
	}
	found, err := provider.GetDBVersion(ctx)
	if err == nil && found > known {
		return fmt.Errorf("its schema is version %d and this release knows only %d: run a newer release", found, known)
	}
	return err
}

// Close ends the connections.
func (s *Store) Close() error {
	s.notes.stop()
	return errors.Join(s.readers.close(), s.writers.close())
}

// OnCommit sets the function that is given each transaction's changes once they are
// durable, in order. It runs before the next write starts, so it must not block.
func (s *Store) OnCommit(cast func([]rpc.Change)) { s.onCommit.Store(&cast) }

// statement names SQL that every connection keeps prepared.
type statement int

var statementTexts []string

func declare(text string) statement {
	statementTexts = append(statementTexts, text)
	return statement(len(statementTexts) - 1)
}

type connections struct {
	db       *sql.DB
	prepared []*sql.Stmt
}

func openSQLite(name string, limit int) (*connections, error) {
	db, err := sql.Open("sqlite", name)
	if err != nil {
		return nil, err
	}
	return newConnections(db, limit), nil
}

func newConnections(db *sql.DB, limit int) *connections {
	db.SetMaxOpenConns(limit)
	db.SetMaxIdleConns(limit)
	return &connections{db: db}
}

func (c *connections) prepare(ctx context.Context) error {
	for _, text := range statementTexts {
		prepared, err := c.db.PrepareContext(ctx, text)
		if err != nil {
			return fmt.Errorf("prepare %q: %w", text, err)
		}
		c.prepared = append(c.prepared, prepared)
	}
	return nil
}

func (c *connections) close() error {
	if c == nil {
		return nil
	}
	return c.db.Close()
}
