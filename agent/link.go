package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"neutrino/agent/fetch"
	"neutrino/control/rpc"
)

// callTimeout bounds every call.
const callTimeout = 20 * time.Second

// serverLink is the bus, with every reply checked to come from the database that this host joined.
type serverLink struct {
	fetch.Bus
	save func(rpc.Origin) error
	// restored is told when the database's epoch changes.
	restored func()
	metrics  *metrics

	mu     sync.Mutex
	origin rpc.Origin
	// answered is when a call last succeeded.
	answered time.Time
	// session ends, and with it the calls under way, when the connection is made anew.
	session    context.Context
	endSession context.CancelFunc
}

// Request implements rpc.Caller.
func (l *serverLink) Request(ctx context.Context, topic rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(l.connection(), cancel)()
	began := time.Now()
	reply, origin, err := l.Bus.Request(ctx, topic, verb, body)
	if err == nil {
		err = l.check(origin)
	}
	l.metrics.called(verb, began, err)
	if err != nil {
		return nil, origin, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered = time.Now()
	return reply, origin, nil
}

func (l *serverLink) lastAnswer() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered
}

func (l *serverLink) connection() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil {
		l.session, l.endSession = context.WithCancel(context.Background())
	}
	return l.session
}

// abandonCalls fails the calls under way, whose replies went with the old connection.
func (l *serverLink) abandonCalls() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session != nil {
		l.endSession()
		l.session = nil
	}
}

func (l *serverLink) check(origin rpc.Origin) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.origin
	if origin == known {
		return nil
	}
	if known.DatabaseID != "" && origin.DatabaseID != known.DatabaseID {
		return fmt.Errorf("the server has database %s, but this host belongs to database %s: restore that one, "+
			"or empty the agent's state folder and join again", origin.DatabaseID, known.DatabaseID)
	}
	if err := l.save(origin); err != nil {
		return err
	}
	if l.origin = origin; known.DatabaseID != "" {
		l.restored()
	}
	return nil
}
