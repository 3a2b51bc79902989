//go:build root && long

package released

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"neutrino/test/lab"
)

// connection stays open for the whole test. A busy one echoes all the time, so that a gap shows. An
// idle one is silent between checks, so that only the state that the release left can keep it working.
type connection struct {
	*lab.Conn
	name   string
	first  lab.Reply
	busy   bool
	echoes atomic.Int64
	broken atomic.Pointer[error]
}

// echo does not retry, so over UDP one lost packet breaks the connection.
func (c *connection) echo() {
	reply, err := c.Echo(1000)
	if err == nil && reply != c.first {
		err = fmt.Errorf("its server and translation went from %v to %v", c.first, reply)
	}
	if err != nil {
		c.broken.CompareAndSwap(nil, &err)
	}
	c.echoes.Add(1)
}

func (s *site) openConnections(t *testing.T) {
	var busy sync.WaitGroup
	defer t.Cleanup(busy.Wait) // registered last, so that it runs before the connections close
	for _, p := range s.paths {
		for _, call := range p.calls() {
			// Round robin gives each member one of each kind.
			for i := range 2 * p.servers {
				conn, err := p.from.Open(call)
				lab.Must(t, err)
				t.Cleanup(func() { conn.Close() })
				c := &connection{Conn: conn, name: call.Protocol + " through " + p.name, busy: i < p.servers}
				c.first, err = conn.Echo(10)
				lab.Must(t, err)
				c.echo() // a UDP flow is established by the client's second datagram
				s.connections = append(s.connections, c)
				if !c.busy {
					continue
				}
				busy.Go(func() {
					for pace := time.Tick(lab.Scaled(40 * time.Millisecond)); t.Context().Err() == nil && c.broken.Load() == nil; <-pace {
						c.echo()
					}
				})
			}
		}
	}
}

func (s *site) checkOpenConnections(t *testing.T) {
	t.Helper()
	before := make([]int64, len(s.connections))
	for i, c := range s.connections {
		before[i] = c.echoes.Load()
	}
	for i, c := range s.connections {
		if !c.busy {
			c.echo()
		}
		lab.Eventually(t, "an echo by "+c.name, func() error {
			if c.echoes.Load() == before[i] && c.broken.Load() == nil {
				return errors.New("none has come")
			}
			return nil
		})
		if err := c.broken.Load(); err != nil {
			t.Fatalf("the open connection by %s broke: %v", c.name, *err)
		}
	}
}

func (s *site) checkNewConnections(t *testing.T) {
	for _, p := range s.paths {
		for _, call := range p.calls() {
			if spread := p.from.Spread(t, call, 4*p.servers); len(spread) != p.servers {
				t.Errorf("%s through %s reached %v, want %d servers", call.Protocol, p.name, spread, p.servers)
			}
		}
		p.from.MustEcho(t, p.calls()[0], 100_000)
	}
}
