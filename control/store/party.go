package store

import "context"

// Party is whom a transaction is for. Parties that wait for the writer take turns. The zero
// Party is the server itself.
type Party struct {
	Name string
	// Client parties share a part of the connections for reads, which leaves the rest to hosts and logins.
	Client bool
	// HasDeadline ends a transaction that takes too long, with ErrDeadline.
	HasDeadline bool
	// OnWait, if set, is called before a transaction waits for another.
	OnWait func()
}

type partyKey struct{}

// For returns a context whose transactions are a party's.
func For(ctx context.Context, party Party) context.Context {
	return context.WithValue(ctx, partyKey{}, party)
}

func partyOf(ctx context.Context) Party {
	party, _ := ctx.Value(partyKey{}).(Party)
	return party
}

func (p Party) waits() {
	if p.OnWait != nil {
		p.OnWait()
	}
}
