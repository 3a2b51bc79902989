// Package sim runs the real server and real agents in one process, with no kernel and no
// root. Each host's tables, switch and links are in memory, and its bus can lose things.
package sim

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"neutrino/control/rpc"
	"neutrino/control/server"
)

// Sim is a server and its hosts. All of it ends with the test.
type Sim struct {
	Server *server.Server
	Hosts  []*Host
	t      testing.TB
	log    *slog.Logger
	token  string
	config server.Config

	mu        sync.Mutex
	listeners map[rpc.Scope]map[*func(rpc.Change)]struct{}
}

// New starts a server with an empty database.
func New(t testing.TB) *Sim {
	t.Helper()
	return NewWith(t, server.Config{})
}

// NewWith is New for a server with other settings.
func NewWith(t testing.TB, config server.Config) *Sim {
	t.Helper()
	s := &Sim{t: t, log: slog.New(slog.NewTextHandler(t.Output(), nil)), listeners: map[rpc.Scope]map[*func(rpc.Change)]struct{}{}}
	config.StateDir, config.Log, config.OnCast = t.TempDir(), s.log, s.cast
	s.config = config
	s.StartServer()
	t.Cleanup(func() { s.must(s.Server.Close()) })
	s.logIn(config.CloudsPath())
	return s
}

// StartServer starts the server again after a Close, with its bus where it was. A Fleet finds
// it there; a Host calls only the server that it was added under.
func (s *Sim) StartServer() {
	s.t.Helper()
	started, err := server.Start(s.t.Context(), s.config)
	s.must(err)
	s.Server, s.config.BusListen = started, strings.TrimPrefix(started.Bus.URLs("localhost")[0], "nats://")
}

func (s *Sim) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Eventually waits until check passes, or fails the test.
func (s *Sim) Eventually(what string, check func() error) {
	s.t.Helper()
	const patience, pause = 30 * time.Second, 5 * time.Millisecond
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			s.t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

func (s *Sim) cast(change rpc.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for heard := range s.listeners[change.Scope] {
		(*heard)(change)
	}
}

func (s *Sim) listen(scope rpc.Scope, heard func(rpc.Change)) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listeners[scope] == nil {
		s.listeners[scope] = map[*func(rpc.Change)]struct{}{}
	}
	s.listeners[scope][&heard] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners[scope], &heard)
	}
}

// Listeners returns how many hosts hear the scope's casts.
func (s *Sim) Listeners(scope rpc.Scope) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.listeners[scope])
}
