package rpc

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"
)

func TestAnyHostNameStaysOneToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringN(1, -1, -1).Draw(t, "name")
		subject := callSubject(TopicL2, name, "verb")
		host, verb, ok := parseCallSubject(subject)
		if !ok || host != name || verb != "verb" || !server.IsValidLiteralSubject(subject) {
			t.Fatalf("%q became the subject %q, read back as %q, %q, %t", name, subject, host, verb, ok)
		}
	})
}

func TestAHostHasOnlyOneSpelling(t *testing.T) {
	if host, _, ok := parseCallSubject(callPrefix + "q-plugin.%681.verb"); ok {
		t.Errorf("%%681 passed for %q", host)
	}
}

var repeat = Call[int, string]{TopicL2, "repeat"}

func connect(t *testing.T) *nats.Conn {
	t.Helper()
	bus, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	bus.Start()
	t.Cleanup(bus.Shutdown)
	if !bus.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(bus))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

func repeater() *Mux {
	mux := &Mux{}
	repeat.Handle(mux, func(_ context.Context, host string, count int) (string, error) {
		if count < 0 {
			return "", errors.New("negative")
		}
		return strings.Repeat(host, count), nil
	})
	return mux
}

func TestRepliesAndRefusalsCrossTheBus(t *testing.T) {
	conn, mux := connect(t), repeater()
	client := NewClient(conn, "h.1")
	if _, err := repeat.Do(t.Context(), client, 1); !errors.Is(err, ErrNoServer) {
		t.Errorf("with no server: got %v", err)
	}
	_, err := conn.Subscribe(CallsOfTopic(TopicL2), func(call *nats.Msg) { _, _ = mux.Answer(t.Context(), conn, func() Origin { return Origin{} }, call) })
	if err != nil {
		t.Fatal(err)
	}
	const severalMessages = 1 << 20
	if reply, err := repeat.Do(t.Context(), client, severalMessages); reply != strings.Repeat("h.1", severalMessages) {
		t.Errorf("a large reply came as %d bytes, %v", len(reply), err)
	}
	_, err = repeat.Do(t.Context(), client, -1)
	if refusal, ok := errors.AsType[*RefusedError](err); !ok || refusal.Reason != "negative" {
		t.Errorf("a refusal came as %v", err)
	}
}

func TestAReplyGoesOnlyToItsCaller(t *testing.T) {
	conn := connect(t)
	call := &nats.Msg{Subject: callSubject(TopicL2, "h1", repeat.Verb), Reply: InboxOfHost("h10") + ".x", Data: []byte("1")}
	if _, err := repeater().Answer(t.Context(), conn, func() Origin { return Origin{} }, call); err == nil || conn.Stats().OutMsgs != 0 {
		t.Errorf("got %v after %d messages, want an error and none", err, conn.Stats().OutMsgs)
	}
}
