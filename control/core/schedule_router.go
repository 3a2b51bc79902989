package core

import (
	"cmp"
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func scheduleRouter(tx *Tx, before, r *Router) error {
	if before == nil && len(r.ZoneHints) > 0 {
		zones, err := zonesOf(tx, model.AgentL3)
		if err != nil {
			return err
		}
		for _, hint := range r.ZoneHints {
			if _, known := zones[hint]; !known {
				return engine.NotFound("AvailabilityZoneNotFound", "AvailabilityZone %s could not be found: no L3 agent is in it.", engine.Quote(hint))
			}
		}
	}
	ports, err := RouterPorts(tx, r.ID)
	if err != nil {
		return err
	}
	networkIDs := []string{r.GatewayNetworkID}
	for _, port := range ports {
		networkIDs = append(networkIDs, port.NetworkID)
	}
	physical, err := physicalNetworksOf(tx, networkIDs)
	if err != nil {
		return err
	}
	needs := demand{PhysicalNetworks: physical, ZoneHints: r.ZoneHints}
	return place(tx, model.AgentL3, r.ID, needs, func(hosts, zones []string) { r.GatewayHosts, r.Zones = hosts, zones })
}

func tellGatewayHosts(tx *Tx, before, after *Router) error {
	id, old, next := cmp.Or(before, after).ID, cmp.Or(before, &Router{}).GatewayHosts, cmp.Or(after, &Router{}).GatewayHosts
	for _, host := range eitherNotBoth(old, next) {
		verb := rpc.RouterRemovedFromAgent
		if slices.Contains(next, host) {
			verb = rpc.RouterAddedToAgent
		}
		tx.Log(rpc.HostScope(host), verb, id)
	}
	if after == nil {
		return placementsOf(model.AgentL3).Delete(tx, id)
	}
	return nil
}

func listAgentsOfRouter(tx *Tx, r *Router) (any, error) {
	s, p, err := schedulerFor(tx, model.AgentL3, r.ID)
	if err != nil {
		return nil, err
	}
	agents := []Object{}
	for _, host := range r.GatewayHosts {
		agent, err := agentOn(tx, host, model.AgentL3)
		if err != nil {
			return nil, err
		} else if agent == nil {
			continue
		}
		shown, err := Agents.Render(tx, agent)
		if err != nil {
			return nil, err
		}
		if shown["ha_state"] = rpc.HAStandby; slices.Contains(p.activeHosts(s.fleet), host) {
			shown["ha_state"] = rpc.HAActive
		}
		agents = append(agents, shown)
	}
	return Object{"agents": agents}, nil
}

func listRoutersOfAgent(tx *Tx, agent *Agent) (any, error) {
	if agent.Type != model.AgentL3 {
		return Object{"routers": []Object{}}, nil
	}
	ids, idsErr := ScheduledTo(tx, model.AgentL3, agent.Host)
	routers, routersErr := Routers.GetMany(tx, ids)
	shown, err := Routers.RenderAll(tx, routers)
	return Object{"routers": shown}, errors.Join(idsErr, routersErr, err)
}

// editGatewayHosts stores what an admin makes of a router's list, and pins its length.
func editGatewayHosts(tx *Tx, routerID string, edit func(*scheduler, *placement) ([]string, error)) error {
	if _, err := Routers.Lookup(tx, routerID); err != nil {
		return err
	}
	s, p, err := schedulerFor(tx, model.AgentL3, routerID)
	if err != nil {
		return err
	}
	edited, err := edit(s, p)
	if err != nil || slices.Equal(edited, p.Hosts) {
		return err
	}
	p.ChosenSize = new(len(edited))
	return s.reassign(p, edited)
}

func addRouterToAgent(tx *Tx, agent *Agent) (any, error) {
	var body struct {
		RouterID string `json:"router_id" api:"required"`
	}
	if err := tx.Body.Decode(&body); err != nil {
		return nil, err
	}
	if agent.Type != model.AgentL3 || !agent.AdminStateUp {
		return nil, engine.NotFound("InvalidL3Agent", "Agent %s is not an L3 agent, or has been disabled.", agent.ID)
	}
	return Object{}, editGatewayHosts(tx, body.RouterID, func(s *scheduler, p *placement) ([]string, error) {
		switch {
		case slices.Contains(p.Hosts, agent.Host):
			return p.Hosts, nil
		case s.fleet[agent.Host].suitability(p.demand) < s.bestSuitability(p):
			return nil, engine.NotFound("InvalidL3Agent", "Host %s is outside the router's zones %q, or lacks one of its physical networks %q.",
				agent.Host, p.ZoneHints, p.PhysicalNetworks)
		case len(p.Hosts) >= ConfigOf(tx).GatewayHosts:
			return nil, engine.Conflict("RouterHostedByL3Agent", "Router %s already has the limit of %d agents: remove one first, or raise the server's gateway_hosts.",
				p.ID, ConfigOf(tx).GatewayHosts)
		}
		return append(slices.Clone(p.Hosts), agent.Host), nil
	})
}

func removeRouterFromAgent(tx *Tx, agent *Agent) (any, error) {
	return nil, editGatewayHosts(tx, tx.PathValue("router_id"), func(_ *scheduler, p *placement) ([]string, error) {
		return slices.DeleteFunc(slices.Clone(p.Hosts), func(host string) bool { return agent.Type == model.AgentL3 && host == agent.Host }), nil
	})
}
