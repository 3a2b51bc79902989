package haproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
)

const (
	examineInterval, retryInterval = 2 * time.Second, time.Second
	// A proxy that dies again within steadyAfter of its start waits longer each time, up to that.
	steadyAfter = 5 * time.Second
	// admitTimeout is how long a plugged port may stay closed before that is a failure.
	admitTimeout = 20 * time.Second
)

// Status is how far a proxy has come.
type Status struct {
	// Serves means that a process listens and answers, and Revision is the load balancer's that it has.
	Serves   bool
	Revision int64
	Err      error
	// Ports are those that it still needs, or nil if that is not known.
	Ports []string
	// Gone means that nothing is left of it, as was asked: by Remove, or by Retire once its connections had ended.
	Gone                bool
	Processes, Restarts int
}

// Keeper brings one proxy to its latest Spec and keeps it there, in a goroutine of its own. No method but Run blocks.
type Keeper struct {
	wake worker.Signal

	mu sync.Mutex // guards what follows
	// Until it is told a spec, it keeps the proxy as an earlier agent left it.
	told         bool
	spec         *Spec
	certificates []model.Certificate
}

// NewKeeper returns one that does nothing until Run.
func NewKeeper() *Keeper { return &Keeper{wake: worker.NewSignal()} }

// Set replaces the spec, which the caller must not change afterwards. With nil the proxy is removed.
func (k *Keeper) Set(spec *Spec) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.spec, k.told = spec, true
	k.wake.Raise()
}

// Give answers ErrNoCertificates.
func (k *Keeper) Give(certificates []model.Certificate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.certificates = certificates
	k.wake.Raise()
}

func (k *Keeper) take() (spec *Spec, told bool, certificates []model.Certificate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	spec, certificates, k.certificates = k.spec, k.certificates, nil
	return spec, k.told, certificates
}

// Run reports after each round, and whenever the proxy stops serving. It leaves the proxy running when ctx ends.
func (k *Keeper) Run(ctx context.Context, host *Host, balancerID string, report func(*Spec, Status), log *slog.Logger) {
	r := rounds{log: log}
	for ctx.Err() == nil {
		spec, told, certificates := k.take()
		if r.proxy == nil {
			r.proxy, r.Err = host.Open(balancerID, k.wake.Raise, log)
		}
		if r.proxy != nil {
			r.Err = r.round(ctx, spec, told, certificates, func() { report(spec, r.Status) })
			r.Processes = len(r.proxy.processes)
		}
		if ctx.Err() == nil {
			report(spec, r.Status)
		}
		pause := examineInterval
		if r.Err != nil || spec == nil || spec.Retire {
			pause = retryInterval
		}
		worker.Sleep(ctx, pause, k.wake)
	}
	if r.proxy != nil {
		r.proxy.Close()
	}
}

// rounds is what a Keeper's goroutine remembers.
type rounds struct {
	Status
	proxy *Proxy
	log   *slog.Logger
	// applied is the spec that the serving process has, if that is known.
	applied      *Spec
	awaitedSince time.Time
	diedAt       time.Time
	backoff      time.Duration
}

func (r *rounds) round(ctx context.Context, spec *Spec, told bool, certificates []model.Certificate, stopped func()) (err error) {
	if spec == nil && told {
		return r.remove(ctx)
	}
	served := r.Serves
	var died bool
	if r.Serves, died, err = r.proxy.Examine(ctx); served && !r.Serves {
		stopped()
	}
	if died {
		r.mourn(ctx)
	}
	if !told {
		err = errors.Join(err, r.proxy.Revive(ctx))
		r.Serves = err == nil && r.proxy.serving() != nil
		return err
	} else if spec.Retire {
		finished, retireErr := r.Gone, error(nil)
		if r.Serves, r.applied = false, nil; !finished {
			finished, retireErr = r.proxy.Retire()
		}
		if finished {
			return r.remove(ctx)
		}
		return retireErr
	}
	r.Gone = false
	if err = errors.Join(err, r.proxy.Keep(spec.Balancer, certificates)); err == nil && (spec != r.applied || !r.Serves) {
		err = r.apply(ctx, spec)
	}
	ports, unplugErr := r.proxy.UnplugOthers(ctx, *spec)
	if r.Ports = nil; unplugErr == nil {
		r.Ports = ports
	}
	return cmp.Or(err, unplugErr)
}

// mourn holds back the next start of a proxy that keeps dying.
func (r *rounds) mourn(ctx context.Context) {
	r.log.Warn("a load balancer's HAProxy has died, and is started again")
	if r.backoff = min(max(2*r.backoff, 100*time.Millisecond), steadyAfter); time.Since(r.diedAt) > steadyAfter {
		r.backoff = 0
	}
	worker.Sleep(ctx, r.backoff, nil)
	r.Restarts, r.diedAt, r.applied = r.Restarts+1, time.Now(), nil
}

func (r *rounds) apply(ctx context.Context, spec *Spec) error {
	r.applied = nil
	if spec.Awaited == "" {
		r.awaitedSince = time.Time{}
	} else if r.proxy.Replug(spec.Awaited); r.awaitedSince.IsZero() {
		r.awaitedSince = time.Now()
	}
	if err := r.proxy.Plug(ctx, *spec); err != nil {
		return err
	} else if spec.Awaited != "" && time.Since(r.awaitedSince) > admitTimeout {
		return fmt.Errorf("its port %s is plugged, but carries no traffic", spec.Awaited)
	} else if spec.Awaited != "" {
		return nil
	}
	if err := r.proxy.Apply(ctx, *spec); err != nil {
		return err
	}
	r.Serves, r.Revision, r.applied = true, spec.Balancer.Revision, spec
	return nil
}

func (r *rounds) remove(ctx context.Context) (err error) {
	if !r.Gone {
		err = r.proxy.Remove(ctx)
	}
	r.Serves, r.applied, r.Gone = false, nil, err == nil
	return err
}
