// Package engine does what is the same for every resource: it decodes requests, checks
// ownership and quotas, stores objects, runs hooks, and filters, sorts and pages lists.
//
// A resource is a struct that embeds Meta and tags its attributes (see attributes.go).
// Declare describes it, and Register gives it its rules and hooks.
package engine

import (
	"context"
	"errors"
	"time"

	"neutrino/control/store"
)

// Engine applies a registry's rules to one store.
type Engine struct {
	*Registry
	Store *store.Store
	Now   func() time.Time
	// DefaultQuotas are by the singular name of the resource.
	DefaultQuotas map[string]int
	// BuiltinQuotas, if set, has a project's limits for what DefaultQuotas leaves out. The rest is unlimited.
	BuiltinQuotas func(tx *Tx, projectID string) (map[string]int, error)
	// Config is passed to the rules in each Tx. The engine does not look at it.
	Config any
}

// Tx is a transaction on behalf of a caller.
type Tx struct {
	*store.Tx
	Caller Caller
	Config any
	// Now is when the transaction began, in UTC.
	Now time.Time
	// Request is zero unless the transaction serves a client.
	Request
	engine *Engine
	usages map[usageKey]*usage
	once   map[any]any
	later  *postponed
}

// postponed is what a transaction has left for its end.
type postponed struct {
	names []string
	tasks map[string]func() error
}

var errNeedsWrite = errors.New("the transaction must be repeated as a write")

// Read runs a function on a snapshot.
func (e *Engine) Read(ctx context.Context, caller Caller, read func(*Tx) error) error {
	err := e.Store.Read(ctx, e.As(caller, read))
	if errors.Is(err, errNeedsWrite) {
		return e.Write(ctx, caller, read)
	}
	return err
}

// Write runs a function as the only writer, and keeps nothing if it returns an error.
func (e *Engine) Write(ctx context.Context, caller Caller, write func(*Tx) error) error {
	return e.Store.Write(ctx, e.As(caller, write))
}

// As adapts a function to any of the store's kinds of transaction.
func (e *Engine) As(caller Caller, run func(*Tx) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		later := &postponed{tasks: map[string]func() error{}}
		err := run(&Tx{Tx: tx, Caller: caller, Config: e.Config, Now: e.Now().UTC(), engine: e, usages: map[usageKey]*usage{}, once: map[any]any{}, later: later})
		for i := 0; err == nil && i < len(later.names); i++ {
			task := later.tasks[later.names[i]]
			delete(later.tasks, later.names[i])
			err = task()
		}
		return err
	}
}

// Later runs a task at the end of the transaction, unless one of that name is waiting already.
// It is for what a bulk would otherwise repeat for each object, and the reply does not show.
func (tx *Tx) Later(name string, task func() error) {
	if tx.later.tasks[name] == nil {
		tx.later.names, tx.later.tasks[name] = append(tx.later.names, name), task
	}
}

// NeedWrite lets a read create something on first use: in a Read it returns the error
// that makes Read start again as a Write.
func (tx *Tx) NeedWrite() error {
	if tx.Sequence() == 0 {
		return errNeedsWrite
	}
	return nil
}

// AsSystem is the same transaction without the caller's restrictions.
func (tx *Tx) AsSystem() *Tx {
	system := *tx
	system.Caller = System
	return &system
}
