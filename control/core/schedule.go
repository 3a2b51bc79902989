package core

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// demand is what a router or a load balancer needs of its hosts.
type demand struct {
	// PhysicalNetworks starts with the one that it announces addresses on.
	PhysicalNetworks []string `json:"physical_networks,omitempty"`
	ZoneHints        []string `json:"zone_hints,omitempty"`
	Driver           string   `json:"driver,omitempty"`
}

// isRoutedBy reports whether a host with these routed networks announces the addresses by routes, as others may at the same time.
func (d demand) isRoutedBy(routedNetworks []string) bool {
	return len(d.PhysicalNetworks) > 0 && slices.Contains(routedNetworks, d.PhysicalNetworks[0])
}

// placement is the scheduler's record of one router or load balancer, whose own list
// of hosts is a copy of this one.
type placement struct {
	ID string `json:"id"`
	demand
	Hosts []string `json:"hosts,omitempty"`
	// ChosenSize is set once an admin edits the list, so that the scheduler does not undo it.
	ChosenSize *int `json:"chosen_size,omitempty"`
	// Active are the hosts that have reported themselves active, latest last.
	Active []string `json:"active,omitempty"`
	// Leaver is a host that is being drained, until another is active.
	Leaver string `json:"leaver,omitempty"`
}

const (
	keyAnyHost   = "host"
	keyFirstHost = "first_host"
	keyLeaver    = "leaver"
)

func placementsOf(agentType model.AgentType) store.Table[placement] {
	kinds := map[model.AgentType]string{model.AgentL3: "router_placement", model.AgentLB: "loadbalancer_placement"}
	return store.Table[placement]{Kind: kinds[agentType], ID: func(p *placement) string { return p.ID }, Keys: (*placement).keys}
}

func (p *placement) keys() []store.Key {
	keys := []store.Key{keyUnserved}
	if len(p.Hosts) > 0 {
		keys = []store.Key{store.By(keyFirstHost, p.Hosts[0])}
	}
	if p.Leaver != "" {
		keys = append(keys, store.By(keyLeaver, p.Leaver))
	}
	for _, host := range p.Hosts {
		keys = append(keys, store.By(keyAnyHost, host))
	}
	return keys
}

// ScheduledTo returns the routers, or the load balancers, that are scheduled to a host.
func ScheduledTo(tx *Tx, agentType model.AgentType, host string) ([]string, error) {
	ids, err := placementsOf(agentType).FindIDs(tx, keyAnyHost, host)
	return append([]string{}, ids...), err
}

// physicalNetworksOf keeps the order of the networks.
func physicalNetworksOf(tx *Tx, networkIDs []string) (names []string, err error) {
	networks, err := Networks.GetMany(tx, networkIDs)
	for _, network := range networks {
		if network.Type.IsPhysical() && !slices.Contains(names, network.PhysicalNetwork) {
			names = append(names, network.PhysicalNetwork)
		}
	}
	return names, err
}

// place schedules a router or load balancer ("work") that is new or whose needs have changed.
// assign must copy the hosts and their zones to the object.
func place(tx *Tx, agentType model.AgentType, id string, needs demand, assign func(hosts, zones []string)) error {
	p, err := placementsOf(agentType).Maybe(tx, id)
	switch {
	case err != nil:
		return err
	case p == nil:
		p = &placement{ID: id}
	case slices.Equal(p.PhysicalNetworks, needs.PhysicalNetworks):
		return nil // the other needs cannot change
	}
	p.demand, p.ChosenSize = needs, nil
	s, err := newScheduler(tx, agentType)
	if err != nil {
		return err
	}
	planned, err := s.plan(p)
	if err != nil {
		return err
	}
	assign(planned, s.zones(planned))
	return s.move(p, planned)
}

// schedulerFor returns a scheduler, and the placement of work that exists.
func schedulerFor(tx *Tx, agentType model.AgentType, id string) (*scheduler, *placement, error) {
	p, placementErr := placementsOf(agentType).Get(tx, id)
	s, err := newScheduler(tx, agentType)
	return s, p, cmp.Or(placementErr, err)
}

// reassign moves work that is already stored.
func (s *scheduler) reassign(p *placement, to []string) error {
	if err := s.move(p, to); err != nil {
		return err
	}
	if s.agentType == model.AgentLB {
		balancer, err := LoadBalancers.Get(s.tx, p.ID)
		if err != nil {
			return err
		}
		if err := balancer.moveTo(s.tx, to); err != nil {
			return err
		}
		return LoadBalancers.SaveStatus(s.tx, balancer)
	}
	router, err := Routers.Get(s.tx, p.ID)
	if err != nil {
		return err
	}
	router.GatewayHosts, router.Zones = to, s.zones(to)
	return Routers.SaveStatus(s.tx, router)
}

