package gateway

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

// copier keeps this host's copies of the member choices of the hosts that it stands by
// for, and shares its own. It only ever asks, so nobody can send it a choice unasked.
type copier struct {
	watcher          *Watcher
	sharer           sharer
	wake             chan struct{}
	copied, failures atomic.Uint64
}

func newCopier(watcher *Watcher) *copier {
	return &copier{watcher: watcher, sharer: sharer{watcher: watcher}, wake: make(chan struct{}, 1)}
}

func (c *copier) hurry() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// run gives each source a goroutine, so that a dead one holds up no other.
func (c *copier) run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { c.sharer.run(ctx) })
	sources := map[uint16]*source{}
	for ctx.Err() == nil {
		wanted, pause := c.watcher.election.subscriptions(time.Now()), copyInterval
		for host, running := range sources {
			if _, still := wanted[host]; !still {
				running.stop()
				delete(sources, host)
			}
		}
		for host, fronts := range wanted {
			if sources[host] == nil {
				own, stop := context.WithCancel(ctx)
				started := &source{copier: c, host: host, stop: stop, orders: make(chan subscription, 1)}
				sources[host] = started
				workers.Go(func() { started.run(own) })
			}
			select {
			case <-sources[host].orders:
			default:
			}
			sources[host].orders <- fronts
			if len(fronts.taken) > 0 {
				pause = handoverInterval
			}
		}
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-time.After(pause):
		}
	}
}

// source is one host that choices are copied from.
type source struct {
	*copier
	host   uint16
	stop   context.CancelFunc
	orders chan subscription

	conn    net.Conn
	encoder *gob.Encoder
	decoder *gob.Decoder
	// following are the fronts of the connection's last request, of which only changes come.
	following map[loader.IP]bool
}

func (s *source) run(ctx context.Context) {
	defer s.hangUp()
	for failed := 0; ; {
		var order subscription
		select {
		case <-ctx.Done():
			return
		case order = <-s.orders:
		}
		host, asked := s.watcher.latest.Load().Hosts[s.host], time.Now()
		err := s.copy(ctx, host, order)
		if err == nil {
			if failed = 0; len(order.taken) > 0 {
				s.watcher.election.release(s.host, asked)
				s.watcher.hurry()
			}
			continue
		}
		s.hangUp()
		if ctx.Err() != nil {
			return
		}
		s.failures.Add(1)
		// The first few are usually a peer's restart or death, which the probes have yet to show.
		if failed++; failed == 5 {
			s.watcher.Log.Warn("cannot copy member choices, so a takeover would break connections: let the hosts reach each other's TCP port",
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

func (s *source) copy(ctx context.Context, host model.Host, order subscription) error {
	fronts := slices.Concat(order.standby, order.taken)
	reply, err := s.ask(ctx, host, request{Nonce: rand.Text(), Fronts: fronts, Fresh: len(order.taken) > 0})
	if err != nil {
		return err
	}
	now, choices := loader.Now(), map[loader.FlowKey]loader.Choice{}
	// A front's first answer is complete, so whatever else this host has kept for it is over.
	first := setOf(order.standby)
	maps.DeleteFunc(first, func(front loader.IP, _ bool) bool { return s.following[front] })
	if len(first) > 0 {
		kept, err := s.sharer.read(time.Now())
		if err != nil {
			return err
		}
		for front := range first {
			for _, choice := range kept[front] {
				choices[choice.Key] = loader.Choice{Key: choice.Key}
			}
		}
	}
	for _, change := range reply.Changes {
		choices[change.key()] = loader.Choice{Key: change.key(), Member: change.Member, LastSeen: now - change.Idle}
	}
	s.following = setOf(fronts)
	s.copied.Add(uint64(len(reply.Changes)))
	return s.watcher.Dataplane.CopyChoices(slices.Collect(maps.Values(choices)))
}

func (s *source) ask(ctx context.Context, host model.Host, question request) (answer reply, err error) {
	if s.conn == nil {
		self := netip.AddrPortFrom(s.watcher.latest.Load().Self.TunnelIP, 0)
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

func setOf(fronts []loader.IP) map[loader.IP]bool {
	set := make(map[loader.IP]bool, len(fronts))
	for _, front := range fronts {
		set[front] = true
	}
	return set
}
