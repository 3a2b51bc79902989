package agent

import (
	"context"
	"log/slog"
)

// signal wakes one goroutine. Several raises before it looks count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) await(ctx context.Context) {
	select {
	case <-s:
	case <-ctx.Done():
	}
}

// trouble logs a failure once, however often it repeats.
type trouble struct {
	log     *slog.Logger
	message string
	last    string
	// count, if set, counts every failure, the repeated ones too.
	count interface{ Inc() }
}

func (t *trouble) note(err error) {
	if err != nil && t.count != nil {
		t.count.Inc()
	}
	before := t.last
	if t.last = errorText(err); err != nil && t.last != before {
		t.log.Warn(t.message, "error", err)
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
