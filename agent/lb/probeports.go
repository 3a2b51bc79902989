package lb

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/plug"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const (
	// probePortRetry is the wait before a step that has shown no effect is tried again.
	probePortRetry = 10 * time.Second
	plugTimeout    = 30 * time.Second
	// probePortLinger is how long one is kept after its last use, for other hosts to learn that and for the sweep to count its connections.
	probePortLinger = time.Second
)

// probePorts keeps one port of this host, with a namespace behind it, on each subnet that
// needs one. Each tick compares what is needed with what exists, so every step repeats safely.
type probePorts struct {
	env manager.Env
	// needed has each load balancer's subnets, and users counts them.
	needed map[string]map[string]bool
	users  map[string]int
	// requested has when the server may be asked again for each subnet's port.
	requested map[string]time.Time
	// refused has why the server last gave none.
	refused map[string]error
	// byID has this host's probe ports, and those that are gone but still plugged.
	byID map[string]*probePort
	// ready has, by subnet, the namespaces whose ports carry traffic.
	ready map[string]*hostnet.Namespace

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	// turn admits one plug or unplug at a time.
	turn sync.Mutex
}

type probePort struct {
	// While busy, a goroutine owns the namespace, and the fingerprint of what it was set up with.
	busy        bool
	namespace   *hostnet.Namespace
	fingerprint string
	// notBefore holds back a retry.
	notBefore time.Time
	usedAt    time.Time
}

func newProbePorts(env manager.Env) *probePorts {
	p := &probePorts{
		env: env, needed: map[string]map[string]bool{}, users: map[string]int{},
		requested: map[string]time.Time{}, refused: map[string]error{}, byID: map[string]*probePort{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// need replaces the subnets that a load balancer needs a port on.
func (p *probePorts) need(balancerID string, subnets map[string]bool) {
	for id := range subnets {
		p.users[id]++
	}
	for id := range p.needed[balancerID] {
		if p.users[id]--; p.users[id] == 0 {
			delete(p.users, id)
			delete(p.requested, id)
		}
	}
	if p.needed[balancerID] = subnets; len(subnets) == 0 {
		delete(p.needed, balancerID)
	}
}

// own returns the port if it is one of this host's probe ports.
func (p *probePorts) own(id string) *model.Port {
	port := p.env.Replica.Ports.Get(nil, id)
	if port == nil || port.DeviceOwner != model.OwnerProbe || port.Host != p.env.Replica.Self {
		return nil
	}
	return port
}

// tick removes nothing until the replica is complete.
func (p *probePorts) tick(now time.Time, complete bool) {
	t, inUse := newTopology(plan.Draft{Replica: p.env.Replica}), map[string]bool{}
	p.ready = map[string]*hostnet.Namespace{}
	for _, id := range t.ProbePorts.Get(nil, state.ProbeID(t.Self, "")) {
		p.byID[id] = cmp.Or(p.byID[id], &probePort{usedAt: now})
	}
	for subnetID := range p.users {
		if port := t.probePort(t.Self, subnetID); port != nil {
			inUse[port.ID] = true
			delete(p.requested, subnetID)
			if namespace := p.keepPlugged(now, port); namespace != nil {
				p.ready[subnetID] = namespace
			}
		} else if !now.Before(p.requested[subnetID]) {
			p.requested[subnetID] = now.Add(probePortRetry)
			p.request(subnetID)
		}
	}
	maps.DeleteFunc(p.refused, func(subnetID string, _ error) bool { return p.requested[subnetID].IsZero() })
	for id, progress := range p.byID {
		port := p.own(id)
		if !complete || inUse[id] || port != nil && p.env.Reports.Relays(port.Number) {
			progress.usedAt = now
		} else if !progress.busy && !now.Before(progress.notBefore) && (port == nil || now.Sub(progress.usedAt) >= probePortLinger) {
			p.release(now, id, progress)
		}
	}
}

// request leaves a refusal for tick to retry, since the subnet may be gone or no longer needed by then.
func (p *probePorts) request(subnetID string) {
	p.env.Calls.Put("plug "+subnetID, func(ctx context.Context, caller rpc.Caller) error {
		_, err := rpc.PlugVIPPort.Do(ctx, caller, rpc.ID{ID: subnetID})
		if _, refused := errors.AsType[*rpc.RefusedError](err); refused {
			p.env.Post(func() {
				if p.refused[subnetID] == nil {
					p.env.Log.Warn("the server gave no port to check members from", "subnet", subnetID, "error", err)
				}
				p.refused[subnetID] = err
			})
			return nil
		}
		return err
	})
}

// keepPlugged returns the port's namespace once it carries traffic.
func (p *probePorts) keepPlugged(now time.Time, port *model.Port) *hostnet.Namespace {
	replica := p.env.Replica
	progress, network := p.byID[port.ID], replica.Networks.Get(nil, port.NetworkID)
	if progress == nil || progress.busy || network == nil {
		return nil
	}
	if progress.namespace != nil && progress.fingerprint == plug.Fingerprint(*port, *network) && replica.Devices.Get(nil, port.ID) != nil {
		progress.notBefore = time.Time{}
		if _, placed := replica.Place(nil, port); placed && port.Status == model.StatusActive {
			return progress.namespace
		}
	} else if !now.Before(progress.notBefore) {
		p.start(now, port.ID, progress, func(ctx context.Context) error {
			return progress.open(ctx, p.env.Plugger, port, network)
		}, nil)
	}
	return nil
}

// release unplugs a port before it gives it back, so that a crash in between leaves no device unaccounted for.
func (p *probePorts) release(now time.Time, id string, progress *probePort) {
	p.start(now, id, progress, func(ctx context.Context) error {
		return errors.Join(p.env.Plugger.Unplug(ctx, id), progress.close())
	}, func() {
		if p.own(id) == nil {
			delete(p.byID, id)
		} else {
			manager.Send(p.env, "unplug "+id, rpc.UnplugVIPPort, rpc.ID{ID: id})
		}
	})
}

// start runs step off the loop, and then succeeded, if it is not nil, on it.
func (p *probePorts) start(now time.Time, id string, progress *probePort, step func(context.Context) error, succeeded func()) {
	progress.busy, progress.notBefore = true, now.Add(probePortRetry)
	p.work.Go(func() {
		p.turn.Lock()
		defer p.turn.Unlock()
		ctx, cancel := context.WithTimeout(p.ctx, plugTimeout)
		defer cancel()
		err := step(ctx)
		p.env.Post(func() {
			if progress.busy = false; err != nil {
				p.env.Log.Warn("cannot plug or unplug a probe port, and will try again", "port", id, "error", err)
			} else if succeeded != nil {
				succeeded()
			}
		})
	})
}

func (p *probePorts) close() {
	p.cancel()
	p.work.Wait()
	for id, progress := range p.byID {
		if err := progress.close(); err != nil {
			p.env.Log.Warn("cannot close a probe port's namespace", "port", id, "error", err)
		}
	}
}

func (p *probePort) open(ctx context.Context, plugger manager.Plugger, port *model.Port, network *model.Network) (err error) {
	if err := p.close(); err != nil {
		return err
	}
	p.fingerprint = plug.Fingerprint(*port, *network)
	p.namespace, err = plugger.Plug(ctx, *port, *network)
	return err
}

func (p *probePort) close() (err error) {
	if p.namespace != nil {
		err = p.namespace.Close()
	}
	p.namespace = nil
	return err
}
