// Package lb is the load balancer agent. Every host deploys the load balancers that its
// ports can reach. The first host that one is scheduled to leads it, and reports the statuses.
// It and the second check the members, and relay to those that are not Neutrino's ports.
package lb

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"neutrino/agent/announce"
	"neutrino/agent/conntrack"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// relayTimeout is how long a load balancer may stay pending without its probe port.
const relayTimeout = 30 * time.Second

type lbAgent struct {
	manager.Base
	env        manager.Env
	drivers    map[string]Driver
	announcer  *announce.Announcer
	roles      *announce.Roles
	ports      *probePorts
	monitors   *monitors
	statistics *statistics

	// deployed has each load balancer as it was last written, and memo its last schedules.
	deployed map[string]*model.LoadBalancer
	memo     map[string]schedules
	// led has those that this host leads, each with the failure of its plan.
	led map[string]error
	// awaitingRelay has the deadline of each load balancer that lacks only a probe port.
	awaitingRelay map[string]time.Time
	synced        bool
	now           time.Time
}

// New returns the manager, which the caller must Close.
func New(env manager.Env) manager.Manager {
	m := &lbAgent{
		env: env, drivers: map[string]Driver{model.ProviderEBPF: ebpfDriver{}, model.ProviderHAProxy: newProxyDriver(env)},
		announcer: announce.New(env), ports: newProbePorts(env), now: time.Now(), roles: announce.NewRoles(env, rpc.UpdateHALoadBalancersStates),
		deployed: map[string]*model.LoadBalancer{}, memo: map[string]schedules{}, led: map[string]error{}, awaitingRelay: map[string]time.Time{},
	}
	m.statistics = newStatistics(env, m.deployed)
	m.monitors = newMonitors(env, m.ports)
	return m
}

func (m *lbAgent) Plan(replica *state.Replica, view *state.View, object state.Ref) *plan.Plan {
	if object.Kind != rpc.KindBalancer {
		return nil
	}
	draft, balancer := plan.NewDraft(replica, view), replica.Balancers.Get(view, object.ID)
	driver := m.drivers[balancer.Provider]
	if driver == nil {
		draft.Fail(fmt.Errorf("this agent has no driver for provider %q: upgrade it, or use provider %s", balancer.Provider, model.ProviderEBPF))
		// Every provider's VIP and listeners have the same keys.
		driver = m.drivers[model.ProviderEBPF]
	}
	m.memo[balancer.ID] = planBalancer(draft, balancer, driver, m.memo[balancer.ID])
	return draft.Plan
}

func (m *lbAgent) Removing(object state.Ref) {
	if m.deployed[object.ID] != nil {
		m.statistics.leaving(object.ID, m.now)
	}
	for _, driver := range m.drivers {
		driver.Undeploy(object.ID)
	}
	delete(m.deployed, object.ID)
	delete(m.memo, object.ID)
}

// disabled keeps this host from leading or announcing anything. It goes on balancing for its own ports.
func (m *lbAgent) disabled() bool { return m.env.Replica.IsDisabled(nil, model.AgentLB) }

func (m *lbAgent) Applied(outcomes []plan.Outcome) {
	m.announcer.Applied(outcomes)
	m.statistics.flushed()
	for _, outcome := range outcomes {
		id := outcome.Object.ID
		balancer := m.env.Replica.Balancers.Get(nil, id)
		if balancer == nil {
			m.env.WatchConnections(id, conntrack.Balancer{})
		} else if outcome.Err == nil {
			m.deployed[id] = balancer
			m.drivers[balancer.Provider].Deploy(balancer)
			watched := conntrack.BalancerOf(outcome.Entries)
			watched.Checkers = checkersOf(m.env.Replica, balancer)
			watched.Relays = relaysOf(m.env.Replica, balancer, tables.Members.Rows(outcome.Entries))
			m.env.WatchConnections(id, watched)
		}
		m.roles.Set(id, balancer != nil && slices.Contains(balancer.Hosts, m.env.Replica.Self), outcome.Err == nil && m.active(balancer))
		serving := balancer != nil && !m.disabled()
		if serving && leader(balancer) == m.env.Replica.Self {
			m.lead(balancer, outcome.Err)
			continue
		}
		if _, led := m.led[id]; led {
			manager.Send(m.env, statusKey(id), rpc.PoolDestroyed, rpc.ID{ID: id})
		}
		delete(m.led, id)
		delete(m.awaitingRelay, id)
		var asked needs
		if serving {
			asked = needsOf(m.env.Replica, balancer, m.env.Proxies)
		}
		m.ports.need(id, asked.subnets)
		m.monitors.watch(id, asked.probed)
	}
}

