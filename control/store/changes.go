package store

import (
	"context"
	"errors"
	"math"

	"neutrino/control/rpc"
)

var (
	putChange   = declare(`INSERT INTO changes VALUES ($1, $2, $3, $4, $5)`)
	pageEnd     = declare(`SELECT sequence FROM changes WHERE sequence > $1 ORDER BY sequence LIMIT 1 OFFSET $2`)
	listChanges = declare(`SELECT sequence, scope, verb, id FROM changes WHERE sequence > $1 AND sequence <= $2
		ORDER BY sequence, position`)
	trimChanges = declare(`DELETE FROM changes WHERE sequence <= $1`)
	raiseFloor  = declare(`UPDATE clock SET log_floor = $1 WHERE log_floor < $1`)
)

// changesPerPage is how many entries one read takes from the database, or returns, before it
// rounds up to a whole transaction.
const changesPerPage = 2000

// Log adds an entry to the change log, once however often a transaction repeats it.
func (tx *Tx) Log(scope rpc.Scope, verb rpc.Cast, id string) {
	tx.LogChange(rpc.Change{Scope: scope, Verb: verb, ID: id})
}

// LogChange is Log for a change whose cast says more than the log keeps.
func (tx *Tx) LogChange(change rpc.Change) {
	if change.Sequence = tx.sequence; tx.logged[change] {
		return
	}
	if tx.logged == nil {
		tx.logged = map[rpc.Change]bool{}
	}
	tx.logged[change] = true
	tx.changes = append(tx.changes, change)
}

func (tx *Tx) appendChanges() error {
	for position, c := range tx.changes {
		if _, err := tx.exec(putChange, c.Sequence, position, string(c.Scope), string(c.Verb), c.ID); err != nil {
			return err
		}
	}
	return nil
}

// Changes reads one page of the change log.
func (tx *Tx) Changes(request rpc.ChangesRequest) (rpc.ChangesReply, error) {
	clock, err := tx.Clock()
	reply := rpc.ChangesReply{Cursor: clock.Sequence}
	if err != nil || request.After < 0 || request.After == clock.Sequence {
		return reply, err
	}
	if request.After < clock.logFloor || request.After > clock.Sequence {
		reply.Lost = true
		return reply, nil
	}
	var entries []rpc.Change
	if tx.sequence == 0 {
		entries, reply.Cursor, err = tx.recent.after(tx, clock, request.After)
	} else { // a write may yet be undone
		entries, reply.Cursor, err = tx.readChanges(clock, request.After)
	}
	wanted := make(map[rpc.Scope]bool, len(request.Scopes))
	for _, scope := range request.Scopes {
		wanted[scope] = true
	}
	for i, c := range entries {
		if len(reply.Changes) >= changesPerPage && c.Sequence != entries[i-1].Sequence {
			reply.Cursor = entries[i-1].Sequence
			break
		}
		if wanted[c.Scope] {
			reply.Changes = append(reply.Changes, c)
		}
	}
	reply.More = reply.Cursor < clock.Sequence
	return reply, err
}

// readChanges returns a page of every scope's entries, and the sequence that it reaches.
func (tx *Tx) readChanges(clock Clock, after int64) (entries []rpc.Change, end int64, err error) {
	end = clock.Sequence
	if err = tx.scan(pageEnd, []any{after, changesPerPage - 1}, &end); err != nil && !errors.Is(err, ErrNotFound) {
		return nil, 0, err
	}
	var c rpc.Change
	err = tx.each(listChanges, []any{after, end}, []any{&c.Sequence, &c.Scope, &c.Verb, &c.ID}, func() error {
		entries = append(entries, c)
		return nil
	})
	return entries, end, err
}

// TrimChanges forgets the log of all but the last so many transactions. It takes a few
// pages at a time, since those transactions may have been large.
func (s *Store) TrimChanges(ctx context.Context, keep int64) (err error) {
	const entriesPerWrite = 8 * changesPerPage
	goal := int64(math.MaxInt64)
	for done := false; err == nil && !done; {
		err = s.Write(ctx, func(tx *Tx) error {
			goal = min(goal, tx.sequence-1-keep)
			floor := goal
			if err := tx.scan(pageEnd, []any{0, entriesPerWrite}, &floor); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			floor, done = min(floor, goal), floor >= goal
			trimmed, err := tx.exec(trimChanges, floor)
			if err == nil && trimmed > 0 {
				_, err = tx.exec(raiseFloor, floor)
			}
			return err
		})
	}
	return err
}
