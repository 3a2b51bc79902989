package lb

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/probe"
	"neutrino/control/model"
)

// monitors runs this host's share of the health checks. A verdict goes straight to the
// server, and into the replica, so that it takes effect here even while the server is away.
type monitors struct {
	env   manager.Env
	ports *probePorts
	// wanted is by load balancer.
	wanted map[string][]checkedMember
	// running maps the members that the prober was last given to their load balancers, and
	// namespaces is where their checks run. changed means that wanted has changed since.
	running    map[string]string
	namespaces map[string]*hostnet.Namespace
	changed    bool
	reporting
	healthy *prometheus.GaugeVec

	targets chan []probe.Target
	done    chan struct{}
}

func newMonitors(env manager.Env, ports *probePorts) *monitors {
	m := &monitors{
		env: env, ports: ports, wanted: map[string][]checkedMember{},
		reporting: reporting{unreported: map[string]model.Status{}, withheld: map[string]time.Time{}},
		targets:   make(chan []probe.Target, 1), done: make(chan struct{}),
		healthy: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "neutrino_lb_member_healthy", Help: "Whether a member that this host probes passes its health monitor.",
		}, []string{"loadbalancer", "member"}),
	}
	env.Metrics.MustRegister(m.healthy)
	go m.probe()
	return m
}

// probe is the goroutine that owns the prober.
func (m *monitors) probe() {
	defer close(m.done)
	prober := probe.New()
	for open := true; open; {
		var targets []probe.Target
		select {
		case verdict := <-prober.Verdicts:
			m.env.Post(func() { m.takeVerdict(verdict) })
		case targets, open = <-m.targets:
			// Closing the channel yields no targets, which stops every check.
			if err := prober.Set(targets); err != nil {
				m.env.Log.Warn("cannot check some members", "error", err)
			}
		}
	}
}

func (m *monitors) close() {
	close(m.targets)
	<-m.done
}

// watch replaces a load balancer's members. It repeats the verdicts that the server does not show, as after a restore.
func (m *monitors) watch(balancerID string, members []checkedMember) {
	m.changed = m.changed || !slices.EqualFunc(m.wanted[balancerID], members, func(a, b checkedMember) bool {
		a.Health = b.Health
		return a == b
	})
	if m.wanted[balancerID] = members; len(members) == 0 {
		delete(m.wanted, balancerID)
	}
	waiting := len(m.unreported)
	for _, member := range members {
		if own := m.env.Replica.Health.Get(nil, member.MemberID); own != nil && *own != member.Health {
			m.unreported[member.MemberID] = *own
		}
	}
	if len(m.unreported) > waiting {
		m.report()
	}
}

func (m *monitors) tick() {
	m.endWithholding()
	if len(m.targets) > 0 || !m.changed && maps.Equal(m.namespaces, m.ports.ready) {
		return
	}
	var targets []probe.Target
	previous := m.running
	m.running, m.namespaces, m.changed = map[string]string{}, m.ports.ready, false
	for balancerID, members := range m.wanted {
		for _, member := range members {
			if member.Namespace = m.namespaces[member.subnetID]; member.Namespace == nil {
				continue
			}
			targets, m.running[member.MemberID] = append(targets, member.Target), balancerID
			// The prober reports only changes, so its initial health is this host's verdict too.
			if previous[member.MemberID] == "" && member.Health != "" {
				m.record(member.MemberID, member.Health)
			}
		}
	}
	for id, balancerID := range previous {
		if m.running[id] == "" {
			m.env.Replica.Health.Set(id, nil)
			m.healthy.DeleteLabelValues(balancerID, id)
			delete(m.unreported, id)
		}
	}
	m.targets <- targets
}

func (m *monitors) takeVerdict(verdict probe.Verdict) {
	if m.running[verdict.MemberID] == "" {
		return
	}
	if verdict.Health == model.StatusError {
		m.env.Log.Info("a member fails its health monitor", "member", verdict.MemberID, "reason", verdict.Reason)
	}
	m.record(verdict.MemberID, verdict.Health)
	m.unreported[verdict.MemberID] = verdict.Health
	m.report()
}

func (m *monitors) record(memberID string, health model.Status) {
	m.env.Replica.Health.Set(memberID, &health)
	if gauge := m.healthy.WithLabelValues(m.running[memberID], memberID); health == model.StatusOnline {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
}
