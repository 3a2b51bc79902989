//go:build root && long

package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"neutrino/test/lab"
)

// traffic is the streams that must survive, and the datagrams that must never arrive.
type traffic struct {
	*fixture
	streams        []*stream
	isolationCheck *isolationCheck
	// protected is when the streams are old enough for a standby to know their members.
	protected time.Time
	// stop ends them, and the isolation check.
	stop func()
}

func startTraffic(s *fixture) *traffic {
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	tr := &traffic{fixture: s, isolationCheck: startIsolationCheck(ctx, &workers, s), stop: func() { cancel(); workers.Wait() }}
	s.t.Cleanup(tr.stop)
	outside := s.lab.Outside()
	for _, call := range []func(netip.Addr, uint16) lab.Call{lab.TCP, lab.UDP} {
		// Two in a row, so that round robin puts one on each member.
		tr.open(outside, call(s.public, vipPort), true)
		tr.open(outside, call(s.public, vipPort), true)
		tr.open(outside, call(s.floating, echoPort), false)
		tr.open(s.client.Node, call(lab.RemoteAddr, echoPort), true)
		tr.open(s.client.Node, call(s.balancer.VIP, vipPort), false)
		tr.open(s.client.Node, call(s.a.V6(), echoPort), false)
		tr.open(s.twinClient.Node, call(s.twinA.V4(), echoPort), false)
	}
	tr.protected = time.Now().Add(5 * time.Second)
	for _, each := range tr.streams {
		context.AfterFunc(ctx, func() { each.conn.Close() })
		workers.Go(func() { each.send(ctx) })
		workers.Go(func() { each.receive(ctx) })
	}
	return tr
}

func (tr *traffic) open(from *lab.Node, call lab.Call, byGateway bool) {
	conn, err := from.Open(call)
	lab.Must(tr.t, err)
	reply, err := conn.Echo(16)
	lab.Must(tr.t, err)
	lab.Must(tr.t, conn.SetDeadline(time.Time{}))
	s := &stream{route: route{byGateway: byGateway}, from: from, call: call, conn: conn, server: reply.Server, owed: map[int]time.Time{}}
	for _, w := range []*lab.Workload{tr.a, tr.b, tr.client, tr.twinA, tr.twinClient} {
		if w.Name == from.Name || w.Name == reply.Server {
			s.hosts = append(s.hosts, w.Host.Name)
		}
	}
	tr.streams = append(tr.streams, s)
}

// excuse lets a fault harm the streams, until awaitAll.
func (tr *traffic) excuse(severs func(route) harm, noTakeover bool) {
	time.Sleep(time.Until(tr.protected))
	for _, s := range tr.streams {
		worst := severs(s.route)
		if worst == interrupted && noTakeover {
			worst = stalled
		}
		s.suffer(max(s.progress().harm, worst))
	}
}

// connect makes a new connection beside each TCP stream, if no fault has touched the network.
func (tr *traffic) connect() {
	for _, s := range tr.streams {
		if s.progress().harm != unharmed {
			return
		}
	}
	for _, s := range tr.streams {
		if s.call.Protocol == "tcp" {
			s.from.MustEcho(tr.t, s.call, 4000)
		}
	}
}

// awaitSurvivors waits for the streams that must flow while the faults last.
func (tr *traffic) awaitSurvivors() { tr.await(interrupted) }

// awaitAll waits for every stream, and from then on excuses no loss.
func (tr *traffic) awaitAll() {
	tr.await(stalled)
	for _, s := range tr.streams {
		s.suffer(unharmed)
	}
	tr.connect()
	tr.isolationCheck.awaitChatter()
}

// await returns when each stream that has suffered no worse has echoed a few new lines.
func (tr *traffic) await(worst harm) {
	tr.t.Helper()
	const lines = 8
	targets := map[*stream]int{}
	for _, s := range tr.streams {
		if now := s.progress(); now.harm <= worst {
			targets[s] = now.sent + lines
		}
	}
	for s, target := range targets {
		tr.eventually(s.String(), func() error {
			tr.check()
			if settled := s.progress().settled; settled < target {
				return fmt.Errorf("it has echoed %d lines of %d", settled, target)
			}
			return nil
		})
	}
}

func (tr *traffic) check() {
	tr.t.Helper()
	errs := []error{tr.isolationCheck.breach()}
	for _, s := range tr.streams {
		errs = append(errs, s.progress().err)
	}
	lab.Must(tr.t, errors.Join(errs...))
}
