package store

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// turns shares some slots among parties by start-time fair queueing: the next to run is
// the party that has had the least time. One that was idle saves nothing up.
type turns struct {
	mutex sync.Mutex
	free  int
	// clock is the time that the party which started last had had by then.
	clock    time.Duration
	arrivals int64
	accounts map[string]*account
	// released is closed, and replaced, whenever a slot comes free.
	released chan struct{}
}

type account struct {
	used    time.Duration
	running int
	waiting []*waiter
}

type waiter struct {
	arrival int64
	since   time.Time
	granted chan struct{}
	client  bool
}

func newTurns(slots int) *turns {
	return &turns{free: slots, accounts: map[string]*account{}, released: make(chan struct{})}
}

// take waits for a slot, which the caller must release.
func (t *turns) take(ctx context.Context, party Party) (release func(), err error) {
	a, w := t.join(party)
	if w == nil {
		return nil, ErrBusy
	}
	select {
	case <-w.granted:
	default:
		party.waits()
	}
	select {
	case <-w.granted:
		began := time.Now()
		return func() { t.leave(a, w, time.Since(began)) }, nil
	case <-ctx.Done():
		t.leave(a, w, 0)
		return nil, ctx.Err()
	}
}

// join returns no waiter if the party has too many.
func (t *turns) join(party Party) (*account, *waiter) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	a := cmp.Or(t.accounts[party.Name], &account{})
	if len(a.waiting) >= MaxQueuedWrites {
		return nil, nil
	}
	t.arrivals++
	w := &waiter{t.arrivals, time.Now(), make(chan struct{}), party.Client}
	t.accounts[party.Name], a.used, a.waiting = a, max(a.used, t.clock), append(a.waiting, w)
	t.grant()
	return a, w
}

func (t *turns) leave(a *account, w *waiter, held time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	select {
	case <-w.granted:
		t.free, a.running, a.used = t.free+1, a.running-1, a.used+max(held, 1)
		close(t.released)
		t.released = make(chan struct{})
	default:
		a.waiting = slices.DeleteFunc(a.waiting, func(other *waiter) bool { return other == w })
	}
	t.grant()
}

// grant gives a party a further slot only while it has fewer than are free, so that it leaves some for others.
func (t *turns) grant() {
	for {
		var next *account
		idle := true
		for name, a := range t.accounts {
			if a.running == 0 && len(a.waiting) == 0 {
				if a.used <= t.clock {
					delete(t.accounts, name)
				}
				continue
			}
			if idle = false; len(a.waiting) > 0 && a.running < t.free && (next == nil || a.goesBefore(next)) {
				next = a
			}
		}
		if idle {
			clear(t.accounts)
		}
		if next == nil {
			return
		}
		close(next.waiting[0].granted)
		t.free, t.clock = t.free-1, max(t.clock, next.used)
		next.running, next.waiting = next.running+1, next.waiting[1:]
	}
}

func (a *account) goesBefore(b *account) bool {
	return cmp.Or(cmp.Compare(a.used, b.used), cmp.Compare(a.waiting[0].arrival, b.waiting[0].arrival)) < 0
}

// queue returns how many wait, and the longest wait of any party but one.
func (t *turns) queue(except string) (length int, longest time.Duration) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for name, a := range t.accounts {
		if length += len(a.waiting); name != except && len(a.waiting) > 0 {
			longest = max(longest, time.Since(a.waiting[0].since))
		}
	}
	return length, longest
}

// blocking returns nil unless the party has a slot that another client waits for, and then what is closed when one comes free.
func (t *turns) blocking(party string) <-chan struct{} {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if own := t.accounts[party]; own != nil && own.running > 0 {
		for _, a := range t.accounts {
			if a != own && len(a.waiting) > 0 && a.waiting[0].client {
				return t.released
			}
		}
	}
	return nil
}
