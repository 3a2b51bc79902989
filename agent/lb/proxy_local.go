package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/connsync"
	"neutrino/agent/haproxy"
	"neutrino/agent/manager"
	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// askAgainAfter is the wait before a request to the server that has shown no effect is repeated.
const askAgainAfter = 3 * time.Second

// localProxy is this host's proxy for one load balancer, as the loop knows it.
type localProxy struct {
	keeper *haproxy.Keeper
	stop   func()
	// spec is nil at first, and while the proxy is being removed. So is status until the keeper has first looked.
	spec   *haproxy.Spec
	status *haproxy.Status
	// leftAt is since when it wants no new clients, because its host is no longer the load balancer's.
	leftAt time.Time
	// refusal is why the server last gave no certificates.
	refusal                error
	askedAt, releasedAt    time.Time
	askedFor, releasedWith *model.LoadBalancer
	trouble                worker.Trouble
}

// state says nothing of a proxy that has not been looked at: an earlier agent's may well be serving. It takes nil.
func (own *localProxy) state() (state connsync.Proxy, said bool) {
	if own == nil || own.status == nil || own.spec == nil {
		return state, false
	}
	return connsync.Proxy{Serves: own.status.Serves && own.leftAt.IsZero() && own.spec.Awaited != own.spec.Entry.Port.ID, Revision: own.status.Revision}, true
}

func (own *localProxy) retires(now time.Time) bool {
	return !own.leftAt.IsZero() && now.Sub(own.leftAt) >= hearingTime
}

func (own *localProxy) problem() error {
	switch {
	case own.status == nil || own.status.Err == nil:
		return nil
	case !errors.Is(own.status.Err, haproxy.ErrNoCertificates):
		return fmt.Errorf("its proxy on this host: %w", own.status.Err)
	case own.refusal != nil:
		return fmt.Errorf("its proxy on this host gets no certificates: %w", own.refusal)
	}
	return nil
}

func (d *proxyDriver) localProxy(id string) *localProxy {
	if d.local[id] == nil {
		log := d.env.Log.With("loadbalancer", id)
		ctx, stop := context.WithCancel(d.ctx)
		own := &localProxy{keeper: haproxy.NewKeeper(), stop: stop, trouble: worker.Trouble{Log: log, Message: "a load balancer's proxy is not as it should be"}}
		report := func(spec *haproxy.Spec, status haproxy.Status) {
			d.env.Post(func() { d.takeStatus(id, own, spec, status) })
		}
		d.work.Go(func() { own.keeper.Run(ctx, d.env.Proxies, id, report, log) })
		d.local[id] = own
	}
	return d.local[id]
}

// takeStatus takes what the keeper has made of a spec, which may no longer be the latest.
func (d *proxyDriver) takeStatus(id string, own *localProxy, spec *haproxy.Spec, status haproxy.Status) {
	if d.local[id] != own {
		return
	}
	before, _ := own.state()
	d.metrics.note(id, own.status, status)
	own.status = &status
	own.trouble.Note(own.problem())
	if after, _ := own.state(); after != before || !after.Serves {
		d.news = true
		d.publish()
	}
	switch {
	case spec != own.spec:
	case spec == nil && status.Gone:
		own.stop()
		delete(d.local, id)
		d.metrics.forget(id)
	case spec == nil:
	case errors.Is(status.Err, haproxy.ErrNoCertificates):
		d.fetchCertificates(own)
	case status.Gone:
		d.release(own, nil)
	case status.Ports != nil:
		d.release(own, status.Ports)
	}
}

// fetchCertificates leaves a refusal for the next status to retry, since the load balancer may be gone by then.
func (d *proxyDriver) fetchCertificates(own *localProxy) {
	balancer := own.spec.Balancer
	if own.askedFor == balancer && d.now.Sub(own.askedAt) < askAgainAfter {
		return
	}
	own.askedFor, own.askedAt = balancer, d.now
	d.env.Calls.Put("certificates "+balancer.ID, func(ctx context.Context, caller rpc.Caller) error {
		certificates, err := rpc.GetCertificates.Do(ctx, caller, rpc.ID{ID: balancer.ID})
		if _, refused := errors.AsType[*rpc.RefusedError](err); err != nil && !refused {
			return err
		}
		own.keeper.Give(certificates)
		d.env.Post(func() { own.refusal = err })
		return nil
	})
}

// release gives back the proxy's other ports, which are unplugged by now. The server keeps those that are about to be needed.
func (d *proxyDriver) release(own *localProxy, needed []string) {
	balancer := own.spec.Balancer
	if own.releasedWith == balancer && d.now.Sub(own.releasedAt) < askAgainAfter {
		return
	}
	proxy := ownProxy(balancer, d.env.Replica.Self)
	var ids []string
	for _, port := range proxy.MemberPorts {
		ids = append(ids, port.PortID)
	}
	for _, id := range append(ids, proxy.PortID) {
		if !slices.Contains(needed, id) {
			own.releasedWith, own.releasedAt = balancer, d.now
			manager.Send(d.env, "unplug "+id, rpc.UnplugVIPPort, rpc.ID{ID: id})
		}
	}
}

type proxyMetrics struct {
	up, processes *prometheus.GaugeVec
	restarts      *prometheus.CounterVec
}

func newProxyMetrics(registry prometheus.Registerer) proxyMetrics {
	labels := []string{"loadbalancer"}
	m := proxyMetrics{
		prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "neutrino_lb_proxy_up", Help: "Whether this host's proxy for a load balancer listens and answers."}, labels),
		prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "neutrino_lb_proxy_processes", Help: "Its processes, with those that finish older connections."}, labels),
		prometheus.NewCounterVec(prometheus.CounterOpts{Name: "neutrino_lb_proxy_restarts_total", Help: "Times that it has died."}, labels),
	}
	registry.MustRegister(m.up, m.processes, m.restarts)
	return m
}

func (m proxyMetrics) note(id string, before *haproxy.Status, now haproxy.Status) {
	m.up.WithLabelValues(id).Set(map[bool]float64{true: 1}[now.Serves])
	m.processes.WithLabelValues(id).Set(float64(now.Processes))
	if before != nil {
		now.Restarts -= before.Restarts
	}
	m.restarts.WithLabelValues(id).Add(float64(now.Restarts))
}

func (m proxyMetrics) forget(id string) {
	m.up.DeleteLabelValues(id)
	m.processes.DeleteLabelValues(id)
	m.restarts.DeleteLabelValues(id)
}
