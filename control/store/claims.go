package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
)

var (
	putClaim      = declare(`INSERT INTO claims VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`)
	deleteClaim   = declare(`DELETE FROM claims WHERE pool = $1 AND value = $2`)
	deleteOwned   = declare(`DELETE FROM claims WHERE owner = $1`)
	deletePool    = declare(`DELETE FROM claims WHERE pool = $1`)
	countClaims   = declare(`SELECT count(*) FROM claims WHERE pool = $1`)
	ownerOfClaim  = declare(`SELECT owner FROM claims WHERE pool = $1 AND value = $2`)
	claimsInRange = declare(`SELECT value FROM claims WHERE pool = $1 AND value >= $2 AND value <= $3
		ORDER BY value LIMIT $4 + 0`)
	getCursor = declare(`SELECT value FROM claim_cursors WHERE pool = $1`)
	putCursor = declare(`INSERT INTO claim_cursors VALUES ($1, $2)
		ON CONFLICT (pool) DO UPDATE SET value = excluded.value`)
	deleteCursor = declare(`DELETE FROM claim_cursors WHERE pool = $1`)
)

var (
	// ErrClaimed means that a value already has an owner.
	ErrClaimed = errors.New("already claimed")
	// ErrExhausted means that every value in the ranges has an owner.
	ErrExhausted = errors.New("no free value")
)

// Value is a 128-bit number, most significant byte first: an address, a MAC, a segment.
type Value [16]byte

// Uint makes a Value of a number.
func Uint(n uint64) (v Value) {
	binary.BigEndian.PutUint64(v[8:], n)
	return v
}

// Address makes a Value of an IP address.
func Address(a netip.Addr) Value { return a.As16() }

// Uint is the inverse of the function Uint.
func (v Value) Uint() uint64 { return binary.BigEndian.Uint64(v[8:]) }

// Address is the inverse of the function Address.
func (v Value) Address() netip.Addr { return netip.AddrFrom16(v).Unmap() }

func (v Value) compare(other Value) int { return bytes.Compare(v[:], other[:]) }

func (v Value) next() Value { return netip.AddrFrom16(v).Next().As16() }

// Range includes both ends.
type Range struct{ First, Last Value }

// Pool names a set of values, each of which has one owner at most. It needs no creating.
type Pool string

func (p Pool) name() string { return indexable(string(p)) }

// Claim takes one value, or returns ErrClaimed.
func (p Pool) Claim(tx AnyTx, value Value, owner string) error {
	if tx.Sequence() == 0 {
		return errUnclocked
	}
	added, err := tx.exec(putClaim, p.name(), value[:], indexable(owner))
	if err == nil && added == 0 {
		return ErrClaimed
	}
	return err
}

// ClaimNext takes the first free value after the one that it last handed out, wrapping
// round, or returns ErrExhausted. So a released value rests as long as it can, and the
// cost does not grow with the number of claims until the pool has wrapped.
func (p Pool) ClaimNext(tx AnyTx, owner string, ranges ...Range) (Value, error) {
	var stored []byte
	err := tx.scan(getCursor, []any{p.name()}, &stored)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return Value{}, err
	}
	ranges = slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return a.First.compare(b.First) })
	if err == nil {
		ranges = rotate(ranges, Value(stored))
	}
	for _, r := range ranges {
		value, err := p.FirstFree(tx, r)
		if errors.Is(err, ErrExhausted) {
			continue
		}
		if err != nil {
			return Value{}, err
		}
		if _, err := tx.exec(putCursor, p.name(), value[:]); err != nil {
			return Value{}, err
		}
		return value, p.Claim(tx, value, owner)
	}
	return Value{}, ErrExhausted
}

// rotate reorders sorted ranges to start just after the cursor and end with it.
func rotate(ranges []Range, cursor Value) []Range {
	var after, upTo []Range
	for _, r := range ranges {
		switch {
		case r.First.compare(cursor) > 0:
			after = append(after, r)
		case r.Last.compare(cursor) <= 0:
			upTo = append(upTo, r)
		default:
			after, upTo = append(after, Range{cursor.next(), r.Last}), append(upTo, Range{r.First, cursor})
		}
	}
	return append(after, upTo...)
}

// FirstFree returns the lowest value of a range that is not claimed, or ErrExhausted.
func (p Pool) FirstFree(tx AnyTx, r Range) (Value, error) {
	if r.First.compare(r.Last) > 0 {
		return Value{}, ErrExhausted
	}
	const largestPage = 4096
	candidate := r.First
	for page := 1; ; page = min(page*8, largestPage) {
		var claimed []byte
		from, run := candidate, 0
		err := tx.each(claimsInRange, []any{p.name(), from[:], r.Last[:], page}, []any{&claimed}, func() error {
			if Value(claimed) != candidate {
				return nil
			}
			if candidate == r.Last {
				return ErrExhausted
			}
			candidate, run = candidate.next(), run+1
			return nil
		})
		if err != nil || run < page {
			return candidate, err
		}
	}
}

// Has reports whether a value is claimed.
func (p Pool) Has(tx AnyTx, value Value) (bool, error) {
	err := tx.scan(ownerOfClaim, []any{p.name(), value[:]}, new(string))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Count counts the claimed values.
func (p Pool) Count(tx AnyTx) (count int, err error) {
	err = tx.scan(countClaims, []any{p.name()}, &count)
	return count, err
}

// Release frees a value, if it is claimed.
func (p Pool) Release(tx AnyTx, value Value) error {
	_, err := tx.exec(deleteClaim, p.name(), value[:])
	return err
}

// Drop forgets the pool and all its claims.
func (p Pool) Drop(tx AnyTx) error {
	if _, err := tx.exec(deletePool, p.name()); err != nil {
		return err
	}
	_, err := tx.exec(deleteCursor, p.name())
	return err
}

// ReleaseAll frees what an owner holds in every pool.
func (tx *Tx) ReleaseAll(owner string) error {
	_, err := tx.exec(deleteOwned, indexable(owner))
	return err
}
