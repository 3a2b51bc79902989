// Package l2 is the Open vSwitch agent: it plans hosts, networks, ports and security
// groups, binds the ports that are plugged, reports their status, and tells workloads
// their configuration.
package l2

import (
	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Sender transmits a frame on a device, as hostnet.Sender does.
type Sender interface {
	Send(ifindex int, frame []byte, mark uint32) error
}

// Manager implements manager.Manager.
type Manager struct {
	manager.Base
	env            manager.Env
	bridgeMappings map[string]string
	// failed are the objects whose entries are not written.
	failed    map[state.Ref]error
	reports   map[string]sentReport
	outbox    outbox
	workloads workloads
}

// New returns the manager of a host with these bridges, by physical network.
func New(env manager.Env, bridgeMappings map[string]string, sender Sender) *Manager {
	if bridgeMappings == nil {
		bridgeMappings = map[string]string{}
	}
	return &Manager{
		env: env, bridgeMappings: bridgeMappings, failed: map[state.Ref]error{}, reports: map[string]sentReport{},
		outbox:    outbox{waiting: map[string]report{}},
		workloads: workloads{env: env, sender: sender, byPort: map[string]*workload{}, byDevice: map[int]*workload{}, inherited: inheritedRouters(env)},
	}
}

// State implements manager.Manager.
func (m *Manager) State() model.AgentState {
	replica := m.env.Replica
	configurations := map[string]any{
		"bridge_mappings": m.bridgeMappings, "devices": replica.Plugs.Len(), "tunnel_types": []model.TunnelType{},
		"l2_population": true, "arp_responder_enabled": true, "enable_distributed_routing": true,
	}
	if wiring := replica.Wiring.Get(nil, replica.Self); wiring != nil {
		configurations["tunneling_ip"] = wiring.TunnelIP
		if wiring.TunnelType != "" {
			configurations["tunnel_types"] = []model.TunnelType{wiring.TunnelType}
		}
	}
	return model.AgentState{AgentType: model.AgentL2, Binary: "neutron-openvswitch-agent", Topic: "N/A", Configurations: configurations}
}

// Plan implements plan.Planner.
func (*Manager) Plan(replica *state.Replica, view *state.View, object state.Ref) *plan.Plan {
	p := planner{plan.NewDraft(replica, view)}
	switch object.Kind {
	case state.KindWiring:
		p.wiring()
	case rpc.KindHost:
		p.host(object.ID)
	case rpc.KindNetwork:
		p.network(object.ID)
	case rpc.KindPort:
		p.port(object.ID)
	case rpc.KindGroup:
		p.group(object.ID)
	case rpc.KindAddressGroup:
		p.addressGroup(object.ID)
	case state.KindPlug:
		// It owns no entries, but its outcome is when the port's status is looked at.
	default:
		return nil
	}
	return p.Plan
}

type planner struct{ plan.Draft }

// Applied implements manager.Manager.
func (m *Manager) Applied(outcomes []plan.Outcome) {
	var ports []string
	sharedChanged := false
	for _, outcome := range outcomes {
		object := outcome.Object
		if object.Kind == rpc.KindPort || object.Kind == state.KindPlug {
			ports = append(ports, object.ID)
		} else if (m.failed[object] == nil) != (outcome.Err == nil) {
			sharedChanged = true
		}
		if m.failed[object] = outcome.Err; outcome.Err == nil {
			delete(m.failed, object)
		}
	}
	if sharedChanged {
		ports = append(ports, m.env.Replica.Plugs.IDs()...)
	}
	for _, id := range ports {
		m.review(id)
		m.workloads.review(id)
	}
}
