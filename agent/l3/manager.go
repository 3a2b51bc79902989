// Package l3 is the L3 agent: routers, their firewalls, floating IPs, port forwardings and SNAT.
package l3

import (
	"context"
	"errors"
	"slices"
	"time"

	"neutrino/agent/announce"
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/snat"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

type l3Agent struct {
	manager.Base
	env       manager.Env
	announcer *announce.Announcer
	roles     *announce.Roles
	resolver  *resolver
	conflicts conflictDetector
	fragments *fragmentHolder
	snat      *snat.Keeper
	// served is what each written object adds to the heartbeat's counts.
	served            map[state.Ref]counts
	externalNetworkID string
	// severalExternalNetworks stops the call for it, since the server logs each refusal.
	severalExternalNetworks bool
}

type counts struct{ routers, gateways, interfaces, floatingIPs int }

// New returns the manager. It starts no goroutine.
func New(env manager.Env) manager.Manager {
	return &l3Agent{
		env: env, announcer: announce.New(env), resolver: newResolver(env), snat: snat.NewKeeper(env),
		fragments: &fragmentHolder{env: env, held: newHeldFrames(), datagrams: map[loader.FragmentKey]*datagram{}},
		served:    map[state.Ref]counts{}, roles: announce.NewRoles(env, rpc.UpdateHARoutersStates),
	}
}

func (*l3Agent) Plan(replica *state.Replica, view *state.View, object state.Ref) *plan.Plan {
	switch object.Kind {
	case rpc.KindRouter:
		return planner{plan.NewDraft(replica, view)}.router(replica.Routers.Get(view, object.ID))
	case rpc.KindPort:
		if port := replica.Ports.Get(view, object.ID); port.Involves(replica.Self) || len(port.FloatingIPs)+len(port.Forwardings)+len(port.SNAT) > 0 {
			return planner{plan.NewDraft(replica, view)}.port(port)
		}
	}
	return nil
}

func (m *l3Agent) Applied(outcomes []plan.Outcome) {
	m.announcer.Applied(outcomes)
	m.snat.Applied(outcomes)
	p := planner{plan.Draft{Replica: m.env.Replica}}
	for _, outcome := range outcomes {
		object, failed := outcome.Object, outcome.Err != nil
		if errors.Is(outcome.Err, plan.ErrNotFetched) {
			continue
		}
		if object.Kind == rpc.KindRouter && !failed {
			m.resolver.routerApplied(p, object.ID)
		}
		var served counts
		if router := p.Routers.Get(nil, object.ID); object.Kind == rpc.KindRouter && router != nil {
			served = m.routerApplied(p, router, failed)
			m.introduce(p, router)
			announces, _ := p.role(router)
			m.roles.Set(router.ID, slices.Contains(router.GatewayHosts, p.Self), !failed && announces)
		} else if object.Kind == rpc.KindRouter {
			m.roles.Set(object.ID, false, false)
		} else if port := p.Ports.Get(nil, object.ID); object.Kind == rpc.KindPort && port != nil {
			served = m.portApplied(p, port, failed)
		}
		if m.served[object] = served; served == (counts{}) {
			delete(m.served, object)
		}
	}
}

// introduce announces the interfaces that are coming into service where no gateway host does.
func (m *l3Agent) introduce(p planner, router *model.Router) {
	for _, port := range p.attachments(router) {
		if port.Status != model.StatusActive && !port.network.Type.IsPhysical() && p.leads(router) {
			group := port.gatewayGroup()
			for _, address := range group.Addresses {
				m.announcer.Introduce(address, group.MAC)
			}
		}
	}
}

func (m *l3Agent) State() model.AgentState {
	var total counts
	for _, served := range m.served {
		total.routers += served.routers
		total.gateways += served.gateways
		total.interfaces += served.interfaces
		total.floatingIPs += served.floatingIPs
	}
	return model.AgentState{
		AgentType: model.AgentL3, Binary: "neutron-l3-agent", Topic: "l3_agent",
		Configurations: map[string]any{
			"agent_mode": "dvr_snat", "interface_driver": "ebpf", "handle_internal_only_routers": true,
			"external_network_bridge": "", "gateway_external_network_id": m.externalNetworkID,
			"routers": total.routers, "ex_gw_ports": total.gateways,
			"interfaces": total.interfaces, "floating_ips": total.floatingIPs,
		},
	}
}

func (m *l3Agent) Tick(now time.Time) {
	m.announcer.Tick(now)
	m.roles.Tick()
	m.resolver.tick(now)
	m.conflicts.tick(m.resolver, now)
	m.fragments.tick(now)
	m.snat.Tick(now)
}

func (m *l3Agent) Punt(punt loader.Punt) {
	switch punt.Kind {
	case loader.PuntNeighborWanted, loader.PuntSenderWanted, loader.PuntReceiverWanted:
		m.resolver.wanted(punt)
	case loader.PuntNeighborLearnt:
		m.resolver.learnt(punt.About)
	case loader.PuntSNATLow:
		m.snat.Taking(punt)
	case loader.PuntFragment:
		m.fragments.hold(punt)
	}
}

// Synced makes Neutron's start-up calls, whose answers may have changed.
func (m *l3Agent) Synced() {
	m.roles.Resend()
	manager.Ask(m.env, "services", rpc.GetServicePluginList, rpc.None{}, func(services []string) {
		if !slices.Contains(services, rpc.ServiceRouter) {
			m.env.Log.Warn("the server offers no routers: check its version", "services", services)
		}
	})
	if m.severalExternalNetworks {
		return
	}
	m.env.Calls.Put("external network", func(ctx context.Context, caller rpc.Caller) error {
		id, err := rpc.GetExternalNetworkID.Do(ctx, caller, rpc.None{})
		// The server refuses to pick one of several, and we serve them all.
		if refused := (*rpc.RefusedError)(nil); err != nil && !errors.As(err, &refused) {
			return err
		}
		m.env.Post(func() { m.externalNetworkID, m.severalExternalNetworks = id, err != nil })
		return nil
	})
}
