package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// A question goes from a server to hosts. A host answers in parts, and sends the next only when the server has
// taken the last. So a slow reader slows the host down, and one that has left stops it.

// QuestionsPath is in the networking API, and takes a FleetQuestion from an admin. It answers with a line of JSON for each Part.
const QuestionsPath = "questions"

const (
	// AnswerPatience is how long a host may be silent. One that is at work says so every partInterval.
	AnswerPatience = 3 * time.Second
	partInterval   = 500 * time.Millisecond
	readerPatience = time.Minute
)

// ErrUnknownHere is wrapped by the error of a host that does not hold what a question names. Another may.
var ErrUnknownHere = errors.New("this host knows no")

// Question is for a host's agent, which alone knows most verbs.
type Question struct {
	Verb    string          `json:"verb"`
	Request json.RawMessage `json:"request,omitempty"`
}

// FleetQuestion names the hosts to ask. None means all that have joined.
type FleetQuestion struct {
	Question
	Hosts []string `json:"hosts,omitempty"`
}

// Part is some of a host's answer.
type Part struct {
	Host  string            `json:"host"`
	Items []json.RawMessage `json:"items,omitempty"`
	// Notes are for people.
	Notes []string `json:"notes,omitempty"`
	// Last is set on one part from each host, which has the Error if there is one. Silent means that the error is the lack of an answer.
	Last   bool   `json:"last,omitempty"`
	Error  string `json:"error,omitempty"`
	Silent bool   `json:"silent,omitempty"`
	// Unknown means that the error wraps ErrUnknownHere.
	Unknown bool `json:"unknown,omitempty"`
	// Joined, on the last part, is from the server.
	Joined json.RawMessage `json:"joined,omitempty"`
}

// The questions that the server asks for itself.
const (
	// AskRival tells an agent of a Rival. That it answers shows that it lives.
	AskRival = "rival"
	// AskReaches has a host's name, and the answer says whether a machine at its address answers for it.
	AskReaches = "reaches"
)

// Rival is another machine with a host's credential.
type Rival struct {
	Address string `json:"address"`
}

func questionSubject(host, machine string) string {
	return InboxOfHost(host) + ".question." + EncodeToken(machine)
}

// Asker is a server's end of questions.
type Asker struct{ conn *nats.Conn }

// NewAsker leaves conn to the caller.
func NewAsker(conn *nats.Conn) Asker { return Asker{conn} }

// Ask puts a question to hosts, given with the ids of their machines. It returns when take has had the last part of each.
func (a Asker) Ask(ctx context.Context, machines map[string]string, question Question, take func(Part) error) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	topic := Topic("answer-" + rand.Text())
	parts := make(chan *nats.Msg, 2*len(machines)+1)
	subscription, err := a.conn.ChanSubscribe(CallsOfTopic(topic), parts)
	if err != nil {
		return fmt.Errorf("the bus is unreachable: %w", err)
	}
	defer func() {
		// A host learns from its next part that nobody listens, so none may be left waiting with this one.
		for _ = subscription.Unsubscribe(); len(parts) > 0; {
			_ = a.acknowledge(<-parts)
		}
	}()
	// silences count only the time that was spent waiting.
	silences := map[string]time.Duration{}
	for host, machine := range machines {
		if err := a.conn.PublishRequest(questionSubject(host, machine), callSubject(topic, host, "part"), body); err != nil {
			return fmt.Errorf("the bus is unreachable: %w", err)
		}
		silences[host] = 0
	}
	const look = 100 * time.Millisecond
	ticks := time.NewTicker(look)
	defer ticks.Stop()
	for err == nil && len(silences) > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case message := <-parts:
			err = a.takePart(message, silences, take)
		case <-ticks.C:
			for host := range maps.Clone(silences) {
				if silences[host] += look; silences[host] > AnswerPatience && len(parts) == 0 && err == nil {
					delete(silences, host)
					err = take(Part{Host: host, Last: true, Silent: true, Error: "it does not answer: the host is cut off from the server, or its agent hangs"})
				}
			}
		}
	}
	return err
}

func (a Asker) takePart(message *nats.Msg, silences map[string]time.Duration, take func(Part) error) error {
	var part Part
	host, _, _ := parseCallSubject(message.Subject)
	if _, awaited := silences[host]; !awaited {
		return nil
	} else if message.Header.Get("Status") != "" { // The bus says that nobody listens.
		part = Part{Last: true, Silent: true, Error: "its agent is not connected: it is stopped, or the host is down or cut off from the server"}
	} else if err := json.Unmarshal(message.Data, &part); err != nil {
		part = Part{Last: true, Error: "its answer is malformed: " + err.Error()}
	}
	if part.Host, silences[host] = host, 0; part.Last {
		delete(silences, host)
	}
	return cmp.Or(take(part), a.acknowledge(message))
}

// acknowledge answers only to the sender's own inbox.
func (a Asker) acknowledge(message *nats.Msg) error {
	if _, _, foreign := callerOf(message); foreign == nil {
		return a.conn.Publish(message.Reply, nil)
	}
	return nil
}

// Answer collects what a host has to say. It is safe for concurrent use.
type Answer struct {
	conn    *nats.Conn
	subject string
	ctx     context.Context
	stop    context.CancelCauseFunc

	mu   sync.Mutex
	part Part
	size int
}

// Add puts an item in the answer. It waits while the reader is behind.
func (a *Answer) Add(item any) error {
	encoded, err := json.Marshal(item)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.part.Items, a.size = append(a.part.Items, encoded), a.size+len(encoded); a.size > partBytes/4 {
		a.send()
	}
	return context.Cause(a.ctx)
}

// Note adds a remark.
func (a *Answer) Note(text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.part.Notes = append(a.part.Notes, text)
}

func (a *Answer) send() {
	body, err := json.Marshal(a.part)
	if a.part, a.size = (Part{}), 0; err == nil {
		ctx, cancel := context.WithTimeout(a.ctx, readerPatience)
		defer cancel()
		_, err = a.conn.RequestWithContext(ctx, a.subject, body)
	}
	if err != nil {
		a.stop(err)
	}
}

// Answerer works until it has answered, or ctx ends because the asker has left.
type Answerer func(ctx context.Context, question Question, answer *Answer) error

// AnswerQuestions serves those to this host's machine, until ctx ends.
func (c *Client) AnswerQuestions(ctx context.Context, machine string, serve Answerer) error {
	subscription, err := c.conn.Subscribe(questionSubject(c.host, machine), func(message *nats.Msg) { go c.answer(ctx, message, serve) })
	if err == nil {
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	}
	return err
}

func (c *Client) answer(ctx context.Context, message *nats.Msg, serve Answerer) {
	a := &Answer{conn: c.conn, subject: message.Reply}
	a.ctx, a.stop = context.WithCancelCause(ctx)
	defer a.stop(nil)
	done := make(chan error, 1)
	go func() {
		// A fault in a mere question must not take the agent with it.
		err := errors.New("the agent failed to answer: run the command on the host itself")
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("%w (%v)", err, cause)
			}
			done <- err
		}()
		var question Question
		if failure := json.Unmarshal(message.Data, &question); failure != nil {
			err = failure
		} else {
			err = serve(a.ctx, question, a)
		}
	}()
	for last := false; !last; {
		var err error
		select {
		case err = <-done:
			last = true
		case <-time.After(partInterval):
		}
		a.mu.Lock()
		if a.part.Last = last; err != nil {
			a.part.Error, a.part.Unknown = err.Error(), errors.Is(err, ErrUnknownHere)
		}
		a.send()
		a.mu.Unlock()
	}
}
