package store_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Readers at any place in the log share one server's copy of it, while another server writes and trims.
func TestEveryReaderOfTheLogGetsWhatWasWritten(t *testing.T) {
	location := sqliteFile(t)
	writer, reader := open(t, location), open(t, location)
	var written []rpc.Change
	writer.OnCommit(func(changes []rpc.Change) { written = append(written, changes...) })
	large := 3
	rapid.Check(t, func(r *rapid.T) {
		size := rapid.IntRange(1, 6).Draw(r, "entries")
		if size == 6 && large > 0 {
			size, large = 2100, large-1
		}
		check(t, writer.Write(t.Context(), func(tx *store.Tx) error {
			for i := range size {
				tx.Log(rpc.HostScope(fmt.Sprint(i%2)), rpc.PortUpdate, fmt.Sprint(i))
			}
			return nil
		}))
		if rapid.IntRange(0, 9).Draw(r, "trim") == 0 {
			check(t, writer.TrimChanges(t.Context(), 12))
		}
		if rapid.Bool().Draw(r, "unread") {
			return
		}
		last := written[len(written)-1].Sequence
		from := max(0, last-rapid.Int64Range(1, 10).Draw(r, "behind"))
		var got []rpc.Change
		for reply := (rpc.ChangesReply{Cursor: from, More: true}); reply.More; got = append(got, reply.Changes...) {
			request := rpc.ChangesRequest{After: reply.Cursor, Scopes: []rpc.Scope{rpc.HostScope("0")}}
			reply = read(t, reader, func(tx *store.Tx) (rpc.ChangesReply, error) { return tx.Changes(request) })
		}
		want := slices.DeleteFunc(slices.Clone(written), func(c rpc.Change) bool { return c.Sequence <= from || c.Scope != rpc.HostScope("0") })
		if !slices.Equal(got, want) {
			t.Fatalf("after %d of %d: got %d entries, want %d", from, last, len(got), len(want))
		}
	})
}
