package l3

import (
	"net/netip"

	"neutrino/agent/manager"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func (p planner) first(router *model.Router) bool {
	return !p.disabled() && len(router.GatewayHosts) > 0 && router.GatewayHosts[0] == p.Self
}

// role is this host's for the router's first physical port. Without one, the first on its list counts as active.
func (p planner) role(router *model.Router) (announces, elected bool) {
	for _, port := range p.attachments(router) {
		if group := port.gatewayGroup(); port.network.Type.IsPhysical() && len(group.Addresses) > 0 {
			role := p.GatewayRole(nil, group.Key)
			return role.Announce, role.Announce && role.Active == p.Hosts.Get(nil, p.Self).Number
		}
	}
	return p.first(router), p.first(router)
}

// leads reports whether this host reports the router's status. An elected standby does too, since the first host may be dead.
func (p planner) leads(router *model.Router) bool {
	if router == nil {
		return false
	}
	_, elected := p.role(router)
	return elected || p.first(router)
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
	m.reportForwardedIPs(p, router, failed)
	return served
}

// announces reports whether this host answers for a floating IP. On a tunnelled network no host has to, and the one that reports counts.
func (p planner) announces(outside *model.Network, address netip.Addr, reports bool) bool {
	if !outside.Type.IsPhysical() {
		return reports
	}
	return p.GatewayRole(nil, loader.NewAddressKey(outside.VNI, address)).Announce
}

func (m *l3Agent) reportForwardedIPs(p planner, router *model.Router, failed bool) {
	outside, statuses := p.networkOf(router, router.Gateway), map[string]model.Status{}
	for _, forwarded := range router.ForwardedIPs {
		status, speaks := statusOf(outside != nil, failed), p.leads(router)
		if status == model.StatusActive {
			speaks = p.announces(outside, forwarded.Address, speaks)
		}
		if speaks && status != forwarded.Status {
			statuses[forwarded.ID] = status
		}
	}
	if len(statuses) > 0 {
		manager.Send(m.env, "forwarded IPs "+router.ID, rpc.UpdateFloatingIPStatuses, rpc.FloatingIPStatuses{RouterID: router.ID, Statuses: statuses})
	}
}

// portApplied reports those of the port's floating IPs that are this host's to report. One becomes ACTIVE
// when its port's host has written it, and then the host that announces it.
func (m *l3Agent) portApplied(p planner, port *model.Port, failed bool) (served counts) {
	reports := map[string]rpc.FloatingIPStatuses{}
	for _, floating := range port.FloatingIPs {
		path, inService := p.pathOf(port, floating.FixedAddress, floating.RouterID)
		inService = inService && path.outside.ID == floating.NetworkID
		status, home := statusOf(inService, failed), port.Host == p.Self
		speaks := home || port.Host == "" && p.leads(path.router)
		if speaks && inService {
			served.floatingIPs++
		}
		announces := inService && p.announces(path.outside, floating.Address, speaks)
		if status == model.StatusActive && home {
			speaks = announces || !floating.Translated
		} else if status == model.StatusActive {
			_, placed := p.Place(nil, port)
			speaks = announces && (port.Host == "" || floating.Translated && placed)
		}
		if !speaks || status == floating.Status && !floating.Translated {
			continue
		}
		report, begun := reports[floating.RouterID]
		if !begun {
			report = rpc.FloatingIPStatuses{RouterID: floating.RouterID, PortID: port.ID, Statuses: map[string]model.Status{}}
		}
		if report.Statuses[floating.ID] = status; !home {
			report.PortHost = port.Host
		} else if status == model.StatusActive && !announces {
			report.AnnouncedElsewhere = append(report.AnnouncedElsewhere, floating.ID)
		}
		reports[floating.RouterID] = report
	}
	for routerID, report := range reports {
		manager.Send(m.env, "floating IPs "+port.ID+" "+routerID, rpc.UpdateFloatingIPStatuses, report)
	}
	return served
}
