package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// MaxQueuedWrites is how many of one process's writes can wait for their turn.
const MaxQueuedWrites = 1024

// Two kinds of ErrUnavailable that pass without a restart.
var (
	ErrFull = errors.New("its disk is full: free some space")
	ErrBusy = fmt.Errorf("%d writes are waiting already: try again", MaxQueuedWrites)
)

func isDiskFull(err error) bool {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		// The second is a failure to extend the index of the write-ahead log.
		return failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE
	}
	const diskFull = "53100"
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == diskFull
}

// Load says how this process's writes fare.
type Load struct {
	// Queued writes are waiting for their turn.
	Queued int64
	// Full holds from a write that found no room until one commits.
	Full bool
	// RefusedFull and RefusedBusy count the writes that failed with ErrFull and ErrBusy.
	RefusedFull, RefusedBusy int64
}

type loadCounters struct {
	queued, refusedFull, refusedBusy atomic.Int64
	full                             atomic.Bool
}

// Load returns the present figures.
func (s *Store) Load() Load {
	return Load{s.load.queued.Load(), s.load.full.Load(), s.load.refusedFull.Load(), s.load.refusedBusy.Load()}
}

// awaitTurn must be followed by a receive from turn, unless it fails.
func (s *Store) awaitTurn(ctx context.Context) error {
	defer s.load.queued.Add(-1)
	if s.load.queued.Add(1) > MaxQueuedWrites {
		s.load.refusedBusy.Add(1)
		return unavailable(ErrBusy)
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

func (l *loadCounters) note(committed bool, err error) {
	if errors.Is(err, ErrFull) {
		l.refusedFull.Add(1)
		l.full.Store(true)
	} else if committed && err == nil {
		l.full.Store(false)
	}
}
