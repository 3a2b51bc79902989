package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

var (
	tickClock  = declare(`UPDATE clock SET sequence = sequence + 1 RETURNING sequence`)
	drawNumber = declare(`UPDATE clock SET last_number = last_number + 1 RETURNING last_number`)
	readClock  = declare(`SELECT database_id, epoch, sequence, log_floor FROM clock`)
)

// ErrUnavailable wraps every failure of the database itself.
var ErrUnavailable = rpc.ErrNoDatabase

var errUnclocked = errors.New("only a clocked write can draw numbers, claim values or log changes")

func unavailable(err error) error {
	if err == nil {
		return nil
	} else if isDiskFull(err) {
		err = fmt.Errorf("%w (%w)", ErrFull, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Tx is a transaction. It belongs to one goroutine, and ends with the function that it
// was given to. That function must not start another.
type Tx struct {
	ctx      context.Context
	sql      *sql.Tx
	pool     *connections
	recent   *recentChanges
	bound    map[statement]*sql.Stmt
	sequence int64 // zero unless the transaction holds the clock
	wrote    bool
	changes  []rpc.Change
	logged   map[rpc.Change]bool
	noted    *sync.Map // see notes
	cache    cache
	work     int
	deadline *deadline // nil for none
}

// AnyTx is a *Tx, or a struct that embeds one.
type AnyTx interface {
	Sequence() int64
	base() *Tx
	exec(statement, ...any) (int64, error)
	scan(statement, []any, ...any) error
	each(statement, []any, []any, func() error) error
}

// Read runs a function on one consistent snapshot, and delays no writer.
func (s *Store) Read(ctx context.Context, read func(*Tx) error) error {
	if party := partyOf(ctx); party.Client {
		release, err := s.readTurns.take(ctx, party)
		if err != nil {
			return unavailable(err)
		}
		defer release()
	}
	options := &sql.TxOptions{ReadOnly: true}
	if s.postgres {
		options.Isolation = sql.LevelRepeatableRead
	}
	return s.transact(ctx, s.readers, options, read)
}

// Write runs a function as the only writer, when its Party has its turn. If it returns an error,
// or writes nothing, the database and its clock stay as they were.
func (s *Store) Write(ctx context.Context, write func(*Tx) error) error {
	party := partyOf(ctx)
	if s.postgres {
		party.waits() // another server may hold the clock
	}
	release, err := s.writeTurns.take(ctx, party)
	if err != nil {
		if errors.Is(err, ErrBusy) {
			s.load.refusedBusy.Add(1)
		}
		return unavailable(err)
	}
	defer release()
	var changes []rpc.Change
	err = s.transact(ctx, s.writers, s.writeOptions(), func(tx *Tx) error {
		if err := tx.scan(tickClock, nil, &tx.sequence); err != nil {
			return err
		}
		s.holdsClock.Store(true)
		if tx.deadline != nil {
			tx.deadline.began = time.Now() // the wait for another server does not count
		}
		if err := write(tx); err != nil {
			return err
		}
		changes = tx.changes
		return tx.appendChanges()
	})
	if s.holdsClock.Store(false); errors.Is(err, ErrDeadline) {
		s.load.refusedLate.Add(1)
	}
	if cast := s.onCommit.Load(); err == nil && cast != nil && len(changes) > 0 {
		(*cast)(changes)
	}
	return err
}

// WriteUnclocked is for statistics, which need no turn: on SQLite it waits for the running write,
// and on PostgreSQL for none. It excludes no other writer, so use it only for records that one host
// writes and that have no keys. It can put and delete, but not claim, number or log.
func (s *Store) WriteUnclocked(ctx context.Context, write func(*Tx) error) error {
	if !s.postgres {
		partyOf(ctx).waits()
	}
	return s.transact(ctx, s.writers, s.writeOptions(), write)
}

// writeOptions lets a writer that waited for the clock see what its holder committed,
// whatever the database's default isolation is.
func (s *Store) writeOptions() *sql.TxOptions {
	if s.postgres {
		return &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	}
	return nil
}

func (s *Store) transact(ctx context.Context, pool *connections, options *sql.TxOptions, run func(*Tx) error) (err error) {
	noted := s.notes.pending.Load() // before the snapshot, which then has all that this lacks
	begun, err := pool.db.BeginTx(ctx, options)
	if err != nil {
		return unavailable(err)
	}
	if pool == s.writers {
		noted = s.notes.pending.Load() // it may have waited, and has no snapshot to fall behind
	}
	defer func() { _ = begun.Rollback() }() // does nothing after a commit
	if !s.postgres {
		// Cancelling still ends the transaction, without a goroutine for each statement.
		ctx = context.WithoutCancel(ctx)
	}
	tx := &Tx{ctx: ctx, sql: begun, pool: pool, recent: &s.recent, bound: map[statement]*sql.Stmt{}, noted: noted}
	if party := partyOf(ctx); party.HasDeadline {
		tx.deadline = &deadline{store: s, party: party, began: time.Now(), reads: pool == s.readers}
	}
	defer func() { s.load.note(tx.wrote, err) }()
	if err = run(tx); tx.deadline != nil && tx.deadline.passed {
		return ErrDeadline
	} else if err != nil {
		return err
	}
	if tx.sequence == 0 && len(tx.changes) > 0 {
		return errUnclocked
	}
	if !tx.wrote {
		return nil
	}
	return unavailable(begun.Commit())
}

// Sequence is the clock's value in a Write, and zero in any other transaction.
func (tx *Tx) Sequence() int64 { return tx.sequence }

func (tx *Tx) base() *Tx { return tx }

// NextNumber draws a number that no object has had.
func (tx *Tx) NextNumber() (model.Number, error) {
	if tx.sequence == 0 {
		return 0, errUnclocked
	}
	var number int64
	if err := tx.scan(drawNumber, nil, &number); err != nil {
		return 0, err
	}
	if number > math.MaxUint32 {
		return 0, errors.New("the database has used all 2^32 object numbers")
	}
	tx.wrote = true
	return model.Number(number), nil
}

// Clock says which database this is and how far it has come.
type Clock struct {
	// DatabaseID is drawn when the database is created, and survives a restore.
	DatabaseID string
	// Epoch rises with every restore, and when PostgreSQL restarts or fails over.
	Epoch int64
	// Sequence counts write transactions.
	Sequence int64
	logFloor int64
}

// Clock reads the clock.
func (tx *Tx) Clock() (c Clock, err error) {
	err = tx.scan(readClock, nil, &c.DatabaseID, &c.Epoch, &c.Sequence, &c.logFloor)
	return c, err
}

func (tx *Tx) bind(s statement) *sql.Stmt {
	if tx.bound[s] == nil {
		tx.bound[s] = tx.sql.StmtContext(tx.ctx, tx.pool.prepared[s])
	}
	return tx.bound[s]
}

// exec returns how many rows it changed.
func (tx *Tx) exec(s statement, arguments ...any) (int64, error) {
	if err := tx.spend(1); err != nil {
		return 0, err
	}
	result, err := tx.bind(s).ExecContext(tx.ctx, arguments...)
	if err != nil {
		return 0, unavailable(err)
	}
	changed, err := result.RowsAffected()
	tx.wrote = tx.wrote || changed > 0
	return changed, unavailable(err)
}

// scan reads one row, or returns ErrNotFound.
func (tx *Tx) scan(s statement, arguments []any, into ...any) error {
	if err := tx.spend(1); err != nil {
		return err
	}
	err := tx.bind(s).QueryRowContext(tx.ctx, arguments...).Scan(into...)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	}
	return unavailable(err)
}

// each scans every row into the same variables and calls visit, which must not use
// the transaction.
func (tx *Tx) each(s statement, arguments, into []any, visit func() error) error {
	if err := tx.spend(1); err != nil {
		return err
	}
	rows, err := tx.bind(s).QueryContext(tx.ctx, arguments...)
	if err != nil {
		return unavailable(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return unavailable(err)
		}
		if err := cmp.Or(visit(), tx.spend(1)); err != nil {
			return err
		}
	}
	return unavailable(rows.Err())
}
