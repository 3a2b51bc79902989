package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"neutrino/agent"
	"neutrino/agent/config"
	"neutrino/control/rpc"
)

// Fleet is simulated hosts, with an agent's default settings, on the real bus of a server
// that may be another process.
type Fleet struct {
	Members []*Member
	log     *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	failures []error
}

// Member is one host of a Fleet.
type Member struct {
	*Machine
	// Config is read when the fleet starts.
	Config config.Config
	Agent  *agent.Agent
	// Answered, if set before the fleet starts, is told of each call that succeeds, and may delay it.
	Answered func(verb string, request []byte)

	*rpc.Client
	conn    *nats.Conn
	tables  *hostMaps
	started atomic.Pointer[agent.Agent]
}

// NewFleet returns one with no members. The caller must Close it.
func NewFleet(log *slog.Logger) *Fleet { return &Fleet{log: log, stop: func() {}} }

// Add connects a host that has joined. Its agent is not started.
func (f *Fleet) Add(credential rpc.Credential, options ...nats.Option) (*Member, error) {
	m := &Member{
		Machine: newMachine(false, f.fail), Config: config.Default(),
		tables: newTables(&dice{random: rand.New(rand.NewPCG(0, 0))}),
	}
	m.Config.Host, m.Config.LocalIP = credential.Host, tunnelAddress(1<<8+len(f.Members))
	var err error
	m.conn, err = rpc.Dial(credential, func() {
		if running := m.started.Load(); running != nil {
			running.Reconnected()
		}
	}, options...)
	if err != nil {
		return nil, err
	}
	m.Client, f.Members = rpc.NewClient(m.conn, credential.Host), append(f.Members, m)
	return m, nil
}

// Start starts every agent at once.
func (f *Fleet) Start() (err error) {
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	for _, m := range f.Members {
		edges := m.edges(m, m.tables)
		edges.SaveOrigin = func(rpc.Origin) error { return nil }
		edges.Questions, edges.MachineID = m.AnswerQuestions, m.Config.Host
		if m.Agent, err = agent.New(m.Config, edges, f.log.With("host", m.Config.Host)); err != nil {
			return err
		}
		m.started.Store(m.Agent)
		f.running.Go(func() { f.fail(m.Agent.Run(ctx)) })
	}
	return nil
}

// Resync has every agent run a full sync at once, and returns when all have.
func (f *Fleet) Resync(ctx context.Context) error {
	results := make(chan error, len(f.Members))
	for _, m := range f.Members {
		go func() { results <- m.Agent.Resync(ctx) }()
	}
	for done := range f.Members {
		if err := <-results; err != nil {
			return fmt.Errorf("only %d of %d hosts synced: %w", done, len(f.Members), err)
		}
	}
	return nil
}

// Writes counts the entries that the agents have put and deleted.
func (f *Fleet) Writes() (writes int) {
	for _, m := range f.Members {
		writes += int(m.tables.writes.Load())
	}
	return writes
}

func (f *Fleet) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = append(f.failures, err)
}

// Close stops the agents, and returns what went wrong in any.
func (f *Fleet) Close() error {
	f.stop()
	f.running.Wait()
	for _, m := range f.Members {
		m.conn.Close()
	}
	return errors.Join(f.failures...)
}

// Request implements rpc.Caller.
func (m *Member) Request(ctx context.Context, topic rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	reply, origin, err := m.Client.Request(ctx, topic, verb, body)
	if err == nil && m.Answered != nil {
		m.Answered(verb, body)
	}
	return reply, origin, err
}

// Contents returns all that is in the maps.
func (m *Member) Contents() Contents { return m.tables.contents() }
