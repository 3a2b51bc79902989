package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"neutrino/control/model"
)

// partBytes keeps each part of a reply well under NATS's default limit of 1 MiB.
const partBytes = 512 << 10

type handler func(ctx context.Context, host string, body []byte) ([]byte, error)

// Mux routes calls to their handlers. Register them all before serving.
type Mux struct {
	// Catalog is the versions that the server writes.
	Catalog  model.Catalog
	handlers map[string]handler
}

// Handle registers the server's side of the call.
func (c Call[Request, Reply]) Handle(mux *Mux, serve func(ctx context.Context, host string, request Request) (Reply, error)) {
	if mux.handlers == nil {
		mux.handlers = map[string]handler{}
	}
	holds := cargoOf[Reply]()
	mux.handlers[c.Verb] = func(ctx context.Context, host string, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("the request is malformed: %w", err)
		}
		version, err := agreeOn(mux.Catalog, holds, body)
		if err != nil {
			return nil, err
		}
		reply, err := serve(ctx, host, request)
		if err != nil {
			return nil, err
		}
		return encodeReply(mux.Catalog, holds, version, reply)
	}
}

// Handles reports whether the verb has a handler.
func (m *Mux) Handles(verb string) bool { return m.handlers[verb] != nil }

// Verbs returns those that have a handler, in order.
func (m *Mux) Verbs() []string { return slices.Sorted(maps.Keys(m.handlers)) }

// Dispatch serves one encoded call.
func (m *Mux) Dispatch(ctx context.Context, host, verb string, body []byte) ([]byte, error) {
	serve, ok := m.handlers[verb]
	if !ok {
		return nil, fmt.Errorf("this server has no verb %.64q: upgrade the server before its agents", verb)
	}
	return serve(ctx, host, body)
}

// Answer serves a message that arrived on CallsOfTopic, and sends the reply. It
// returns the verb, and the error that the caller was given or that kept the reply from it.
func (m *Mux) Answer(ctx context.Context, conn *nats.Conn, origin func() Origin, call *nats.Msg) (verb string, err error) {
	host, verb, err := callerOf(call)
	if err != nil {
		return "", err
	}
	body, refusal := m.Dispatch(ctx, host, verb, call.Data)
	from := origin() // The call may be the first to meet a new epoch.
	header := nats.Header{headerDatabase: {from.DatabaseID}, headerEpoch: {strconv.FormatInt(from.Epoch, 10)}}
	// An agent gives up a report that is refused.
	switch {
	case errors.Is(refusal, ErrNoDatabase):
		return verb, errors.Join(refusal, conn.PublishMsg(&nats.Msg{Subject: call.Reply, Header: nats.Header{headerState: {stateBusy}, headerNoDatabase: {"true"}}}))
	case errors.Is(refusal, ErrBusy) || refusal != nil && ctx.Err() != nil:
		return verb, errors.Join(refusal, TurnAway(conn, call))
	case refusal != nil:
		header.Set(headerError, "true")
		body = []byte(refusal.Error())
	}
	parts := slices.Collect(slices.Chunk(body, partBytes))
	for i, part := range parts {
		header.Set(headerPartsLeft, strconv.Itoa(len(parts)-1-i))
		if err := conn.PublishMsg(&nats.Msg{Subject: call.Reply, Header: header, Data: part}); err != nil {
			return verb, fmt.Errorf("reply to %s of host %q: %w", verb, host, err)
		}
	}
	return verb, refusal
}

func callerOf(call *nats.Msg) (host, verb string, err error) {
	host, verb, ok := parseCallSubject(call.Subject)
	// The sender picks the reply subject, and could otherwise have us write to another host's.
	if !ok || !strings.HasPrefix(call.Reply, InboxOfHost(host)+".") {
		return "", "", fmt.Errorf("call on %q ignored: its reply subject %q is not the caller's inbox", call.Subject, call.Reply)
	}
	return host, verb, nil
}

// Reassure tells a caller to keep waiting.
func Reassure(conn *nats.Conn, call *nats.Msg) error { return sendState(conn, call, statePending) }

// TurnAway fails a call with ErrBusy.
func TurnAway(conn *nats.Conn, call *nats.Msg) error { return sendState(conn, call, stateBusy) }

func sendState(conn *nats.Conn, call *nats.Msg, state string) error {
	if _, _, err := callerOf(call); err != nil {
		return err
	}
	return conn.PublishMsg(&nats.Msg{Subject: call.Reply, Header: nats.Header{headerState: {state}}})
}

// Publish casts a committed change.
func Publish(conn *nats.Conn, change Change) error {
	body, err := json.Marshal(change)
	if err == nil {
		err = conn.Publish(change.Scope.Subject(), body)
	}
	if err != nil {
		return fmt.Errorf("cast %s: %w", change.Verb, err)
	}
	return nil
}
