// Package worker has what the agent's goroutines share: a way to wake one, and a way to log its failures.
package worker

import (
	"context"
	"log/slog"
	"time"
)

// Signal wakes one goroutine. Several raises before it looks count as one.
type Signal chan struct{}

// NewSignal returns one that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep returns when the time has passed, the signal is raised or ctx ends. The signal may be nil.
func Sleep(ctx context.Context, duration time.Duration, wake Signal) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(duration):
	}
}

// Trouble logs a failure once, however often it repeats.
type Trouble struct {
	Log     *slog.Logger
	Message string
	// Count, if set, counts every failure, the repeated ones too.
	Count interface{ Inc() }
	// Last is empty if the latest attempt succeeded.
	Last string
}

// Note takes the result of an attempt.
func (t *Trouble) Note(err error) {
	if err != nil && t.Count != nil {
		t.Count.Inc()
	}
	before := t.Last
	if t.Last = ErrorText(err); err != nil && t.Last != before {
		t.Log.Warn(t.Message, "error", err)
	}
}

// ErrorText is empty for nil.
func ErrorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
