// Package connsync copies load balancers' connection entries from the active host to the standby ones.
package connsync

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/agent/gateway/liveness"
	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/loader"
)

const (
	// copyInterval is how often a standby asks, and how old a reading it may be given.
	copyInterval = time.Second
	// handoverInterval is how often a host asks the one that it has just replaced.
	handoverInterval = 50 * time.Millisecond
	copyTimeout      = 5 * time.Second
)

// Dataplane is the programs, as loader.Dataplane has them.
type Dataplane interface {
	Connections(visit func(loader.Connection)) error
	CopyConnections(entries []loader.Connection) error
}

// Config is all that a Copier touches.
type Config struct {
	Dataplane Dataplane
	Election  *election.Election
	Fabric    func() *liveness.Fabric
	// Released is told when a handover's last entries have arrived.
	Released func()
	Log      *slog.Logger
}

// Copier keeps this host's copies of the entries of the hosts that it stands by for,
// and shares its own. It only ever asks, so nobody can send it an entry unasked.
type Copier struct {
	Config
	// Wake says that the election has changed.
	Wake             worker.Signal
	Copied, Failures atomic.Uint64
	sharer           sharer
}

// New returns one that does nothing until Run.
func New(config Config) *Copier {
	return &Copier{Config: config, sharer: sharer{Config: config}, Wake: worker.NewSignal()}
}

// Run gives each source a goroutine, so that a dead one holds up no other.
func (c *Copier) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { c.sharer.run(ctx) })
	sources := map[uint16]*source{}
	for ctx.Err() == nil {
		wanted, pause := c.Election.Subscriptions(time.Now()), copyInterval
		for host, running := range sources {
			if _, still := wanted[host]; !still {
				running.stop()
				delete(sources, host)
			}
		}
		for host, frontends := range wanted {
			if sources[host] == nil {
				own, stop := context.WithCancel(ctx)
				started := &source{Copier: c, host: host, stop: stop, updates: make(chan election.Subscription, 1)}
				sources[host] = started
				workers.Go(func() { started.run(own) })
			}
			select {
			case <-sources[host].updates:
			default:
			}
			sources[host].updates <- frontends
			if len(frontends.Taken) > 0 {
				pause = handoverInterval
			}
		}
		worker.Sleep(ctx, pause, c.Wake)
	}
}

// source is one host that entries are copied from.
type source struct {
	*Copier
	host    uint16
	stop    context.CancelFunc
	updates chan election.Subscription

	conn    net.Conn
	encoder *gob.Encoder
	decoder *gob.Decoder
	// following are the frontends of the last request, for which the source now sends only changes.
	following map[loader.IP]bool
}

func (s *source) run(ctx context.Context) {
	defer s.hangUp()
	for failed := 0; ; {
		var wanted election.Subscription
		select {
		case <-ctx.Done():
			return
		case wanted = <-s.updates:
		}
		host, asked := s.Fabric().Hosts[s.host], time.Now()
		err := s.copy(ctx, host, wanted)
		if err == nil {
			if failed = 0; len(wanted.Taken) > 0 {
				s.Election.Release(s.host, asked)
				s.Released()
			}
			continue
		}
		s.hangUp()
		if ctx.Err() != nil {
			return
		}
		s.Failures.Add(1)
		// The first few are usually a peer's restart or death, which liveness probes have yet to show.
		if failed++; failed == 5 {
			s.Log.Warn("cannot copy connection entries, so a takeover would break connections: let the hosts reach each other's TCP port",
				"peer", host.Name, "port", loader.ProbePort, "error", err)
		}
	}
}

func (s *source) hangUp() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	s.conn, s.following = nil, nil
}

func (s *source) copy(ctx context.Context, host model.Host, wanted election.Subscription) error {
	frontends := slices.Concat(wanted.Standby, wanted.Taken)
	reply, err := s.ask(ctx, host, request{Nonce: rand.Text(), Fronts: frontends, Fresh: len(wanted.Taken) > 0})
	if err != nil {
		return err
	}
	now, entries := loader.Now(), map[loader.FlowKey]loader.Connection{}
	// A frontend's first reply is complete, so any other entry that this host has for it has ended.
	first := setOf(wanted.Standby)
	maps.DeleteFunc(first, func(frontend loader.IP, _ bool) bool { return s.following[frontend] })
	if len(first) > 0 {
		kept, err := s.sharer.read(time.Now())
		if err != nil {
			return err
		}
		for frontend := range first {
			for _, entry := range kept[frontend] {
				entries[entry.Key] = loader.Connection{Key: entry.Key}
			}
		}
	}
	for _, change := range reply.Changes {
		entries[change.key()] = loader.Connection{Key: change.key(), Member: change.Member, LastSeen: now - change.Idle}
	}
	s.following = setOf(frontends)
	s.Copied.Add(uint64(len(reply.Changes)))
	return s.Dataplane.CopyConnections(slices.Collect(maps.Values(entries)))
}

func (s *source) ask(ctx context.Context, host model.Host, question request) (answer reply, err error) {
	if s.conn == nil {
		self := netip.AddrPortFrom(s.Fabric().Self.TunnelIP, 0)
		dialer := net.Dialer{Timeout: copyInterval, LocalAddr: net.TCPAddrFromAddrPort(self)}
		if s.conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(host.TunnelIP, loader.ProbePort).String()); err != nil {
			return answer, err
		}
		s.encoder, s.decoder = gob.NewEncoder(s.conn), gob.NewDecoder(s.conn)
	}
	conn := s.conn
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	question.Proof = proof(host, "ask", question.Nonce)
	if err := errors.Join(conn.SetDeadline(time.Now().Add(copyTimeout)), s.encoder.Encode(question)); err != nil {
		return answer, err
	}
	if err := s.decoder.Decode(&answer); err != nil {
		return answer, err
	}
	if !hmac.Equal(answer.Proof, proof(host, "answer", question.Nonce)) {
		return answer, fmt.Errorf("what answers at %s is not the agent of host %s", conn.RemoteAddr(), host.Name)
	}
	return answer, nil
}

func setOf(frontends []loader.IP) map[loader.IP]bool {
	set := make(map[loader.IP]bool, len(frontends))
	for _, frontend := range frontends {
		set[frontend] = true
	}
	return set
}
