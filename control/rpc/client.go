package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

// Headers of a reply.
const (
	headerDatabase = "Neutrino-Database"
	headerEpoch    = "Neutrino-Epoch"
	headerError    = "Neutrino-Error"
	// A reply larger than the bus allows comes in parts, numbered down to zero.
	headerPartsLeft = "Neutrino-Parts-Left"
	// A message with this header is not the reply: it says that the call is pending, or was turned away.
	headerState             = "Neutrino-State"
	statePending, stateBusy = "pending", "busy"
	// This one goes with stateBusy.
	headerNoDatabase = "Neutrino-No-Database"
)

const (
	// ReassureInterval is how often a server tells a waiting caller that it still has the call.
	ReassureInterval = time.Second
	// After this much silence, the server or the NATS node that had the call is gone.
	longestSilence = 5 * ReassureInterval
)

// Origin says which database a reply came from. The epoch rises whenever that may have lost writes, as by a restore.
type Origin struct {
	DatabaseID string `json:"database_id"`
	Epoch      int64  `json:"epoch"`
}

// RefusedError is a server's answer that it would not or could not serve a call.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

// ErrNoServer means that no server is listening on the bus.
var ErrNoServer = errors.New("no server is listening: check that neutrino server runs")

// Failures that a repeat of the call may not meet.
var (
	ErrBusy       = errors.New("the server is overloaded, and turned the call away")
	ErrNoDatabase = errors.New("the database is unavailable")
	ErrCallLost   = errors.New("the server that had the call fell silent")
)

// Caller sends a host's calls.
type Caller interface {
	Request(ctx context.Context, topic Topic, verb string, body []byte) ([]byte, Origin, error)
}

// Do makes the call and waits for its reply, or for ctx to end.
func (c Call[Request, Reply]) Do(ctx context.Context, caller Caller, request Request) (Reply, error) {
	var reply Reply
	catalog, holds := CatalogOf(ctx), cargoOf[Reply]()
	body, err := encodeRequest(catalog, holds, request)
	if err != nil {
		return reply, fmt.Errorf("call %s: encode the request: %w", c.Verb, err)
	}
	if body, _, err = caller.Request(ctx, c.Topic, c.Verb, body); err != nil {
		return reply, fmt.Errorf("call %s: %w", c.Verb, err)
	}
	if reply, err = decodeReply[Reply](catalog, holds, body); err != nil {
		return reply, fmt.Errorf("call %s: decode the reply: %w", c.Verb, err)
	}
	return reply, nil
}

// Client is one host's end of the bus.
type Client struct {
	conn *nats.Conn
	host string
}

// NewClient speaks as host. The caller keeps ownership of conn.
func NewClient(conn *nats.Conn, host string) *Client { return &Client{conn, host} }

// Request implements Caller.
func (c *Client) Request(ctx context.Context, topic Topic, verb string, body []byte) ([]byte, Origin, error) {
	inbox := InboxOfHost(c.host) + "." + EncodeToken(c.conn.NewInbox())
	replies, err := c.conn.SubscribeSync(inbox)
	if err != nil {
		return nil, Origin{}, fmt.Errorf("listen for the reply: %w", err)
	}
	defer replies.Unsubscribe() //nolint:errcheck // fails only once the connection is closed
	if err := c.conn.PublishRequest(callSubject(topic, c.host, verb), inbox, body); errors.Is(err, nats.ErrReconnectBufExceeded) {
		return nil, Origin{}, errors.New("not connected to the bus: check that neutrino server runs, that this host reaches it, and that `neutrino hosts` lists this host")
	} else if err != nil {
		return nil, Origin{}, fmt.Errorf("the bus is unreachable: %w", err)
	}
	return readReply(ctx, replies)
}

func readReply(ctx context.Context, replies *nats.Subscription) (body []byte, origin Origin, err error) {
	for previous := -1; previous != 0; {
		part, err := nextPart(ctx, replies)
		if err != nil {
			return nil, origin, err
		}
		left, leftErr := strconv.Atoi(part.Header.Get(headerPartsLeft))
		epoch, epochErr := strconv.ParseInt(part.Header.Get(headerEpoch), 10, 64)
		if leftErr != nil || epochErr != nil || left < 0 || previous > 0 && left != previous-1 {
			return nil, origin, errors.New("part of the server's reply was lost")
		}
		origin = Origin{part.Header.Get(headerDatabase), epoch}
		if part.Header.Get(headerError) != "" {
			return nil, origin, &RefusedError{string(part.Data)}
		}
		body, previous = append(body, part.Data...), left
	}
	return body, origin, nil
}

func nextPart(ctx context.Context, replies *nats.Subscription) (*nats.Msg, error) {
	for {
		patience, cancel := context.WithTimeout(ctx, longestSilence)
		message, err := replies.NextMsgWithContext(patience)
		cancel()
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return nil, ErrNoServer
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			return nil, ErrCallLost
		case err != nil:
			return nil, fmt.Errorf("wait for the server's reply: %w", err)
		}
		switch message.Header.Get(headerState) {
		case "":
			return message, nil
		case stateBusy:
			if message.Header.Get(headerNoDatabase) != "" {
				return nil, fmt.Errorf("the server says that %w: see its log", ErrNoDatabase)
			}
			return nil, ErrBusy
		}
	}
}

// Subscribe calls heard, from another goroutine, for each cast in the scope until
// cancel is called. Casts can be lost; GetChanges finds them.
func (c *Client) Subscribe(scope Scope, heard func(Change)) (cancel func(), err error) {
	subscription, err := c.conn.Subscribe(scope.Subject(), func(message *nats.Msg) {
		var change Change
		if json.Unmarshal(message.Data, &change) == nil {
			heard(change)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", scope, err)
	}
	return func() { _ = subscription.Unsubscribe() }, nil
}
