package server

import (
	"context"
	"errors"
	"time"

	"neutrino/control/store"
)

const (
	trimInterval = time.Minute
	// keptTransactions is how far behind an agent can fall before it needs a full sync.
	keptTransactions = 50_000
)

func (s *Server) startUpkeep(context.Context) error {
	s.repeat("note that the server is listening", s.Core.Config.WatchInterval(), nil, s.noteListening)
	s.repeat("schedule", s.Core.Config.WatchInterval(), s.wakeScheduler, s.Schedule)
	s.repeat("forget confirmed releases", s.Core.Config.WatchInterval(), nil, s.Core.ForgetConfirmedReleases)
	s.repeat("settle old moves", s.Core.Config.WatchInterval(), nil, s.Core.SettleOldMoves)
	s.repeat("trim the change log", trimInterval, nil, func(ctx context.Context) error {
		return s.Core.Store.TrimChanges(ctx, keptTransactions)
	})
	return nil
}

// repeat runs a task at an interval and when woken, and logs the first of a run of failures.
func (s *Server) repeat(name string, interval time.Duration, wake <-chan struct{}, task func(context.Context) error) {
	s.run(func(ctx context.Context) {
		for ticks, failing := time.Tick(interval), false; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			case <-wake:
			}
			began := time.Now()
			err := task(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				s.config.Log.Error("upkeep failed; still trying", "task", name, "error", err)
			}
			failing = err != nil
			// When a whole fleet registers, and each agent wakes it, a task still takes at most a fifth of a core.
			select {
			case <-ctx.Done():
			case <-time.After(min(interval, 4*time.Since(began))):
			}
		}
	})
}

func (s *Server) noteListening(ctx context.Context) error {
	s.noting.CompareAndSwap(nil, new(time.Now()))
	origin, err := s.Core.Store.ReadOrigin(ctx)
	switch {
	case err != nil:
		return err
	case origin.DatabaseID != s.began.DatabaseID:
		err = errors.New("the database was replaced under this server: start the server again")
		s.fail(err)
		return err
	case origin != s.began:
		s.began = origin
		s.config.Log.Warn("the database has restarted, failed over or been restored, and may have lost its latest writes: every agent will sync in full")
	}
	if s.Bus.Connected() {
		err = s.Core.NoteListening(ctx)
	}
	if err == nil {
		s.noting.Store(nil)
	}
	return err
}

// canWrite also finds commits that hang, as they do while a synchronous replica is away.
func (s *Server) canWrite(ctx context.Context) bool {
	const patience = 5 * time.Second
	since := s.noting.Load()
	return (since == nil || time.Since(*since) < patience+s.Core.Config.WatchInterval()) && s.Core.Store.CheckWritable(ctx) == nil
}

// Schedule runs a round of the scheduler now. The server does so by itself every few
// seconds, and whenever an agent appears.
func (s *Server) Schedule(ctx context.Context) error {
	s.scheduling.Lock()
	defer s.scheduling.Unlock()
	if !s.Bus.Connected() {
		return nil // agents' silence means nothing
	}
	// If this process or its database was paused, that must be on record first.
	if err := s.Core.NoteListening(ctx); err != nil {
		return err
	}
	ctx = store.For(ctx, store.Party{Name: "scheduler"})
	return errors.Join(s.rescheduler.Reschedule(ctx), s.Core.ShareSNAT(ctx))
}

// Ping returns once the scheduler's loop has shown that it is not stuck. A database
// or a bus that is down fails its rounds, but does not stop them.
func (s *Server) Ping(ctx context.Context) error {
	// The channel holds one wake-up, so the second fits only after the loop has taken the first.
	for range 2 {
		select {
		case s.wakeScheduler <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
