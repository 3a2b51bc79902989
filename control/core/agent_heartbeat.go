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
}

var heartbeats = store.Table[heartbeat]{Kind: "heartbeat", ID: func(h *heartbeat) string { return h.AgentID }}

// CreateOrUpdateAgent takes a heartbeat. news says that the scheduler should run.
// A heartbeat that changes nothing waits for no other write.
func (c *Core) CreateOrUpdateAgent(ctx context.Context, host string, state model.AgentState) (reply rpc.StateReply, news bool, err error) {
	if !slices.Contains(agentTypes, state.AgentType) {
		return reply, false, fmt.Errorf("the agent type %q is unknown: upgrade the server before its agents", state.AgentType)
	}
	if len(state.Binary) > engine.MaxTextLength || len(state.Topic) > engine.MaxTextLength || len(state.AvailabilityZone) > engine.MaxTextLength {
		return reply, false, fmt.Errorf("an agent's binary, topic and zone can have at most %d characters", engine.MaxTextLength)
	}
	beat := &heartbeat{At: c.Now().UTC(), Configurations: state.Configurations}
	err = c.Read(ctx, engine.System, func(tx *Tx) error {
		agent, err := registerAgent(tx, host, state, &reply)
		if err != nil {
			return err
		}
		beat.AgentID, reply.AdminStateUp = agent.ID, agent.AdminStateUp
		if news = tx.Sequence() != 0; news {
			return heartbeats.Put(tx, beat)
		}
		return nil
	})
	if err == nil && !news {
		err = c.Store.WriteUnclocked(ctx, func(tx *store.Tx) error { return heartbeats.Put(tx, beat) })
	}
	return reply, news || reply.Status == model.AgentRevived, err
}

// registerAgent sets the reply's status, and stores the agent if the report changes it.
func registerAgent(tx *Tx, host string, state model.AgentState, reply *rpc.StateReply) (*Agent, error) {
	stored, err := agentOn(tx, host, state.AgentType)
	if err != nil {
		return nil, err
	}
	now := AgentTime{tx.Now.Unix()}
	agent, save := Agent{Type: state.AgentType, Host: host, AdminStateUp: true, RegisteredAt: now, StartedAt: now}, Agents.Insert
	reply.Status = model.AgentNew
	if stored != nil {
		if err := expandAgent(tx, stored); err != nil {
			return nil, err
		}
		agent, save, reply.Status = *stored, Agents.SaveStatus, model.AgentRevived
		if stored.Alive {
			reply.Status = model.AgentAlive
		}
	}
	agent.takeReport(state, now)
	if reflect.DeepEqual(stored, &agent) {
		return stored, nil
	}
	if err := tx.NeedWrite(); err != nil {
		return nil, err
	}
	return &agent, save(tx, &agent)
}

func (a *Agent) takeReport(state model.AgentState, now AgentTime) {
	a.Binary, a.Topic, a.Zone = state.Binary, state.Topic, state.AvailabilityZone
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
	return c.Store.WriteUnclocked(ctx, c.As(engine.System, func(tx *Tx) error {
		service, err := readUptime(tx)
		if err != nil {
			return err
		}
		service.ListeningAt = tx.Now
		return uptimes.Put(tx, service)
	}))
}
