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

	"golang.org/x/sys/unix"
)

// What Script returns when all did not go well.
var (
	ErrInterrupted = errors.New("interrupted")
	ErrFailed      = errors.New("failed; the reason is above")
)

// Script lets a program use the toolkit as a test does. It runs body, then the cleanups.
// Failures go to standard error. An interrupt cancels the context of body's T.
func Script(body func(T)) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer signal.Stop(signals)
	go func() {
		for ctx.Err() == nil {
			select {
			case received := <-signals:
				// A write to any closed socket raises SIGPIPE too.
				if received != syscall.SIGPIPE || outputIsClosed() {
					cancel(ErrInterrupted)
				}
			case <-ctx.Done():
			}
		}
	}()

	s := &script{ctx: ctx}
	untilFatal(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilFatal(cleanup)
	}
	if s.failed.Load() {
		return ErrFailed
	}
	return context.Cause(ctx)
}

func outputIsClosed() bool {
	// With no events asked for, only an error or a hang-up is reported.
	closed, _ := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdout)}, {Fd: int32(unix.Stderr)}}, 0)
	return closed > 0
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
