package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// showDrain makes a handler that applies a change, if one is given, and shows what is left on the host.
func showDrain(change func(*Tx, []*Agent) error) func(*Tx) (any, error) {
	return func(tx *Tx) (any, error) {
		agents, err := scheduledAgents(tx, tx.PathValue("host"))
		if err == nil && change != nil {
			err = change(tx, agents)
		}
		if err != nil {
			return nil, err
		}
		progress, err := drainProgress(tx, agents)
		return Object{"drain": progress}, err
	}
}

// scheduledAgents returns those of a host's agents that work is scheduled to.
func scheduledAgents(tx *Tx, host string) ([]*Agent, error) {
	agents, err := Agents.Find(tx, "host", host)
	if agents = slices.DeleteFunc(agents, func(a *Agent) bool { return a.Type == model.AgentL2 }); err == nil && len(agents) == 0 {
		err = engine.NotFound("HostNotFound", "Host %s has no L3 or load balancer agent: see `openstack network agent list`.", engine.Quote(host))
	}
	return agents, err
}

// drain disables the agents, which moves their work. It changes nothing if any would be left without a host.
func drain(tx *Tx, agents []*Agent) error {
	var stranded []string
	for _, agent := range agents {
		more, err := prepareHandover(tx, agent)
		if err != nil {
			return err
		}
		stranded = append(stranded, more...)
	}
	if count := len(stranded); count > 0 {
		const mostNamed = 5
		if count > mostNamed {
			stranded = append(stranded[:mostNamed], fmt.Sprint(count-mostNamed, " more"))
		}
		return engine.Conflict("NowhereToDrainTo", "Host %s cannot be drained: no other live, enabled host has the zone and the physical networks for %s. "+
			"Add such a host, or end another's drain.", engine.Quote(agents[0].Host), strings.Join(stranded, ", "))
	}
	return setAdminState(tx, agents, false)
}

// prepareHandover marks the work that the agent is active for, and names the work that no other host suits as well.
func prepareHandover(tx *Tx, agent *Agent) (stranded []string, err error) {
	table := placementsOf(agent.Type)
	work, err := table.Find(tx, keyAnyHost, agent.Host)
	if err != nil {
		return nil, err
	}
	hosts, err := readFleet(tx, agent.Type)
	if err != nil {
		return nil, err
	}
	for _, p := range work {
		if !hosts.canReplace(agent.Host, p.demand) {
			stranded = append(stranded, map[model.AgentType]string{model.AgentL3: "router ", model.AgentLB: "load balancer "}[agent.Type]+p.ID)
		} else if active := p.activeHosts(hosts); len(active) == 0 || slices.Contains(active, agent.Host) {
			p.Leaver = agent.Host
			if err := table.Put(tx, p); err != nil {
				return nil, err
			}
		}
	}
	return stranded, nil
}

func (f fleet) canReplace(host string, work demand) bool {
	for other, c := range f {
		if other != host && c.fitness == usable && c.suitability(work) >= max(0, f[host].suitability(work)) {
			return true
		}
	}
	return false
}

// dismissLeaver ends a handover on a routed network, where the successors were active all along and have
// nothing new to report. It waits out the leaver's time on the list, in which they may fail or be drained too.
func (s *scheduler) dismissLeaver(p *placement) error {
	if p.Leaver == "" || s.fleet[p.Leaver].fitness == leaving {
		return nil
	}
	planned, err := s.plan(p)
	if err != nil || !slices.ContainsFunc(p.activeHosts(s.fleet), func(host string) bool {
		routed := p.isRoutedBy(s.fleet[host].routedNetworks) || p.isRoutedBy(s.fleet[p.Leaver].routedNetworks)
		return routed && host != p.Leaver && s.fleet[host].fitness == usable && slices.Contains(planned, host)
	}) {
		return err
	}
	if err := s.tx.NeedWrite(); err != nil {
		return err
	}
	p.Leaver = ""
	return placementsOf(s.agentType).Put(s.tx, p)
}

func undrain(tx *Tx, agents []*Agent) error {
	for _, agent := range agents {
		table := placementsOf(agent.Type)
		err := table.Each(tx, keyLeaver, agent.Host, func(p *placement) error {
			p.Leaver = ""
			return table.Put(tx, p)
		})
		if err != nil {
			return err
		}
	}
	return setAdminState(tx, agents, true)
}

func setAdminState(tx *Tx, agents []*Agent, up bool) error {
	for _, agent := range agents {
		if agent.AdminStateUp == up {
			continue
		}
		agent.AdminStateUp = up
		if _, err := Agents.UpdateFrom(tx, agent.ID, Input{"admin_state_up": up}); err != nil {
			return err
		}
	}
	return nil
}

func drainProgress(tx *Tx, agents []*Agent) (model.Drain, error) {
	progress := model.Drain{Host: agents[0].Host, Draining: true, Routers: []string{}, LoadBalancers: []string{}}
	host, err := hosts.Maybe(tx, progress.Host)
	if err != nil {
		return progress, err
	}
	progress.Routed = host != nil && len(host.RoutedNetworks) > 0
	for _, agent := range agents {
		progress.Draining = progress.Draining && !agent.AdminStateUp
		left := &progress.Routers
		if agent.Type == model.AgentLB {
			left = &progress.LoadBalancers
		}
		for _, key := range []string{keyAnyHost, keyLeaver} {
			ids, err := placementsOf(agent.Type).FindIDs(tx, key, agent.Host)
			if err != nil {
				return progress, err
			}
			*left = append([]string{}, sortedSet(append(*left, ids...))...)
		}
	}
	proxied, proxiesErr := proxiesOn(tx, progress.Host)
	relayed, err := relaysFinishingOn(tx, progress.Host)
	progress.Finishing = slices.DeleteFunc(sortedSet(slices.Concat(proxied, relayed)), func(id string) bool { return slices.Contains(progress.LoadBalancers, id) })
	progress.LoadBalancers = append(progress.LoadBalancers, progress.Finishing...)
	return progress, errors.Join(proxiesErr, err)
}
