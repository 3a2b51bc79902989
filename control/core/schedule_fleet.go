package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/store"
)

// The usual and the largest Config.GatewayHosts.
const (
	DefaultGatewayHosts = 3
	MaxGatewayHosts     = 16
)

// A disabled agent stays last on a list this long, while the new first host gets ready.
const handoverTime = 5 * time.Second

// CheckGatewayHosts refuses a length that lists of hosts cannot have.
func CheckGatewayHosts(count int) error {
	if count < 1 || count > MaxGatewayHosts {
		return fmt.Errorf("--gateway-hosts %d is out of range: use 1 to %d", count, MaxGatewayHosts)
	}
	return nil
}

// fitness is whether an agent can take work, and keep it.
type fitness int

const (
	gone    fitness = iota // unregistered, or disabled
	leaving                // just disabled
	lost                   // dead for longer than the grace period
	silent                 // dead, but within it
	usable
)

// candidate is an l3 or lb agent as the scheduler sees it.
type candidate struct {
	fitness          fitness
	zone             string
	drivers          []string
	physicalNetworks []string
	routedNetworks   []string
}

// fleet is the agents of one type, by host.
type fleet map[string]candidate

func readFleet(tx *Tx, agentType model.AgentType) (fleet, error) {
	agents, err := Agents.All(tx)
	if err != nil {
		return nil, err
	}
	endpoints, err := Tunnels(tx)
	if err != nil {
		return nil, err
	}
	service, err := readUptime(tx)
	if err != nil {
		return nil, err
	}
	reached, routed := map[string][]string{}, map[string][]string{}
	for _, host := range endpoints {
		reached[host.Name], routed[host.Name] = host.PhysicalNetworks, host.RoutedNetworks
	}
	for _, agent := range agents {
		if agent.Type == model.AgentL2 {
			reached[agent.Host] = append(reached[agent.Host], agent.Abilities...)
		}
	}
	candidates := fleet{}
	for _, agent := range slices.DeleteFunc(agents, func(a *Agent) bool { return a.Type != agentType }) {
		beat, err := heartbeats.Maybe(tx, agent.ID)
		if err != nil {
			return nil, err
		}
		silence := service.silence(cmp.Or(beat, &heartbeat{}).At, tx.Now)
		candidates[agent.Host] = candidate{agent.fitness(tx, silence), agent.Zone, agent.Abilities, sortedSet(reached[agent.Host]), routed[agent.Host]}
	}
	return candidates, nil
}

func (a *Agent) fitness(tx *Tx, silence time.Duration) fitness {
	switch {
	case !a.AdminStateUp && tx.Now.Sub(a.DisabledAt) < handoverTime:
		return leaving
	case !a.AdminStateUp:
		return gone
	case silence < ConfigOf(tx).AgentDownTime:
		return usable
	case silence < ConfigOf(tx).AgentDownTime+ConfigOf(tx).RescheduleAfter:
		return silent
	}
	return lost
}

// suitability is -1 for a host that cannot have the work, and otherwise grows with how
// many of its physical networks the host reaches. The first outweighs all the others.
func (c candidate) suitability(work demand) (score int) {
	if len(work.ZoneHints) > 0 && !slices.Contains(work.ZoneHints, c.zone) || work.Driver != "" && !slices.Contains(c.drivers, work.Driver) {
		return -1
	}
	for i, network := range work.PhysicalNetworks {
		if !slices.Contains(c.physicalNetworks, network) {
			continue
		}
		if score++; i == 0 {
			score += len(work.PhysicalNetworks)
		}
	}
	return score
}

// load is how many lists a host is first on, and how many it is on.
type load struct{ first, any int }

// scheduler places work of one type within one transaction.
type scheduler struct {
	tx        *Tx
	agentType model.AgentType
	fleet     fleet
	loads     map[string]load
}

func newScheduler(tx *Tx, agentType model.AgentType) (*scheduler, error) {
	candidates, err := readFleet(tx, agentType)
	return &scheduler{tx.AsSystem(), agentType, candidates, map[string]load{}}, err
}

