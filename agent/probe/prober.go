// Package probe runs load balancers' health monitors from inside tenants' networks.
package probe

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// Target is a member to check.
type Target struct {
	MemberID string
	// Address is the monitor's address and port, or else the member's own.
	Address netip.AddrPort
	// PortID names the port that has the address, if one does. When it changes, the MAC that was learnt is forgotten.
	PortID string
	// Health is the initial health of a member that is not being checked yet: StatusOnline, StatusError, or empty for unknown,
	// which one success makes StatusOnline.
	Health  model.Status
	Monitor model.HealthMonitor
	// These make a check over TCP start as a proxy's connection would: with a PROXY header of this version, and, for
	// HTTP, with TLS. The file has the certificate and key to show, if the member asks.
	ProxyProtocol   int
	TLS             bool
	CertificateFile string
	// Namespace is where the checks run. Its port should be admitted by now, or the member will fail.
	Namespace *hostnet.Namespace
}

// Verdict is a change in a member's health.
type Verdict struct {
	MemberID string
	// Health is StatusOnline or StatusError, and Reason the last check's failure.
	Health model.Status
	Reason string
}

// Prober runs health checks. One goroutine should call its methods and read its verdicts.
type Prober struct {
	// Verdicts delivers each change of health. A member is not checked again until its verdict has been taken, and none arrives for
	// a target that Set has removed.
	Verdicts   chan Verdict
	watches    map[string]*watch
	neighbours neighbours
	sockets    sockets
	// second is the monitors' unit of time, which tests shorten.
	second      time.Duration
	lastWarning atomic.Int64
}

// watch is one target's goroutine, which owns streak until it is done.
type watch struct {
	target Target
	streak streak
	cancel context.CancelFunc
	done   chan struct{}
}

// New returns a Prober with no targets. Set(nil) stops all its checks.
func New() *Prober {
	return &Prober{Verdicts: make(chan Verdict), watches: map[string]*watch{}, second: time.Second}
}

// Set replaces the targets. An unchanged one keeps its timing, and a changed one its health. The error names those whose
// monitor cannot be run; the others are checked regardless.
func (p *Prober) Set(targets []Target) error {
	wanted := make(map[string]Target, len(targets))
	for _, target := range targets {
		wanted[target.MemberID] = target
	}
	var stopped []*watch
	for id, running := range p.watches {
		target := wanted[id]
		if target.Health = running.target.Health; target != running.target {
			running.cancel()
			stopped = append(stopped, running)
			delete(p.watches, id)
		}
	}
	for _, old := range stopped {
		<-old.done
		if target, stays := wanted[old.target.MemberID]; stays {
			target.Health = old.streak.health
			wanted[target.MemberID] = target
		}
	}
	err := p.neighbours.keep(wanted)
	for id, target := range wanted {
		if p.watches[id] != nil {
			continue
		}
		check, invalid := p.newCheck(target)
		if invalid != nil {
			err = errors.Join(err, fmt.Errorf("member %s: %w", id, invalid))
			continue
		}
		p.start(target, check)
	}
	return err
}

func (p *Prober) start(target Target, check check) {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{target: target, streak: streak{health: target.Health}, cancel: cancel, done: make(chan struct{})}
	p.watches[target.MemberID] = w
	go func() {
		defer close(w.done)
		defer cancel()
		p.run(ctx, w, check)
	}()
}

func (p *Prober) run(ctx context.Context, w *watch, check check) {
	monitor := w.target.Monitor
	delay, timeout := time.Duration(monitor.DelaySeconds)*p.second, time.Duration(monitor.TimeoutSeconds)*p.second
	// A host that takes over must check soon, and spreads the checks out afterwards.
	first, next := min(delay, 2*p.second), delay
	if first < delay {
		next = delay/2 + phase(w.target.MemberID, delay)
	}
	timer := time.NewTimer(phase(w.target.MemberID, first))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			timer.Reset(next)
			next = delay
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := check(attempt)
		cancel()
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errLocal) {
			p.warn(w.target, err)
			continue
		}
		verdict := Verdict{MemberID: w.target.MemberID, Health: w.streak.count(err == nil, monitor)}
		if verdict.Health == w.streak.health {
			continue
		}
		if err != nil {
			verdict.Reason = err.Error()
		}
		select {
		case p.Verdicts <- verdict:
			w.streak.health = verdict.Health
		case <-ctx.Done():
			return
		}
	}
}

// phase spreads members' checks evenly over the delay.
func phase(memberID string, delay time.Duration) time.Duration {
	return time.Duration(float64(delay) * float64(crc32.ChecksumIEEE([]byte(memberID))) / (1 << 32))
}

// warn logs once a minute, since a local problem hits every member at once.
func (p *Prober) warn(target Target, err error) {
	if minute := time.Now().Unix() / 60; p.lastWarning.Swap(minute) != minute {
		slog.Warn("members keep their health because this host cannot check them", "member", target.MemberID, "error", err)
	}
}

// streak counts consecutive results.
type streak struct {
	health              model.Status
	successes, failures int
}

// count records a result and returns the member's new health.
func (t *streak) count(success bool, monitor model.HealthMonitor) model.Status {
	if success {
		t.successes, t.failures = t.successes+1, 0
	} else {
		t.successes, t.failures = 0, t.failures+1
	}
	switch {
	case success && (t.health == "" || t.successes >= monitor.MaxRetries):
		return model.StatusOnline
	case !success && t.failures >= monitor.MaxRetriesDown:
		return model.StatusError
	}
	return t.health
}
