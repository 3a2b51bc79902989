package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Neutron's defaults.
const (
	DefaultAgentDownTime   = 75 * time.Second
	DefaultRescheduleAfter = DefaultAgentDownTime
	defaultZone            = "nova"
)

var agentTypes = []model.AgentType{model.AgentL2, model.AgentL3, model.AgentLB}

// heartbeat is stored apart from its Agent, so that it need not queue behind other writes.
type heartbeat struct {
	AgentID        string    `json:"agent_id"`
	At             time.Time `json:"at"`
	Configurations Object    `json:"configurations"`
	Unsynced       bool      `json:"unsynced,omitempty"`
}

var heartbeats = store.Table[heartbeat]{Kind: "heartbeat", ID: func(h *heartbeat) string { return h.AgentID }}

// CreateOrUpdateAgent takes a heartbeat. news says that the scheduler should run.
// The heartbeat counts at once. Only the answer to one that changes the agent waits for the writer.
func (c *Core) CreateOrUpdateAgent(ctx context.Context, host string, state model.AgentState) (reply rpc.StateReply, news bool, err error) {
	if !slices.Contains(agentTypes, state.AgentType) {
		return reply, false, fmt.Errorf("the agent type %q is unknown: upgrade the server before its agents", state.AgentType)
	}
	if len(state.Binary) > engine.MaxTextLength || len(state.Topic) > engine.MaxTextLength || len(state.AvailabilityZone) > engine.MaxTextLength {
		return reply, false, fmt.Errorf("an agent's binary, topic and zone can have at most %d characters", engine.MaxTextLength)
	}
	beat := &heartbeat{At: c.Now().UTC(), Configurations: state.Configurations, Unsynced: state.Unsynced}
	take := func(tx *Tx) error {
		agent, changed, err := registerAgent(tx, host, state, &reply)
		if err != nil {
			return err
		}
		beat.AgentID, reply.AdminStateUp, news = agent.ID, agent.AdminStateUp, changed
		if tx.Sequence() != 0 {
			return heartbeats.Put(tx, beat)
		}
		return nil
	}
	if err = c.Read(ctx, engine.System, take); err == nil && beat.AgentID != "" {
		err = heartbeats.Note(ctx, c.Store, beat)
	}
	if err == nil && news {
		err = c.Write(ctx, engine.System, take)
	}
	return reply, news || reply.Status == model.AgentRevived, err
}

// registerAgent sets the reply's status. If the report changes the agent, a write stores it.
func registerAgent(tx *Tx, host string, state model.AgentState, reply *rpc.StateReply) (_ *Agent, changed bool, err error) {
	stored, err := agentOn(tx, host, state.AgentType)
	if err != nil {
		return nil, false, err
	}
	now := AgentTime{tx.Now.Unix()}
	agent, save := Agent{Type: state.AgentType, Host: host, AdminStateUp: true, RegisteredAt: now, StartedAt: now}, Agents.Insert
	status := model.AgentNew
	if stored != nil {
		if err := expandAgent(tx, stored); err != nil {
			return nil, false, err
		}
		agent, save, status = *stored, Agents.SaveStatus, model.AgentRevived
		if stored.Alive {
			status = model.AgentAlive
		}
	}
	agent.takeReport(state, now)
	reply.Status = cmp.Or(reply.Status, status) // the write finds the heartbeat noted already
	if changed = !reflect.DeepEqual(stored, &agent); changed && tx.Sequence() != 0 {
		err = save(tx, &agent)
	}
	return &agent, changed, err
}

func (a *Agent) takeReport(state model.AgentState, now AgentTime) {
	a.Binary, a.Topic, a.Zone, a.Features = state.Binary, state.Topic, state.AvailabilityZone, state.Features
	switch a.Type {
	case model.AgentL2:
		a.Abilities = namesIn(state.Configurations["bridge_mappings"])
	case model.AgentLB:
		a.Abilities = namesIn(state.Configurations["device_drivers"])
		fallthrough
	default:
		a.Zone = cmp.Or(a.Zone, defaultZone)
	}
	if state.StartFlag {
		a.StartedAt = now
	}
	if len(state.ResourceVersions) > 0 {
		a.ResourceVersions = state.ResourceVersions
	}
}

// namesIn returns the keys of a JSON object or the items of an array, sorted.
func namesIn(value any) (names []string) {
	switch typed := value.(type) {
	case map[string]any:
		names = slices.Collect(maps.Keys(typed))
	case []any:
		for _, item := range typed {
			names = append(names, fmt.Sprint(item))
		}
	}
	return sortedSet(names)
}

// uptime records when no server was listening, so that such time counts against no agent.
type uptime struct {
	// ListeningAt is when any server last said that it could hear heartbeats.
	ListeningAt time.Time `json:"listening_at"`
	Outages     []outage  `json:"outages,omitempty"`
}

type outage struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

var uptimes = store.Table[uptime]{Kind: "uptime", ID: func(*uptime) string { return "servers" }}

// readUptime includes an outage that is not on record yet, since the database may not have
// taken a write since it began.
func readUptime(tx *Tx) (*uptime, error) {
	const mostOutages = 32
	stored, err := uptimes.Maybe(tx, uptimes.ID(nil))
	service := cmp.Or(stored, &uptime{})
	if !service.ListeningAt.IsZero() && tx.Now.Sub(service.ListeningAt) > 2*ConfigOf(tx).WatchInterval() {
		service.Outages = append(service.Outages, outage{service.ListeningAt, tx.Now})
		service.Outages = service.Outages[max(0, len(service.Outages)-mostOutages):]
	}
	return service, err
}

// silence is how long a server has listened since an agent was heard.
func (u *uptime) silence(heard, now time.Time) time.Duration {
	silence := now.Sub(heard)
	for _, o := range u.Outages {
		silence -= max(0, min(o.To.Sub(o.From), o.To.Sub(heard)))
	}
	return silence
}

// WatchInterval is how often a server must call NoteListening and Reschedule.
func (c *Config) WatchInterval() time.Duration { return min(5*time.Second, c.AgentDownTime/5) }

// NoteListening records that this server can hear heartbeats now. A long gap since any
// server last did so was an outage.
func (c *Core) NoteListening(ctx context.Context) error {
	var service *uptime
	err := c.Read(ctx, engine.System, func(tx *Tx) (err error) {
		if service, err = readUptime(tx); err == nil {
			service.ListeningAt = tx.Now
		}
		return err
	})
	if err != nil {
		return err
	}
	return uptimes.Note(ctx, c.Store, service)
}
