// Package serverlink carries the agent's calls to the server: fetches, heartbeats and queued reports.
package serverlink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"neutrino/agent/fetch"
	"neutrino/agent/metrics"
	"neutrino/control/rpc"
)

// callTimeout bounds every call.
const callTimeout = 20 * time.Second

// Link is the bus, with every reply checked to come from the database that this host joined.
type Link struct {
	fetch.Bus
	// Restored is told when the database has been restored from a backup. Set it before the first call.
	Restored func()
	save     func(rpc.Origin) error
	metrics  *metrics.Metrics

	mu       sync.Mutex
	origin   rpc.Origin
	answered time.Time
	// duplicate is why the server takes this machine for a second one with the host's credential, if it does.
	duplicate string
	// session ends, and with it the calls under way, when the connection is made anew.
	session    context.Context
	endSession context.CancelFunc
}

// New returns a link that expects the database of origin, if that is set, and saves any new one.
func New(bus fetch.Bus, origin rpc.Origin, save func(rpc.Origin) error, metrics *metrics.Metrics) *Link {
	return &Link{Bus: bus, origin: origin, save: save, metrics: metrics}
}

// DatabaseID names the database that this host follows.
func (l *Link) DatabaseID() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.origin.DatabaseID
}

// Request implements rpc.Caller.
func (l *Link) Request(ctx context.Context, topic rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	if reason := l.Duplicate(); reason != "" && verb != rpc.ReportState.Verb {
		return nil, rpc.Origin{}, errors.New(reason)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(l.connection(), cancel)()
	began := time.Now()
	reply, origin, err := l.Bus.Request(ctx, topic, verb, body)
	if err == nil {
		err = l.check(origin)
	}
	l.metrics.Called(verb, began, err)
	if err != nil {
		return nil, origin, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.duplicate == "" {
		l.answered = time.Now()
	}
	return reply, origin, nil
}

// Duplicate says why this machine may not speak for the host, or is empty. Only heartbeats are sent meanwhile.
func (l *Link) Duplicate() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.duplicate
}

// setDuplicate reports whether that is news.
func (l *Link) setDuplicate(reason string) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed, l.duplicate = l.duplicate != reason, reason
	return changed
}

// LastAnswer returns when a call last succeeded. A refusal as a duplicate does not count.
func (l *Link) LastAnswer() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered
}

func (l *Link) connection() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil {
		l.session, l.endSession = context.WithCancel(context.Background())
	}
	return l.session
}

// AbandonCalls fails the calls under way, whose replies went with the old connection.
func (l *Link) AbandonCalls() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session != nil {
		l.endSession()
		l.session = nil
	}
}

func (l *Link) check(origin rpc.Origin) error {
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
		l.Restored()
	}
	return nil
}