func (s *scheduler) loadOf(host string) (l load, err error) {
	if l, known := s.loads[host]; known {
		return l, nil
	}
	table := placementsOf(s.agentType)
	if l.first, err = table.Count(s.tx, store.By(keyFirstHost, host)); err == nil {
		l.any, err = table.Count(s.tx, store.By(keyAnyHost, host))
	}
	s.loads[host] = l
	return l, err
}

// bestSuitability is the most that any host which has the work, or could take it, offers.
func (s *scheduler) bestSuitability(p *placement) (best int) {
	for host, c := range s.fleet {
		if c.fitness == usable || c.fitness > leaving && slices.Contains(p.Hosts, host) {
			best = max(best, c.suitability(p.demand))
		}
	}
	return best
}

// plan returns the hosts that the work should have. Those that it has keep their order
// while they are fit, since a change of first host moves traffic.
func (s *scheduler) plan(p *placement) ([]string, error) {
	best := s.bestSuitability(p)
	having := func(among []string, wanted ...fitness) []string {
		return slices.DeleteFunc(slices.Clone(among), func(host string) bool {
			return !slices.Contains(wanted, s.fleet[host].fitness) || s.fleet[host].suitability(p.demand) < best
		})
	}
	size := ConfigOf(s.tx).GatewayHosts
	if p.ChosenSize != nil {
		size = *p.ChosenSize
	} else if best == 0 && s.agentType == model.AgentL3 {
		size = 1 // it has nothing to announce, and only reports status
	}
	chosen := having(p.Hosts, usable, silent)
	chosen = chosen[:min(size, len(chosen))]
	for len(chosen) < size {
		next, err := s.pick(p, chosen, best)
		if err != nil {
			return nil, err
		} else if next == "" {
			break
		}
		chosen = append(chosen, next)
	}
	// A lost host stays, last, while none can replace it: only its agent may have died.
	chosen = append(chosen, having(p.Hosts, lost)...)
	// A leaving host stays as an extra, since it must forward until its successor does.
	chosen = append(chosen[:min(size, len(chosen))], having(p.Hosts, leaving)...)
	// A draining host stays until a successor reports itself active, since one that looks alive may have just died.
	if c, registered := s.fleet[p.Leaver]; registered && c.fitness == gone && slices.Contains(p.Hosts, p.Leaver) {
		chosen = append(chosen, p.Leaver)
	}
	return chosen, nil
}

// pick returns the least loaded host in the zone that the list has least of, or "".
func (s *scheduler) pick(p *placement, chosen []string, suitability int) (picked string, err error) {
	inZone := map[string]int{}
	for _, host := range chosen {
		inZone[s.fleet[host].zone]++
	}
	var least []int
	for host, c := range s.fleet {
		if c.fitness != usable || c.suitability(p.demand) < suitability || slices.Contains(chosen, host) {
			continue
		}
		l, err := s.loadOf(host)
		if err != nil {
			return "", err
		}
		cost := []int{inZone[c.zone], l.any, l.first}
		if len(chosen) == 0 {
			cost = []int{0, l.first, l.any}
		}
		if picked == "" || cmp.Or(slices.Compare(cost, least), cmp.Compare(host, picked)) < 0 {
			picked, least = host, cost
		}
	}
	return picked, nil
}

// move stores a placement with new hosts, and updates the cached loads.
func (s *scheduler) move(p *placement, to []string) error {
	for change, list := range map[int][]string{-1: p.Hosts, 1: to} {
		for i, host := range list {
			if l, known := s.loads[host]; known {
				if l.any += change; i == 0 {
					l.first += change
				}
				s.loads[host] = l
			}
		}
	}
	// A host that comes back to the list must report anew.
	p.Hosts, p.Active = to, slices.DeleteFunc(p.Active, func(host string) bool { return !slices.Contains(to, host) })
	return placementsOf(s.agentType).Put(s.tx, p)
}

func (s *scheduler) zones(hosts []string) (zones []string) {
	for _, host := range hosts {
		zones = append(zones, s.fleet[host].zone)
	}
	return sortedSet(zones)
}
