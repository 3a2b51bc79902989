package connsync

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/loader"
)

// source is one host that has members, or checks them. Each has a goroutine, so that a dead one holds up no other.
type source struct {
	*Exchange
	// host is zero for this one.
	host    uint16
	stop    context.CancelFunc
	wanted  atomic.Pointer[subscription]
	changes chan subscription
}

func (s *source) subscribe(wanted subscription) {
	if last := s.wanted.Swap(&wanted); last == nil || !last.equal(wanted) {
		replace(s.changes, wanted)
	}
}

func (s *source) take(next update) error {
	s.Learnt.Add(uint64(len(next.Reports)))
	s.Board.hear(s.host, s.wanted.Load().Balancers, next.Verdicts, time.Now())
	if next.HasProxies {
		s.Board.hearProxies(s.host, next.Proxies)
	}
	s.mu.Lock()
	s.heard[s.host] = next.Counts
	s.mu.Unlock()
	if len(s.wanted.Load().Listeners) > 0 {
		s.wake.Raise()
	}
	if err := s.Sweeper.Learn(next.Reports); err != nil {
		s.Failures.Add(1)
		s.Log.Warn("cannot keep the choices of other hosts' connections", "error", err)
	}
	return nil
}

func (s *source) run(ctx context.Context) {
	if s.host == 0 {
		s.Sweeper.Doubt(0)
		_ = s.publish(ctx, s.changes, s.take) // it ends only with ctx
		return
	}
	for failed := 0; ; {
		host, began := s.Fabric().Hosts[s.host], time.Now()
		err := s.follow(ctx, host)
		if ctx.Err() != nil {
			return
		} else if time.Since(began) > 2*timeout {
			failed = 0
		}
		s.Failures.Add(1)
		// The first few are usually a peer's restart or death.
		if failed++; failed == 10 {
			s.Log.Warn("cannot follow a host's connections, so limits leave them out and a takeover could break them: "+
				"start or upgrade its agent, and let the hosts reach each other's TCP port", "peer", host.Name, "port", loader.ProbePort, "error", err)
		}
		worker.Sleep(ctx, min(time.Duration(failed)*interval, quietInterval), nil)
	}
}

func (e *Exchange) dial(ctx context.Context, host model.Host) (net.Conn, error) {
	dialer := net.Dialer{Timeout: time.Second, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(e.Fabric().Self.TunnelIP, 0))}
	return dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(host.TunnelIP, loader.ProbePort).String())
}

func impostor(conn net.Conn, host model.Host) error {
	return fmt.Errorf("what answers at %s is not the agent of host %s", conn.RemoteAddr(), host.Name)
}

func (s *source) follow(ctx context.Context, host model.Host) error {
	conn, err := s.dial(ctx, host)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	first, encoder, decoder := *s.wanted.Load(), gob.NewEncoder(conn), gob.NewDecoder(conn)
	first.Nonce = rand.Text()
	first.Proof = proof(host, "subscribe", first.Nonce)
	writing.Go(func() {
		defer stop()
		for next := first; ctx.Err() == nil && encoder.Encode(next) == nil; {
			select {
			case next = <-s.changes:
			case <-ctx.Done():
			}
		}
	})
	for proven := false; ; proven = true {
		var next update
		if err := errors.Join(conn.SetReadDeadline(time.Now().Add(timeout)), decoder.Decode(&next)); err != nil {
			return err
		} else if !proven && !hmac.Equal(next.Proof, proof(host, "update", first.Nonce)) {
			return impostor(conn, host)
		} else if !proven && len(first.Frontends) > 0 {
			s.Sweeper.Doubt(s.host)
		}
		_ = s.take(next) // it logs its own failures
	}
}
