//go:build root

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"neutrino/test/lab"
)

// holdOpen returns a connection that has been answered, and lasts as long as the test.
func holdOpen(t *testing.T, client *lab.Node, call lab.Call) *lab.Conn {
	t.Helper()
	conn, err := client.Open(call)
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	answerer(t, conn)
	return conn
}

func answerer(t *testing.T, conn *lab.Conn) string {
	t.Helper()
	reply, err := conn.Echo(100)
	lab.Must(t, err)
	return reply.Server
}

// hangUp returns when both ends of a TCP connection have closed it.
func hangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	lab.Must(t, errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience())), conn.(*net.TCPConn).CloseWrite()))
	_, err := io.Copy(io.Discard, conn)
	lab.Must(t, errors.Join(err, conn.Close()))
}

// checkFails checks the error that a call's socket is given.
func checkFails(t *testing.T, from *lab.Node, call lab.Call, want syscall.Errno) {
	t.Helper()
	call.Timeout = lab.Patience()
	if _, err := from.Echo(call, 100); !errors.Is(err, want) {
		t.Errorf("%v from %s ended in %v, want %v", call, from.Name, err, want)
	}
}

// stream echoes on one connection, with no retry, until the test ends or an echo is lost.
type stream struct {
	mu     sync.Mutex
	echoes int
	err    error
}

func startStream(t *testing.T, from *lab.Node, call lab.Call) *stream {
	t.Helper()
	conn, err := from.Open(call)
	lab.Must(t, err)
	s, done := &stream{}, make(chan struct{})
	go func() {
		defer close(done)
		pace := time.NewTicker(lab.Scaled(2 * time.Millisecond))
		defer pace.Stop()
		for t.Context().Err() == nil && s.err == nil {
			_, err := conn.Echo(200)
			s.mu.Lock()
			s.echoes, s.err = s.echoes+1, err
			s.mu.Unlock()
			<-pace.C
		}
	}()
	t.Cleanup(func() {
		<-done
		conn.Close()
	})
	return s
}

// progress returns how many echoes were tried, and the error of the last if it was lost.
func (s *stream) progress() (echoes int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.echoes, s.err
}

// flows waits for further echoes, and fails the test if any so far was lost.
func (s *stream) flows(t *testing.T, when string) {
	t.Helper()
	start, _ := s.progress()
	lab.Eventually(t, "traffic "+when, func() error {
		echoes, err := s.progress()
		if err != nil {
			t.Fatalf("%s, echo %d was lost: %v", when, echoes, err)
		}
		return atLeast(echoes-start, 50)
	})
}

// keepOpening opens connections one after another, each of which talks for a while. The function
// that it returns stops that, and fails the test if one was reset or moved to another member.
func keepOpening(t *testing.T, from *lab.Node, calls ...lab.Call) (check func()) {
	converse := func(call lab.Call) error {
		call.Timeout = lab.Patience()
		conn, err := from.Open(call)
		if err != nil {
			return err
		}
		defer conn.Close()
		var first, reply lab.Reply
		for i := 0; i < 6 && err == nil; i++ {
			if reply, err = conn.Echo(100); i == 0 {
				first = reply
			} else if err == nil && reply != first {
				err = fmt.Errorf("it went from %v to %v", first, reply)
			}
			time.Sleep(time.Millisecond << (2 * i) / 2) // The pauses span the time that a report takes.
		}
		return err
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var opened atomic.Int64
	running.Go(func() {
		for pace := time.Tick(lab.Scaled(10 * time.Millisecond)); ctx.Err() == nil; <-pace {
			call := calls[rand.IntN(len(calls))]
			running.Go(func() {
				if err := converse(call); err != nil {
					t.Errorf("connection %d by %v failed: %v", opened.Load(), call, err)
				}
				opened.Add(1)
			})
		}
	})
	check = func() {
		stop()
		running.Wait()
	}
	t.Cleanup(check)
	lab.Eventually(t, "the first connections", func() error { return atLeast(int(opened.Load()), 1) })
	return check
}
