package store

import (
	"context"
	"errors"
	"time"
)

// ErrDeadline ends a transaction, which then changes nothing.
var ErrDeadline = errors.New("the transaction passed its deadline")

// Deadlines are those of the parties that have any.
type Deadlines struct {
	// Contended is how long a write may keep another party waiting.
	Contended time.Duration
	// Longest is how long any transaction may take.
	Longest time.Duration
	// AssuredWork is how much a transaction may do (see Tx.Work) before either applies. So an
	// ordinary request does not fail because the machine is slow or was paused.
	AssuredWork int
}

// defaultDeadlines assure a bulk of 1,000 ports behind a router.
var defaultDeadlines = Deadlines{Contended: time.Second, Longest: 30 * time.Second, AssuredWork: 65_000}

const (
	// bytesPerStep take about as long to decode or store as a statement takes to run.
	bytesPerStep = 512
	// countedPerStep is the same for the rows that the database counts.
	countedPerStep   = 64
	deadlineInterval = 20 * time.Millisecond
	// A read looks this often whether it must give way.
	stepsPerLook = 256
)

// deadline watches one transaction.
type deadline struct {
	store          *Store
	party          Party
	began, checked time.Time
	passed, reads  bool
}

// Work measures what the transaction has done: a step for each statement and each row that
// it read, and more for large records.
func (tx *Tx) Work() int { return tx.work }

// spend adds to the work. Once it has failed it always does, so no rule can overlook the error.
func (tx *Tx) spend(steps int) error {
	tx.work += steps
	d := tx.deadline
	if d != nil && d.reads && tx.work%stepsPerLook < steps {
		d.giveWay()
	}
	if d == nil || tx.work <= d.store.Deadlines.AssuredWork {
		return nil
	}
	if !d.passed && time.Since(d.checked) > deadlineInterval {
		limits, taken := d.store.Deadlines, time.Since(d.began)
		d.passed = taken > limits.Longest ||
			tx.sequence != 0 && taken > limits.Contended && d.store.longestWait(tx.ctx, d.party.Name) > limits.Contended
		d.checked = time.Now()
	}
	if d.passed {
		return ErrDeadline
	}
	return nil
}

// giveWay pauses a read while a write of the same party keeps another client waiting, which leaves that write the CPU.
func (d *deadline) giveWay() {
	if released := d.store.writeTurns.blocking(d.party.Name); released != nil {
		d.party.waits()
		<-released
	}
}

// longestWait is that of the other parties' writes, and of any write on another server.
func (s *Store) longestWait(ctx context.Context, party string) time.Duration {
	_, longest := s.writeTurns.queue(party)
	if !s.postgres {
		return longest
	}
	const waitedForClock = `SELECT coalesce(max(extract(epoch FROM now() - query_start)), 0)::float8
		FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
	var seconds float64
	_ = s.writers.db.QueryRowContext(ctx, waitedForClock).Scan(&seconds) // if the database is gone, the write fails anyway
	return max(longest, time.Duration(seconds*float64(time.Second)))
}
