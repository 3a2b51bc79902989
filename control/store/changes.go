package store

import (
	"context"
	"errors"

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

// changesPerPage is how many entries one read examines, before it rounds up to a whole
// transaction. It keeps a reply well inside a bus message.
const changesPerPage = 2000

// Log adds an entry to the change log, once however often a transaction repeats it.
func (tx *Tx) Log(scope rpc.Scope, verb rpc.Cast, id string) {
	change := rpc.Change{Sequence: tx.sequence, Scope: scope, Verb: verb, ID: id}
	if tx.logged[change] {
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
	err = tx.scan(pageEnd, []any{request.After, changesPerPage - 1}, &reply.Cursor)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return reply, err
	}
	reply.More = reply.Cursor < clock.Sequence

	wanted := make(map[rpc.Scope]bool, len(request.Scopes))
	for _, scope := range request.Scopes {
		wanted[scope] = true
	}
	var c rpc.Change
	err = tx.each(listChanges, []any{request.After, reply.Cursor}, []any{&c.Sequence, &c.Scope, &c.Verb, &c.ID}, func() error {
		if wanted[c.Scope] {
			reply.Changes = append(reply.Changes, c)
		}
		return nil
	})
	return reply, err
}

// TrimChanges forgets the log of all but the last so many transactions.
func (s *Store) TrimChanges(ctx context.Context, keep int64) error {
	return s.Write(ctx, func(tx *Tx) error {
		floor := tx.sequence - 1 - keep
		trimmed, err := tx.exec(trimChanges, floor)
		if err == nil && trimmed > 0 {
			_, err = tx.exec(raiseFloor, floor)
		}
		return err
	})
}
