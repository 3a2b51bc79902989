//go:build root && long

package chaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"neutrino/test/lab"
)

const pace = 25 * time.Millisecond

// harm is the worst that the present faults may do to a stream.
type harm int

const (
	unharmed harm = iota
	// interrupted may lose packets, and must flow again while the fault lasts.
	interrupted
	// stalled may lose packets until the fault has ended, and must then flow again.
	stalled
)

// route is what a stream depends on.
type route struct {
	// hosts are those of its ends.
	hosts     []string
	byGateway bool
}

// stream sends numbered lines on one connection to an echo server, and notes which come back.
type stream struct {
	route
	from *lab.Node
	call lab.Call
	conn *lab.Conn
	// server is the node that answered first, and must answer to the end.
	server string

	mu   sync.Mutex
	harm harm
	// sent and heard are the highest numbers so far.
	sent, heard int
	// owed has when each line was sent that has not come back and may not be lost.
	owed map[int]time.Time
	err  error
}

func (s *stream) String() string { return fmt.Sprintf("%s to %s at %s", s.from.Name, s.server, s.call) }

func (s *stream) send(ctx context.Context) {
	ticker := time.NewTicker(lab.Scaled(pace))
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		s.mu.Lock()
		s.sent++
		number := s.sent
		if s.harm == unharmed || s.call.Protocol == "tcp" {
			s.owed[number] = time.Now()
		}
		s.mu.Unlock()
		if _, err := fmt.Fprintln(s.conn, number); err != nil && s.fail(ctx, err) {
			return
		}
	}
}

// receive reads the echoes. On UDP, a line that names the server comes before each.
func (s *stream) receive(ctx context.Context) {
	lines := bufio.NewReader(s.conn)
	for {
		line, err := lines.ReadString('\n')
		if err == nil {
			err = s.note(strings.Fields(line))
		}
		if err != nil && s.fail(ctx, err) {
			return
		}
	}
}

func (s *stream) note(words []string) error {
	if len(words) == 2 && words[0] == s.server {
		return nil
	}
	number, err := strconv.Atoi(strings.Join(words, " "))
	if err != nil {
		return fmt.Errorf("another server answered: %q", words)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.owed, number)
	s.heard = max(s.heard, number)
	return nil
}

// fail reports whether the error ends the stream. A datagram that a fault loses may be refused.
func (s *stream) fail(ctx context.Context, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.call.Protocol == "udp" && s.harm != unharmed && (errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)) {
		return false
	}
	if ctx.Err() == nil && s.err == nil {
		s.err = fmt.Errorf("%s at %s: %w", s, time.Now().Format(time.StampMilli), err)
	}
	return true
}

// suffer sets the harm. Datagrams that are on their way share in it.
func (s *stream) suffer(worst harm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.harm = worst
	for number := range s.owed {
		if worst != unharmed && number > s.heard && s.call.Protocol == "udp" {
			delete(s.owed, number)
		}
	}
}

// progress is a stream's state at one moment.
type progress struct {
	harm harm
	// Every line up to settled has come back, or was excused.
	sent, settled int
	err           error
}

// progress has an error if the stream has broken, or has lost a datagram. One that is overtaken
// is not lost yet: on a busy machine it can wait long in another CPU's queue.
func (s *stream) progress() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := progress{s.harm, s.sent, s.heard, s.err}
	if len(s.owed) == 0 {
		return now
	}
	oldest := slices.Min(slices.Collect(maps.Keys(s.owed)))
	now.settled = min(now.settled, oldest-1)
	if sent := s.owed[oldest]; now.err == nil && oldest < s.heard && time.Since(sent) > lab.Patience()/2 {
		now.err = fmt.Errorf("%s lost datagram %d, sent at %s, and owes %d in all", s, oldest, sent.Format(time.StampMilli), len(s.owed))
	}
	return now
}