// rescheduleHost moves the work of an agent that an admin has just disabled or deleted.
func rescheduleHost(tx *Tx, agent *Agent) error {
	if agent.Type == model.AgentL2 {
		return nil
	}
	work, err := placementsOf(agent.Type).Find(tx, keyAnyHost, agent.Host)
	if err != nil {
		return err
	}
	return reviewAtOnce(tx, agent.Type, work)
}

// reviewAtOnce applies the plan of each placement, and puts none off.
func reviewAtOnce(tx *Tx, agentType model.AgentType, work []*placement) error {
	s, err := newScheduler(tx, agentType)
	if err != nil {
		return err
	}
	unlimited := len(work)
	_, err = s.review(work, &unlimited)
	return err
}

// review applies the plan of each placement. Replacing a lost first host costs one from
// the budget, and is put off once that is spent.
func (s *scheduler) review(work []*placement, budget *int) (putOff bool, err error) {
	for _, p := range work {
		if err := s.dismissLeaver(p); err != nil {
			return false, err
		}
		planned, err := s.plan(p)
		if err != nil {
			return false, err
		} else if slices.Equal(planned, p.Hosts) {
			continue
		}
		if len(p.Hosts) > 0 && s.fleet[p.Hosts[0]].fitness == lost {
			if *budget--; *budget < 0 {
				putOff = true
				continue
			}
		}
		if err := s.tx.NeedWrite(); err != nil {
			return false, err
		}
		if err := s.reassign(p, planned); err != nil {
			return false, err
		}
	}
	return putOff, nil
}

// MovesPerRound is how many routers, and how many load balancers, one Reschedule takes from dead agents.
const MovesPerRound = 16

// Rescheduler keeps work on fit hosts as agents come and go. It belongs to one goroutine.
type Rescheduler struct {
	core *Core
	log  *slog.Logger
	// seen are the fleets of the last round, and settled those under which nothing was left to move.
	seen, settled map[model.AgentType]fleet
}

// NewRescheduler returns one that has looked at nothing yet.
func NewRescheduler(c *Core, log *slog.Logger) *Rescheduler {
	return &Rescheduler{c, log, map[model.AgentType]fleet{}, map[model.AgentType]fleet{}}
}

func (r *Rescheduler) logDeaths(agentType model.AgentType, current fleet) {
	for host, c := range current {
		switch before, known := r.seen[agentType][host]; {
		case !known || before.fitness <= c.fitness:
		case c.fitness == silent:
			r.log.Warn("agent is dead", "host", host, "type", agentType)
		case c.fitness == lost:
			r.log.Warn("moving a dead agent's work", "host", host, "type", agentType)
		}
	}
	r.seen[agentType] = current
}

// Reschedule runs one round. While no agent changes, it reads no work and writes nothing.
func (r *Rescheduler) Reschedule(ctx context.Context) error {
	for _, agentType := range []model.AgentType{model.AgentL3, model.AgentLB} {
		var current fleet
		err := r.core.Read(ctx, engine.System, func(tx *Tx) (err error) {
			current, err = readFleet(tx, agentType)
			return err
		})
		if err != nil {
			return err
		}
		r.logDeaths(agentType, current)
		if reflect.DeepEqual(current, r.settled[agentType]) {
			continue
		}
		delete(r.settled, agentType)
		if settled, err := r.reviewAll(ctx, agentType, current); err != nil {
			return err
		} else if settled {
			r.settled[agentType] = current
		}
	}
	return nil
}

// reviewAll takes the work a page at a time, so that clients' writes get their turn.
func (r *Rescheduler) reviewAll(ctx context.Context, agentType model.AgentType, assumed fleet) (settled bool, err error) {
	// A page of large routers ends early, since no deadline bounds the scheduler.
	const pageSize, pageWork = 128, 30_000
	settled = true
	for query, budget := (store.Query{Limit: pageSize}), MovesPerRound; ; {
		var page []*placement
		var left int
		var more bool
		err := r.core.Read(ctx, engine.System, func(tx *Tx) error {
			s, err := newScheduler(tx, agentType)
			if err != nil {
				return err
			}
			if page, err = placementsOf(agentType).List(tx, query); err != nil {
				return err
			}
			left, more = budget, len(page) == pageSize
			for i := range page {
				if i > 0 && tx.Sequence() != 0 && tx.Work() > pageWork {
					page, more = page[:i], true
					break
				}
				putOff, err := s.review(page[i:i+1], &left)
				if err != nil {
					return err
				}
				settled = settled && !putOff
			}
			settled = settled && reflect.DeepEqual(s.fleet, assumed)
			return nil
		})
		if err != nil || !more {
			return settled, err
		}
		query.After, budget = page[len(page)-1].ID, left
	}
}
