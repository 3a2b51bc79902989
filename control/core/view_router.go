package core

import (
	"errors"
	"slices"

	"neutrino/control/model"
)

// ViewRouters returns routers with their ports and firewalls.
func ViewRouters(tx *Tx, ids []string) ([]model.Router, error) {
	viewer := routerViewer{policies: map[string][]model.FirewallRule{}}
	return viewAll(tx, Routers, ids, bounded(ids, viewer.router, func(r model.Router) int {
		size := len(r.Interfaces) + len(r.ForwardedIPs)
		for _, g := range r.Firewalls {
			size += len(g.IngressRules) + len(g.EgressRules)
		}
		return size
	}))
}

// routerViewer reads each firewall policy once, however many interfaces and routers have it.
type routerViewer struct {
	policies map[string][]model.FirewallRule
}

func (v routerViewer) router(tx *Tx, r *Router) (model.Router, error) {
	view := model.Router{
		ID: r.ID, Name: r.Name, ProjectID: r.ProjectID, Number: r.Number, AdminStateUp: r.AdminStateUp,
		EnableSNAT: r.EnableSNAT, Routes: r.Routes, GatewayHosts: r.GatewayHosts,
	}
	for _, subnet := range r.ScopedSubnets {
		view.ScopedPrefixes = append(view.ScopedPrefixes, subnet.CIDR)
	}
	if err := viewTranslations(tx, &view); err != nil {
		return view, err
	}
	ports, err := RouterPorts(tx, r.ID)
	for _, p := range ports {
		routerPort := model.RouterInterface{
			PortID: p.ID, NetworkID: p.NetworkID, MAC: p.MAC, FixedIPs: p.FixedIPs,
			AdminStateUp: p.AdminStateUp, Status: p.Status,
		}
		if p.DeviceOwner == model.OwnerRouterGateway {
			view.Gateway, routerPort.QoSPolicyID, routerPort.QoSImposed = &routerPort, r.GatewayQoS.QoSPolicyID, r.GatewayQoS.QoSImposed
			continue
		}
		if g, err := firewallGroupOn(tx, p.ID); err != nil {
			return view, err
		} else if g != nil && g.inForce() {
			routerPort.FirewallID = g.ID
			if err := v.addFirewall(tx, &view, g); err != nil {
				return view, err
			}
		}
		view.Interfaces = append(view.Interfaces, routerPort)
	}
	return view, err
}

func viewTranslations(tx *Tx, view *model.Router) error {
	shares, sharesErr := snatShares.Maybe(tx, view.ID)
	if view.SharesEnded = shares != nil && shares.Ended; shares != nil && !shares.Ended {
		view.SNAT, sharesErr = shares.view(tx)
	}
	forwarded, err := FloatingIPs.Find(tx, keyForwardedBy, view.ID)
	for _, f := range forwarded {
		view.ForwardedIPs = append(view.ForwardedIPs, model.ForwardedIP{
			ID: f.ID, ProjectID: f.ProjectID, Number: f.Number, Address: f.Address, Status: f.Status, QoSPolicyID: f.QoSPolicyID, QoSImposed: f.QoSImposed,
		})
	}
	return errors.Join(sharesErr, err)
}

func (v routerViewer) addFirewall(tx *Tx, to *model.Router, g *FirewallGroup) error {
	if slices.ContainsFunc(to.Firewalls, func(other model.FirewallGroup) bool { return other.ID == g.ID }) {
		return nil
	}
	ingress, ingressErr := v.rules(tx, g.IngressPolicyID)
	egress, err := v.rules(tx, g.EgressPolicyID)
	to.Firewalls = append(to.Firewalls, model.FirewallGroup{
		ID: g.ID, Name: g.Name, Number: g.Number, Revision: g.Revision, Status: g.Status, AdminStateUp: g.AdminStateUp,
		IngressRules: ingress, EgressRules: egress,
	})
	return errors.Join(ingressErr, err)
}

func (v routerViewer) rules(tx *Tx, policyID string) (rules []model.FirewallRule, err error) {
	rules, known := v.policies[policyID]
	if !known {
		rules, err = enabledFirewallRules(tx, policyID)
		v.policies[policyID] = rules
	}
	return rules, err
}
