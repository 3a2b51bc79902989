package l3

import (
	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func (p planner) first(router *model.Router) bool {
	return !p.disabled() && len(router.GatewayHosts) > 0 && router.GatewayHosts[0] == p.Self
}

// active reports whether this host announces the router's first physical port or, if it has none, is first on its list.
func (p planner) active(router *model.Router) bool {
	for _, port := range p.attachments(router) {
		if group := port.gatewayGroup(); port.network.Type.IsPhysical() && len(group.Addresses) > 0 {
			return p.GatewayRole(nil, group.Key).Announce
		}
	}
	return p.first(router)
}

// leads reports whether this host reports the router's status. An active standby does too, since the first host may be dead.
func (p planner) leads(router *model.Router) bool {
	return router != nil && (p.first(router) || p.active(router))
}

func statusOf(inService, failed bool) model.Status {
	switch {
	case failed:
		return model.StatusError
	case inService:
		return model.StatusActive
	default:
		return model.StatusDown
	}
}

// routerApplied reports the router's ports and firewalls if the server believes otherwise.
func (m *l3Agent) routerApplied(p planner, router *model.Router, failed bool) (served counts) {
	report := rpc.RouterStatus{RouterID: router.ID, Ports: map[string]model.Status{}, Firewalls: map[string]int64{}, Failed: failed}
	stale := false
	for _, port := range router.Ports() {
		inService := p.networkOf(router, port) != nil
		report.Ports[port.PortID] = statusOf(inService, failed)
		stale = stale || port.Status != report.Ports[port.PortID]
		if inService && port == router.Gateway {
			served.gateways++
		} else if inService {
			served.interfaces++
		}
	}
	for _, group := range router.Firewalls {
		report.Firewalls[group.ID] = group.Revision
		stale = stale || group.Status != statusOf(group.AdminStateUp, failed)
	}
	if stale && p.leads(router) {
		manager.Send(m.env, "router "+router.ID, rpc.UpdateRouterStatus, report)
	}
	if router.AdminStateUp {
		served.routers = 1
	}
	return served
}

// portApplied reports those of the port's floating IPs that are this host's to report.
func (m *l3Agent) portApplied(p planner, port *model.Port, failed bool) (served counts) {
	byRouter := map[string]map[string]model.Status{}
	for _, floating := range port.FloatingIPs {
		if port.Host != p.Self && (port.Host != "" || !p.leads(p.Routers.Get(nil, floating.RouterID))) {
			continue
		}
		_, inService := p.pathOf(port, floating)
		if inService {
			served.floatingIPs++
		}
		if status := statusOf(inService, failed); status != floating.Status {
			if byRouter[floating.RouterID] == nil {
				byRouter[floating.RouterID] = map[string]model.Status{}
			}
			byRouter[floating.RouterID][floating.ID] = status
		}
	}
	for routerID, statuses := range byRouter {
		manager.Send(m.env, "floating IPs "+port.ID+" "+routerID, rpc.UpdateFloatingIPStatuses,
			rpc.FloatingIPStatuses{RouterID: routerID, PortID: port.ID, Statuses: statuses})
	}
	return served
}
