package serverlink

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"neutrino/control/rpc"
)

func TestCallQueue(t *testing.T) {
	type put struct {
		key, name string
		// first is the error of the first attempt.
		first error
	}
	for name, test := range map[string]struct {
		puts []put
		want []string
	}{
		"a newer call replaces an older": {[]put{{"x", "old", nil}, {"y", "other", nil}, {"x", "new", nil}}, []string{"other", "new"}},
		"an outage keeps the order":      {[]put{{"x", "a", rpc.ErrNoServer}, {"y", "b", nil}}, []string{"a", "a", "b"}},
		"a refusal holds up no other":    {[]put{{"x", "a", &rpc.RefusedError{}}, {"y", "b", nil}}, []string{"a", "b", "a"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				queue := NewQueue()
				var made []string
				for _, next := range test.puts {
					queue.Put(next.key, func(context.Context, rpc.Caller) (err error) {
						made = append(made, next.name)
						err, next.first = next.first, nil
						return err
					})
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				queue.Run(ctx, nil, slog.New(slog.DiscardHandler))
				if !slices.Equal(made, test.want) || queue.Len() != 0 {
					t.Errorf("the calls were %q, not %q, and %d wait", made, test.want, queue.Len())
				}
			})
		})
	}
}

func TestACallPutWhileItsKeyIsBeingSentIsSentToo(t *testing.T) {
	queue := NewQueue()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	sent := false
	queue.Put("x", func(context.Context, rpc.Caller) error {
		queue.Put("x", func(context.Context, rpc.Caller) error {
			sent = true
			cancel()
			return nil
		})
		return nil
	})
	if queue.Run(ctx, nil, slog.New(slog.DiscardHandler)); !sent {
		t.Error("the newer call was lost")
	}
}
