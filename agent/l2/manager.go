// Package l2 is the Open vSwitch agent: it plans hosts, networks, ports and security
// groups, binds the ports that are plugged, reports their status, and tells guests
// their configuration.
package l2

import (
	"neutrino/agent/apply"
	"neutrino/agent/manager"
	"neutrino/agent/state"
	"neutrino/control/model"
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
	failed  map[state.Ref]error
	reports map[string]sentReport
	outbox  outbox
	guests  guests
}

// New returns the manager of a host with these bridges, by physical network.
func New(env manager.Env, bridgeMappings map[string]string, sender Sender) *Manager {
	if bridgeMappings == nil {
		bridgeMappings = map[string]string{}
	}
	return &Manager{
		env: env, bridgeMappings: bridgeMappings, failed: map[state.Ref]error{}, reports: map[string]sentReport{},
		outbox: outbox{waiting: map[string]report{}}, guests: newGuests(env, sender),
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

// Plan implements state.Planner.
func (*Manager) Plan(replica *state.Replica, view *state.View, object state.Ref) (*apply.Entries, error) {
	if !replica.Has(object) {
		return nil, nil
	}
	p := planner{replica, view}
	switch object.Kind {
	case state.KindWiring:
		return p.wiring()
	case state.KindHost:
		return p.host(object.ID), nil
	case state.KindNetwork:
		return p.network(object.ID)
	case state.KindPort:
		return p.port(object.ID)
	case state.KindGroup:
		return p.group(object.ID)
	case state.KindPlug:
		// It owns no entries, but its outcome is when the port's status is looked at.
		return &apply.Entries{}, nil
	default:
		return nil, nil
	}
}

// planner reads the replica for one plan.
type planner struct {
	*state.Replica
	view *state.View
}

// Applied implements manager.Manager.
func (m *Manager) Applied(outcomes []manager.Outcome) {
	var ports []string
	sharedChanged := false
	for _, outcome := range outcomes {
		object := outcome.Object
		if object.Kind == state.KindPort || object.Kind == state.KindPlug {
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
		m.guests.review(id)
	}
}