// active reports whether this host announces the VIP or, if it needs no announcing, leads.
func (m *lbAgent) active(balancer *model.LoadBalancer) bool {
	if balancer == nil {
		return false
	}
	replica := m.env.Replica
	if network := replica.Networks.Get(nil, balancer.VIPNetworkID); network != nil && network.Type.IsPhysical() {
		return replica.GatewayRole(nil, loader.NewAddressKey(network.VNI, balancer.VIP)).Announce
	}
	return !m.disabled() && leader(balancer) == replica.Self
}

func statusKey(id string) string { return "load balancer " + id }

// lead does the leader's part, and reports the status if the server believes otherwise.
func (m *lbAgent) lead(balancer *model.LoadBalancer, failure error) {
	id := balancer.ID
	needs := needsOf(m.env.Replica, balancer, m.env.Proxies)
	m.led[id] = failure
	m.ports.need(id, needs.subnets)
	m.monitors.watch(id, needs.probed)
	deadline, waiting := m.awaitingRelay[id]
	delete(m.awaitingRelay, id)
	inForce := false
	if failure == nil {
		inForce, failure = m.drivers[balancer.Provider].Progress(balancer)
	}
	switch {
	case errors.Is(failure, plan.ErrNotFetched):
	case failure != nil || needs.invalid != nil:
		if balancer.ProvisioningStatus != model.StatusError {
			m.reportError(id, errors.Join(failure, needs.invalid))
		}
	case balancer.ProvisioningStatus == model.StatusActive:
	case needs.lacksRelay && balancer.ProvisioningStatus == model.StatusError:
	case needs.lacksRelay && waiting:
		m.awaitingRelay[id] = deadline
	case needs.lacksRelay:
		m.awaitingRelay[id] = m.now.Add(relayTimeout)
	case inForce:
		manager.Send(m.env, statusKey(id), rpc.PoolDeployed, rpc.Deployed{LoadBalancerID: id, Revision: balancer.Revision})
	}
}

func (m *lbAgent) reportError(id string, cause error) {
	m.env.Log.Warn("a load balancer goes to ERROR", "loadbalancer", id, "error", cause)
	manager.Send(m.env, statusKey(id), rpc.UpdateStatus, []rpc.StatusUpdate{{ObjectType: rpc.ObjectVIP, ObjectID: id, Status: model.StatusError}})
}

func (m *lbAgent) State() model.AgentState {
	available := slices.DeleteFunc(slices.Sorted(maps.Keys(m.drivers)), func(name string) bool { return m.drivers[name].Available() != nil })
	return model.AgentState{
		AgentType: model.AgentLB, Binary: "neutron-lbaas-agent", Topic: "n-lbaas_agent",
		Configurations: map[string]any{"device_drivers": available, "instances": len(m.deployed)},
	}
}

func (m *lbAgent) Problems() map[state.Ref]string {
	problems := map[state.Ref]string{}
	for subnetID, err := range m.ports.refused {
		problems[state.Ref{Kind: "subnet", ID: subnetID}] = fmt.Sprintf(
			"this host has no probe port there, so it can neither check nor relay to members, nor take that over: free one of its addresses (%v)", err)
	}
	for _, driver := range m.drivers {
		for id, err := range driver.Problems() {
			problems[state.Ref{Kind: rpc.KindBalancer, ID: id}] = err.Error()
		}
	}
	return problems
}

func (m *lbAgent) Tick(now time.Time) {
	m.now = now
	m.announcer.Tick(now)
	m.roles.Tick()
	m.ports.tick(now, m.synced)
	if findings := m.env.Checkers.TakeFindings(now); findings != nil {
		takeFindings(m.env.Replica, findings)
	}
	for _, driver := range m.drivers {
		for _, id := range driver.Tick(now) {
			// A later revision has yet to be planned, and is judged then.
			if failure, led := m.led[id]; led && m.deployed[id] != nil && m.deployed[id] == m.env.Replica.Balancers.Get(nil, id) {
				m.lead(m.deployed[id], failure)
			}
		}
	}
	m.monitors.tick()
	m.statistics.tick(now)
	for id, deadline := range m.awaitingRelay {
		if now.After(deadline) {
			delete(m.awaitingRelay, id)
			m.reportError(id, errors.New("no probe port came up to reach its outside members: check that their subnet has a free address, and that this host has a link to it"))
		}
	}
}

func (m *lbAgent) Synced() {
	m.synced = true
	m.roles.Resend()
	for _, driver := range m.drivers {
		driver.RemoveOrphans()
	}
	m.statistics.resend()
}

func (m *lbAgent) Close() {
	m.monitors.close()
	m.ports.close()
	for _, driver := range m.drivers {
		driver.Close()
	}
}
