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

// MaxQueuedWrites is how many of one party's writes can wait for their turn in one process, and as many reads.
const MaxQueuedWrites = 1024

// Two kinds of ErrUnavailable that pass without a restart.
var (
	ErrFull = errors.New("its disk is full: free some space")
	ErrBusy = fmt.Errorf("%d requests are waiting already: try again", MaxQueuedWrites)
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
	// These count the writes that failed with ErrFull, ErrBusy and ErrDeadline.
	RefusedFull, RefusedBusy, RefusedLate int64
}

type loadCounters struct {
	refusedFull, refusedBusy, refusedLate atomic.Int64
	full                                  atomic.Bool
}

// Load returns the present figures.
func (s *Store) Load() Load {
	queued, _ := s.writeTurns.queue("")
	return Load{int64(queued), s.load.full.Load(), s.load.refusedFull.Load(), s.load.refusedBusy.Load(), s.load.refusedLate.Load()}
}

func (l *loadCounters) note(committed bool, err error) {
	if errors.Is(err, ErrFull) {
		l.refusedFull.Add(1)
		l.full.Store(true)
	} else if committed && err == nil {
		l.full.Store(false)
	}
}

// CheckWritable reports why a write would fail now. It takes no turn, and so ends no large write.
func (s *Store) CheckWritable(ctx context.Context) error {
	if s.load.full.Load() {
		return unavailable(ErrFull)
	} else if !s.postgres || s.holdsClock.Load() {
		return nil
	}
	_, err := s.writers.db.ExecContext(ctx, `SELECT FROM clock FOR UPDATE`)
	return unavailable(err)
}
