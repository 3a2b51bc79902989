// Package query answers the questions of the commands that read a host: in the command itself, or in the host's
// agent when the command runs elsewhere.
package query

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	"neutrino/agent/inspect"
	"neutrino/control/rpc"
)

// Verb is a question whose answer is a series of items.
type Verb[Request, Item any] struct {
	Verb   string
	answer func(context.Context, inspect.Dirs, Request, Sink[Item]) error
}

// Sink takes an answer. Notes are for people.
type Sink[Item any] struct {
	Add  func(Item) error
	Note func(string)
}

// Answer reads this host.
func (v Verb[Request, Item]) Answer(ctx context.Context, dirs inspect.Dirs, request Request, to Sink[Item]) error {
	return v.answer(ctx, dirs, request, to)
}

var verbs = map[string]func(context.Context, inspect.Dirs, json.RawMessage, *rpc.Answer) error{}

func declare[Request, Item any](verb string, answer func(context.Context, inspect.Dirs, Request, Sink[Item]) error) Verb[Request, Item] {
	verbs[verb] = func(ctx context.Context, dirs inspect.Dirs, body json.RawMessage, to *rpc.Answer) error {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return fmt.Errorf("the question is malformed: %w", err)
		}
		return answer(ctx, dirs, request, Sink[Item]{func(item Item) error { return to.Add(item) }, to.Note})
	}
	return Verb[Request, Item]{verb, answer}
}

// onPins is declare for an answer that needs the open pins.
func onPins[Request, Item any](verb string, answer func(context.Context, *inspect.Host, Request, Sink[Item]) error) Verb[Request, Item] {
	return declare(verb, func(ctx context.Context, dirs inspect.Dirs, request Request, to Sink[Item]) error {
		host, err := dirs.Inspect(ctx, to.Note)
		if err != nil {
			return err
		}
		defer host.Close()
		return answer(ctx, host, request, to)
	})
}

// turns bound what questions can cost an agent, whose memory is its host's.
var turns = make(chan struct{}, 8)

// AnswerInAgent serves a question that has come over the bus.
func AnswerInAgent(ctx context.Context, dirs inspect.Dirs, question rpc.Question, to *rpc.Answer) error {
	answer := verbs[question.Verb]
	if answer == nil {
		return fmt.Errorf("its agent does not know the question %q: upgrade it", question.Verb)
	}
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	default:
		return errors.New("its agent is busy with other questions: end a --follow, or try again")
	}
	if question.Verb == Trace.Verb || question.Verb == Flows.Verb {
		defer debug.FreeOSMemory()
	}
	return answer(ctx, dirs, question.Request, to)
}
