package lb

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/agent/connsync"
	"neutrino/agent/gateway/election"
	"neutrino/agent/hostnet"
	"neutrino/agent/manager"
	"neutrino/agent/probe"
	"neutrino/control/model"
)

// monitors runs this host's share of the health checks. A verdict takes effect here, and goes to the server
// and straight to the hosts that pick members. While this host doubts its own links, it tells nobody.
type monitors struct {
	env   manager.Env
	ports *probePorts
	// wanted is by load balancer.
	wanted map[string][]checkedMember
	// running has the members that the prober was last given, and
	// namespaces is where their checks run. changed means that wanted has changed since.
	running    map[string]runningCheck
	namespaces map[string]*hostnet.Namespace
	changed    bool
	// doubts are by the links that running checks depend on. untold means that the other hosts lack a verdict.
	doubts map[election.Link]bool
	untold bool
	reporting
	healthy *prometheus.GaugeVec

	targets chan []probe.Target
	done    chan struct{}
}

type runningCheck struct {
	checkedMember
	balancerID string
}

func newMonitors(env manager.Env, ports *probePorts) *monitors {
	m := &monitors{
		env: env, ports: ports, wanted: map[string][]checkedMember{}, doubts: map[election.Link]bool{},
		reporting: reporting{unreported: map[string]model.Status{}, withheld: map[string]time.Time{}, repeated: map[string]time.Time{}},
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
		if own := m.env.Replica.Health.Get(nil, member.MemberID); own != nil && *own != member.Health && !member.secondOpinion && !m.doubted(member.link) {
			m.repeat(member.MemberID, *own)
		}
	}
	if len(m.unreported) > waiting {
		m.report()
	}
}

// doubted stays true until the checks that the doubt has spoilt are stopped.
func (m *monitors) doubted(link election.Link) bool {
	if !m.doubts[link] && m.env.Checkers.Doubts(link) {
		m.doubts[link], m.untold = true, true
	}
	return m.doubts[link]
}

func (m *monitors) tick() {
	m.endWithholding()
	spoilt := map[election.Link]bool{}
	for link := range m.doubts {
		if m.doubted(link) && !m.env.Checkers.Doubts(link) {
			spoilt[link] = true
		}
	}
	if len(m.targets) == 0 && (m.changed || len(spoilt) > 0 || !maps.Equal(m.namespaces, m.ports.ready)) {
		m.setTargets(spoilt)
	}
	if m.untold {
		m.tell()
	}
}

// setTargets leaves out, for one tick, the members on spoilt links and those whose duty has moved. They then start from what other hosts have found.
func (m *monitors) setTargets(spoilt map[election.Link]bool) {
	var targets []probe.Target
	previous, doubts := m.running, map[election.Link]bool{}
	m.running, m.namespaces, m.changed, m.untold = map[string]runningCheck{}, m.ports.ready, false, true
	for balancerID, members := range m.wanted {
		for _, member := range members {
			if member.Namespace = m.namespaces[member.subnetID]; member.Namespace == nil {
				continue
			} else if last, ran := previous[member.MemberID]; spoilt[member.link] || ran && last.secondOpinion != member.secondOpinion {
				m.changed = true
				continue
			}
			member.Health = *cmp.Or(m.env.Replica.HeardHealth.Get(nil, member.MemberID), &member.Health)
			targets, m.running[member.MemberID] = append(targets, member.Target), runningCheck{member, balancerID}
			doubts[member.link] = m.doubts[member.link]
			// The prober reports only changes, so its initial health is this host's verdict too.
			if _, ran := previous[member.MemberID]; !ran && member.Health != "" {
				m.record(member.MemberID, member.Health)
			}
		}
	}
	for id, check := range previous {
		if _, runs := m.running[id]; !runs {
			m.env.Replica.Health.Set(id, nil)
			m.healthy.DeleteLabelValues(check.balancerID, id)
			delete(m.unreported, id)
			delete(m.repeated, id)
		}
	}
	m.doubts = doubts
	m.targets <- targets
}

func (m *monitors) tell() {
	all := map[string]connsync.Verdicts{}
	for id, check := range m.running {
		if health := m.env.Replica.Health.Get(nil, id); health != nil && !m.doubted(check.link) {
			if all[check.balancerID] == nil {
				all[check.balancerID] = connsync.Verdicts{}
			}
			all[check.balancerID][check.number] = *health == model.StatusOnline
		}
	}
	m.untold = false
	m.env.Checkers.TellVerdicts(all)
}

func (m *monitors) takeVerdict(verdict probe.Verdict) {
	check, runs := m.running[verdict.MemberID]
	if !runs {
		return
	}
	m.record(verdict.MemberID, verdict.Health)
	if check.secondOpinion || m.doubted(check.link) {
		return
	} else if verdict.Health == model.StatusError {
		m.env.Log.Info("a member fails its health monitor", "member", verdict.MemberID, "reason", verdict.Reason)
	}
	m.unreported[verdict.MemberID] = verdict.Health
	m.report()
}

func (m *monitors) record(memberID string, health model.Status) {
	m.env.Replica.Health.Set(memberID, &health)
	if m.untold = true; m.running[memberID].secondOpinion {
		if health == model.StatusError {
			m.env.Replica.Health.Set(memberID, nil)
		}
		return
	}
	if gauge := m.healthy.WithLabelValues(m.running[memberID].balancerID, memberID); health == model.StatusOnline {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
}
