package serverlink

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

const firstRetry, lastRetry = 100 * time.Millisecond, 2 * time.Second

type queuedCall struct {
	key string
	do  func(context.Context, rpc.Caller) error
}

// Queue implements manager.Queue.
type Queue struct {
	wake worker.Signal

	mu    sync.Mutex
	order list.List
	byKey map[string]*list.Element
}

// NewQueue returns an empty one.
func NewQueue() *Queue {
	return &Queue{wake: worker.NewSignal(), byKey: map[string]*list.Element{}}
}

// Put implements manager.Queue.
func (q *Queue) Put(key string, do func(context.Context, rpc.Caller) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if older := q.byKey[key]; older != nil {
		q.order.Remove(older)
	}
	q.byKey[key] = q.order.PushBack(queuedCall{key, do})
	q.wake.Raise()
}

// Len includes the call that is being made.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.order.Len()
}

func (q *Queue) first() *list.Element {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.order.Front()
}

// finish settles a call that has been made, unless a newer one has replaced it meanwhile.
func (q *Queue) finish(element *list.Element, done, refused bool) {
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

// Run makes the calls until ctx ends.
func (q *Queue) Run(ctx context.Context, caller rpc.Caller, log *slog.Logger) {
	retry, refusals := firstRetry, worker.Trouble{Log: log, Message: "the server refused a report, which will be repeated"}
	for ctx.Err() == nil {
		element := q.first()
		if element == nil {
			refusals.Note(nil)
			worker.Sleep(ctx, time.Hour, q.wake)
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
			refusals.Note(err)
		}
		worker.Sleep(ctx, retry, nil)
		retry = min(2*retry, lastRetry)
	}
}
