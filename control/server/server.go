// Package server joins the store, the rules, identity, the bus and the HTTP listeners
// into one running server. Tests and the simulator start one in-process just as
// neutrino server does.
package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/control/bus"
	"neutrino/control/calls"
	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Server is a running server.
type Server struct {
	// Core and Identity are for callers that go round the API.
	Core     *core.Core
	Identity *identity.Service
	// Mux serves agents' calls without the bus.
	Mux *rpc.Mux
	Bus *bus.Bus
	// Handler serves all that the listeners do.
	Handler http.Handler

	config       Config
	certificates identity.Certificates
	metrics      *metrics
	urls         []string
	// began is the database that the server last knew of, and noting the time since which its upkeep has been trying to write.
	began  rpc.Origin
	noting atomic.Pointer[time.Time]

	wakeScheduler chan struct{}
	scheduling    sync.Mutex
	rescheduler   *core.Rescheduler

	// closers undo the steps of start, and run in reverse.
	closers []func() error
	closed  sync.Once
	failed  chan error
}

// Start returns once the server answers clients. ctx bounds only the start; the caller
// must Close the result.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := errors.Join(config.fillDefaults(), config.check()); err != nil {
		return nil, err
	}
	s := &Server{config: config, wakeScheduler: make(chan struct{}, 1), failed: make(chan error, 1)}
	for _, step := range []func(context.Context) error{s.openState, s.checkSecretsKey, s.loadIdentity, s.openBus, s.startUpkeep, s.listen} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (s *Server) onClose(undo func()) {
	s.closers = append(s.closers, func() error {
		undo()
		return nil
	})
}

func (s *Server) openState(ctx context.Context) error {
	lock, err := lockStateDir(s.config.StateDir)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, lock.Close)
	database, err := store.OpenToServe(ctx, s.config.DatabaseLocation())
	if err != nil {
		return err
	}
	s.closers = append(s.closers, database.Close)
	if s.Core, err = core.New(database, s.config.Config); err != nil {
		return err
	}
	s.Core.Now, s.Core.BuiltinQuotas = s.config.Now, builtinQuotas
	if err := s.Core.Write(ctx, engine.System, core.SettleTunnelType); err != nil {
		return err
	}
	if err := s.upgradeObjects(ctx); err != nil {
		return err
	}
	s.metrics, s.rescheduler = newMetrics(s), core.NewRescheduler(s.Core, s.config.Log)
	s.began = database.Origin()
	return nil
}

// Origin is what replies on the bus carry.
func (s *Server) Origin() rpc.Origin { return s.Core.Store.Origin() }

func (s *Server) loadIdentity(ctx context.Context) (err error) {
	options := identity.Options{TokenLifetime: s.config.TokenLifetime, Now: s.config.Now, Log: s.config.Log}
	if s.Identity, err = identity.Open(ctx, s.Core.Store, options); err != nil {
		return err
	}
	if s.certificates, err = s.config.certificates(s.Identity, s.config.certificateNames()); err != nil {
		return err
	}
	return errors.Join(s.Identity.Trust(ctx, s.certificates), writeFile(s.config.CAPath(), s.certificates.CAPEM(), 0o644))
}

func (s *Server) openBus(ctx context.Context) (err error) {
	s.Bus, err = bus.Open(bus.Config{
		Secret: s.Identity.BusSecret(), Hosts: s.Identity, Log: s.config.Log,
		Listen: s.config.BusListen, ServerTLS: s.certificates.ServerTLS(),
		URLs: s.config.NATS, ClientTLS: s.certificates.ClientTLS(),
	})
	if err != nil {
		return err
	}
	s.onClose(s.Bus.Close)
	// Before the first call or request, so that none takes an agent for dead after an outage.
	if err := s.Core.NoteListening(ctx); err != nil {
		return err
	}
	s.startCasting()
	s.Mux = calls.NewMux(s.Core, rpc.NewAsker(s.Bus.Conn()), s.config.Catalog, s.config.Log, func() {
		select {
		case s.wakeScheduler <- struct{}{}:
		default:
		}
	})
	queues, err := calls.Serve(s.Bus.Conn(), s.Mux, s.Origin, s.metrics.registry, s.config.Log)
	if err == nil {
		s.onClose(queues.Close)
	}
	return err
}

// startCasting publishes from a goroutine of its own, so that a stalled bus stalls no
// write. A cast that is lost is found in the change log.
func (s *Server) startCasting() {
	committed := make(chan []rpc.Change, 4096)
	s.Core.Store.OnCommit(func(changes []rpc.Change) {
		if s.config.OnCast != nil {
			for _, change := range changes {
				s.config.OnCast(change)
			}
		}
		select {
		case committed <- changes:
		default:
			s.metrics.castsLost.Add(float64(len(changes)))
		}
	})
	s.run(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case changes := <-committed:
				for _, change := range changes {
					if s.metrics.casts.Inc(); rpc.Publish(s.Bus.Conn(), change) != nil {
						s.metrics.castsLost.Inc()
					}
				}
			}
		}
	})
}

// run starts a goroutine that Close stops and waits for.
func (s *Server) run(work func(context.Context)) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	s.onClose(func() {
		stop()
		running.Wait()
	})
}

// URL is where the API answers: on loopback if it listens there, and otherwise at the
// first address.
func (s *Server) URL() string { return s.urls[0] }

// Failed delivers the reason when the server cannot go on, and should be closed.
func (s *Server) Failed() <-chan error { return s.failed }

func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

// Close lets requests in progress finish, and then stops everything.
func (s *Server) Close() (err error) {
	s.closed.Do(func() {
		for _, undo := range slices.Backward(s.closers) {
			err = errors.Join(err, undo())
		}
	})
	return err
}
