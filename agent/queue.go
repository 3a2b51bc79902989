package agent

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"neutrino/control/rpc"
)

const firstRetry, lastRetry = 100 * time.Millisecond, 2 * time.Second

type queuedCall struct {
	key string
	do  func(context.Context, rpc.Caller) error
}

// callQueue implements manager.Queue.
type callQueue struct {
	wake signal

	mu    sync.Mutex
	order list.List
	byKey map[string]*list.Element
}

func newCallQueue() *callQueue {
	return &callQueue{wake: newSignal(), byKey: map[string]*list.Element{}}
}

// Put implements manager.Queue.
func (q *callQueue) Put(key string, do func(context.Context, rpc.Caller) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if older := q.byKey[key]; older != nil {
		q.order.Remove(older)
	}
	q.byKey[key] = q.order.PushBack(queuedCall{key, do})
	q.wake.raise()
}

// length includes the call that is being made.
func (q *callQueue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.order.Len()
}

func (q *callQueue) first() *list.Element {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.order.Front()
}

// finish settles a call that has been made, unless a newer one has replaced it meanwhile.
func (q *callQueue) finish(element *list.Element, done, refused bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch key := element.Value.(queuedCall).key; {
	case q.byKey[key] != element:
	case done:
		q.order.Remove(element)
		delete(q.byKey, key)
	case refused:
		q.order.MoveToBack(element)
	}
}

func (q *callQueue) run(ctx context.Context, caller rpc.Caller, log *slog.Logger) {
	retry, refusals := firstRetry, trouble{log: log, message: "the server refused a report, which will be repeated"}
	for ctx.Err() == nil {
		element := q.first()
		if element == nil {
			refusals.note(nil)
			q.wake.await(ctx)
			continue
		}
		err := element.Value.(queuedCall).do(ctx, caller)
		_, refused := errors.AsType[*rpc.RefusedError](err)
		q.finish(element, err == nil, refused)
		if err == nil {
			retry = firstRetry
			continue
		}
		if refused {
			refusals.note(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retry):
		}
		retry = min(2*retry, lastRetry)
	}
}
