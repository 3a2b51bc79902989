package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// Script lets a program use the toolkit as a test does. It runs body, then the cleanups,
// and reports whether all went well. Failures go to standard error. An interrupt cancels
// the context of body's T.
func Script(body func(T)) bool {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer signal.Stop(signals)
	go func() {
		select {
		case <-signals:
			cancel(errInterrupted)
		case <-ctx.Done():
		}
	}()

	s := &script{ctx: ctx}
	untilFatal(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilFatal(cleanup)
	}
	return !s.failed.Load() && ctx.Err() == nil
}

// untilFatal gives fn a goroutine of its own for Fatalf to end.
func untilFatal(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	<-done
}

type script struct {
	ctx      context.Context
	cleanups []func()
	failed   atomic.Bool
}

func (s *script) Helper()                  {}
func (s *script) Context() context.Context { return s.ctx }
func (s *script) Cleanup(fn func())        { s.cleanups = append(s.cleanups, fn) }
func (s *script) Failed() bool             { return s.failed.Load() }

func (s *script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *script) Errorf(format string, args ...any) {
	// What fails after an interrupt fails because of it.
	if s.ctx.Err() == nil {
		s.failed.Store(true)
		s.Logf(format, args...)
	}
}

func (s *script) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
