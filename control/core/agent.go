package core

import (
	"maps"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Agent is one of a host's three managers. Only a heartbeat creates one.
type Agent struct {
	engine.Meta
	Note         string          `json:"description,omitempty" api:"update,null"`
	Type         model.AgentType `json:"agent_type"`
	Binary       string          `json:"binary"`
	Topic        string          `json:"topic"`
	Host         string          `json:"host" api:"key"`
	AdminStateUp bool            `json:"admin_state_up" api:"update"`
	Zone         string          `json:"availability_zone" api:"null"`
	RegisteredAt AgentTime       `json:"created_at"`
	StartedAt    AgentTime       `json:"started_at"`

	Alive          bool      `json:"alive,omitempty" api:"derived"`
	HeardAt        AgentTime `json:"heartbeat_timestamp,omitzero" api:"derived"`
	Configurations Object    `json:"configurations,omitempty" api:"derived"`

	// Abilities are the physical networks of an l2 agent, and the drivers of an lb agent.
	Abilities        []string            `json:"abilities,omitempty" api:"hidden"`
	ResourceVersions map[string][]string `json:"resource_versions,omitempty" api:"hidden"`
	Features         []model.Feature     `json:"features,omitempty" api:"hidden"`
	DisabledAt       time.Time           `json:"disabled_at,omitzero" api:"hidden"`
}

// AgentTime is seconds since 1970, written as Neutron writes agents' times and no others.
type AgentTime struct{ unix int64 }

// MarshalText implements encoding.TextMarshaler.
func (t AgentTime) MarshalText() ([]byte, error) {
	return []byte(time.Unix(t.unix, 0).UTC().Format(time.DateTime)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *AgentTime) UnmarshalText(text []byte) error {
	parsed, err := time.Parse(time.DateTime, string(text))
	t.unix = parsed.Unix()
	return err
}

// Agents are visible only to admins.
var Agents = engine.Declare[Agent](engine.Spec{
	Singular: "agent", AdminOnly: true, Omit: []string{"name", "project_id", "tags", "revision_number", "updated_at"},
})

var agentRules = engine.Rules[Agent]{
	Create: func(*Tx, *Agent, Input) error {
		return engine.BadRequest("An agent registers itself: run neutrino agent on the host.")
	},
	Update: func(tx *Tx, old, next *Agent, _ Input) error {
		if old.AdminStateUp && !next.AdminStateUp {
			next.DisabledAt = tx.Now
		}
		return nil
	},
	Expand: expandAgent,
}

func expandAgent(tx *Tx, agent *Agent) error {
	beat, err := heartbeats.Maybe(tx, agent.ID)
	if err != nil || beat == nil {
		return err
	}
	service, err := readUptime(tx)
	if err != nil {
		return err
	}
	agent.Alive = service.silence(beat.At, tx.Now) < ConfigOf(tx).AgentDownTime
	agent.HeardAt, agent.Configurations = AgentTime{beat.At.Unix()}, beat.Configurations
	return nil
}

// agentOn returns nil if the host has no agent of the type.
func agentOn(tx *Tx, host string, agentType model.AgentType) (*Agent, error) {
	agents, err := Agents.Find(tx, "host", host)
	for _, agent := range agents {
		if agent.Type == agentType {
			return agent, nil
		}
	}
	return nil, err
}

// hostsLacking returns the hosts whose L3 agent does not have a feature. A dead agent counts, since its programs go on.
func hostsLacking(tx *Tx, feature model.Feature) (names []string, err error) {
	agents, err := Agents.All(tx)
	for _, agent := range agents {
		if agent.Type == model.AgentL3 && !slices.Contains(agent.Features, feature) {
			names = append(names, agent.Host)
		}
	}
	return sortedSet(names), err
}

// areAgentsSynced reports whether no agent of a type was still starting at its last heartbeat.
func areAgentsSynced(tx *Tx, agentType model.AgentType) (bool, error) {
	agents, err := Agents.All(tx)
	for _, agent := range agents {
		if beat, err := heartbeats.Maybe(tx, agent.ID); err != nil || agent.Type == agentType && beat != nil && beat.Unsynced {
			return false, err
		}
	}
	return err == nil, err
}

func isAgentAlive(tx *Tx, host string, agentType model.AgentType) (bool, error) {
	agent, err := agentOn(tx, host, agentType)
	if agent == nil {
		return false, err
	}
	err = expandAgent(tx, agent)
	return agent.Alive, err
}

func agentChanged(tx *Tx, before, after *Agent) error {
	switch {
	case after == nil:
		return agentDeleted(tx, before)
	case before != nil && before.AdminStateUp != after.AdminStateUp:
		tx.Log(rpc.HostScope(after.Host), rpc.AgentUpdated, string(after.Type))
		return rescheduleHost(tx, after)
	}
	return nil
}

// agentDeleted does what Neutron's before-delete event does, in the same transaction:
// the agent's work moves, and a host's last agent takes the host with it.
func agentDeleted(tx *Tx, agent *Agent) error {
	if err := heartbeats.Delete(tx, agent.ID); err != nil {
		return err
	}
	if err := rescheduleHost(tx, agent); err != nil {
		return err
	}
	if other, err := Agents.First(tx, "host", agent.Host); err != nil || other != nil {
		return err
	}
	return forgetHost(tx, agent.Host)
}

// zonesOf maps the zones of one type of agent to whether any agent there is enabled.
func zonesOf(tx *Tx, agentType model.AgentType) (map[string]bool, error) {
	agents, err := Agents.All(tx)
	zones := map[string]bool{}
	for _, agent := range agents {
		if agent.Type == agentType {
			zones[agent.Zone] = zones[agent.Zone] || agent.AdminStateUp
		}
	}
	return zones, err
}

func listZones(tx *Tx) (any, error) {
	zones, err := zonesOf(tx, model.AgentL3)
	shown := []Object{}
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		state := "unavailable"
		if zones[name] {
			state = "available"
		}
		shown = append(shown, Object{"name": name, "resource": "router", "state": state})
	}
	return Object{"availability_zones": shown}, err
}
