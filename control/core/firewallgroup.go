package core

import (
	"cmp"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// FirewallGroup applies two policies to some router interfaces.
type FirewallGroup struct {
	engine.Meta
	IngressPolicyID string       `json:"ingress_firewall_policy_id" api:"create,update,null,key"`
	EgressPolicyID  string       `json:"egress_firewall_policy_id" api:"create,update,null,key"`
	PortIDs         []string     `json:"ports" api:"create,update,key"`
	AdminStateUp    bool         `json:"admin_state_up" api:"create,update,default=true"`
	Shared          bool         `json:"shared" api:"create,update,admin"`
	Status          model.Status `json:"status"`
	// AwaitedRouterIDs are the routers that have yet to report this revision in force.
	AwaitedRouterIDs []string `json:"awaited_router_ids,omitempty" api:"hidden"`
}

// FirewallGroups are visible to every project when they are shared.
var FirewallGroups = engine.Declare[FirewallGroup](engine.Spec{Singular: "firewall_group", Path: "fwaas/firewall_groups", Quota: true})

var firewallGroupRules = engine.Rules[FirewallGroup]{
	Create: func(tx *Tx, g *FirewallGroup, _ Input) error { return checkFirewallGroup(tx, g) },
	Update: func(tx *Tx, _, g *FirewallGroup, _ Input) error { return checkFirewallGroup(tx, g) },
	Delete: func(_ *Tx, g *FirewallGroup) error {
		if g.inForce() && g.AdminStateUp {
			return engine.Conflict("FirewallGroupInUse", "Firewall group %s is still active: remove its ports first.", g.ID)
		}
		return nil
	},
	Shared: func(_ *Tx, g *FirewallGroup) (engine.Access, error) { return engine.GrantedIf(g.Shared), nil },
}

func logFirewallGroup(tx *Tx, before, after *FirewallGroup) error {
	if onlyStatus(before, after) && before.Status == after.Status {
		return nil // one router's report, for which all the others would fetch the group again
	}
	for _, g := range versions(before, after) {
		routerIDs, err := g.routerIDs(tx)
		if err != nil {
			return err
		}
		for _, id := range routerIDs {
			logObject(tx, rpc.RoutersUpdated, id)
		}
	}
	return nil
}

func (g *FirewallGroup) inForce() bool {
	return len(g.PortIDs) > 0 && (g.IngressPolicyID != "" || g.EgressPolicyID != "")
}

// routerIDs lists the routers that the group is in force on.
func (g *FirewallGroup) routerIDs(tx *Tx) (ids []string, err error) {
	if !g.inForce() {
		return nil, nil
	}
	ports, err := Ports.GetMany(tx, g.PortIDs)
	for _, port := range ports {
		ids = append(ids, port.DeviceID)
	}
	return sortedSet(ids), err
}

func checkFirewallGroup(tx *Tx, g *FirewallGroup) error {
	for _, id := range []string{g.IngressPolicyID, g.EgressPolicyID} {
		if id == "" {
			continue
		}
		policy, err := FirewallPolicies.Lookup(tx, id)
		if err != nil {
			return err
		}
		if !policy.Shared && policy.ProjectID != g.ProjectID {
			return engine.Conflict("FirewallPolicyConflict", "Firewall policy %s must be shared to be in another project's group.", id)
		}
	}
	g.PortIDs = sortedSet(g.PortIDs)
	for _, id := range g.PortIDs {
		if err := checkFirewallPort(tx, g, id); err != nil {
			return err
		}
	}
	return nil
}

// maxFirewallsPerRouter bounds a router as hosts fetch it, which is with the rules of every group.
const maxFirewallsPerRouter = 32

// limitFirewallsPerRouter looks at the routers of a group's new ports.
func limitFirewallsPerRouter(tx *Tx, before, after *FirewallGroup) error {
	if after == nil || before != nil && slices.Equal(before.PortIDs, after.PortIDs) {
		return nil
	}
	for _, id := range after.PortIDs {
		if _, had := slices.BinarySearch(cmp.Or(before, &FirewallGroup{}).PortIDs, id); had {
			continue
		}
		port, err := Ports.Get(tx, id)
		if err != nil {
			return err
		}
		tx.Later("count the firewalls of "+port.DeviceID, func() error { return checkFirewallCount(tx, port.DeviceID) })
	}
	return nil
}

func checkFirewallCount(tx *Tx, routerID string) error {
	ports, err := RouterPorts(tx, routerID)
	var groupIDs []string
	for _, port := range ports {
		ids, err := FirewallGroups.FindIDs(tx, "ports", port.ID)
		if err != nil {
			return err
		}
		groupIDs = append(groupIDs, ids...)
	}
	if len(sortedSet(groupIDs)) > maxFirewallsPerRouter {
		return engine.Conflict("OverQuota", "Router %s can have at most %d firewall groups: put several of its interfaces in one group.", routerID, maxFirewallsPerRouter)
	}
	return err
}

func checkFirewallPort(tx *Tx, g *FirewallGroup, portID string) error {
	port, err := Ports.Lookup(tx, portID)
	if err != nil {
		return err
	}
	if port.DeviceOwner != model.OwnerRouterInterface {
		return engine.Conflict("FirewallGroupPortInvalid", "Port %s is not a router interface: filter other ports with security groups.", portID)
	}
	if port.ProjectID != g.ProjectID {
		return engine.Conflict("FirewallGroupPortInvalidProject", "Port %s belongs to another project than the firewall group.", portID)
	}
	other, err := firewallGroupOn(tx, portID)
	if other != nil && other.ID != g.ID {
		return engine.Conflict("FirewallGroupPortInUse", "Port %s is already in firewall group %s: remove it there first.", portID, other.ID)
	}
	return err
}

// awaitRouters keeps each new revision of a group pending until its routers report it.
func awaitRouters(tx *Tx, before, g *FirewallGroup) (err error) {
	if before != nil && before.Revision == g.Revision {
		return nil
	}
	switch {
	case !g.inForce():
		g.Status = model.StatusInactive
	case before == nil:
		g.Status = model.StatusPendingCreate
	default:
		g.Status = model.StatusPendingUpdate
	}
	g.AwaitedRouterIDs, err = g.routerIDs(tx)
	return err
}

func leaveFirewallGroup(tx *Tx, before, after *Port) error {
	if after != nil || before.DeviceOwner != model.OwnerRouterInterface {
		return nil
	}
	g, err := FirewallGroups.First(tx, "ports", before.ID)
	if g == nil {
		return err
	}
	g.PortIDs = slices.DeleteFunc(g.PortIDs, func(id string) bool { return id == before.ID })
	return FirewallGroups.Save(tx, g)
}

// firewallGroupOn returns the group that has a router interface, or nil. The caller must not change it.
func firewallGroupOn(tx *Tx, portID string) (*FirewallGroup, error) {
	ids, err := FirewallGroups.FindIDs(tx, "ports", portID)
	if len(ids) == 0 {
		return nil, err
	}
	return FirewallGroups.Peek(tx, ids[0])
}

func enabledFirewallRules(tx *Tx, policyID string) (enabled []model.FirewallRule, err error) {
	if policyID == "" {
		return nil, nil
	}
	policy, err := FirewallPolicies.Get(tx, policyID)
	if err != nil {
		return nil, err
	}
	rules, err := FirewallRules.GetMany(tx, policy.RuleIDs)
	for _, rule := range rules {
		if rule.Enabled {
			enabled = append(enabled, rule.Model())
		}
	}
	return enabled, err
}

// isNews reports whether a router's report would change the group.
func (g *FirewallGroup) isNews(routerID string, failed bool) bool {
	awaited := slices.Contains(g.AwaitedRouterIDs, routerID)
	return g.inForce() && (!failed && awaited || failed && (!awaited || g.Status != model.StatusError))
}

// ReportFirewall records that a router has a revision of a group in force, or failed to
// put it in force. It ignores an old revision, and a group that is gone.
func ReportFirewall(tx *Tx, routerID, groupID string, revision int64, failed bool) error {
	g, err := FirewallGroups.Maybe(tx, groupID)
	if g == nil || g.Revision != revision || !g.isNews(routerID, failed) {
		return err
	}
	g.AwaitedRouterIDs = slices.DeleteFunc(g.AwaitedRouterIDs, func(id string) bool { return id == routerID })
	switch {
	case failed:
		// A router can lose a revision that it had in force, when its project's share of a map shrinks.
		g.Status, g.AwaitedRouterIDs = model.StatusError, append(g.AwaitedRouterIDs, routerID)
	case len(g.AwaitedRouterIDs) > 0:
	case g.AdminStateUp:
		g.Status = model.StatusActive
	default:
		g.Status = model.StatusDown
	}
	return FirewallGroups.SaveStatus(tx, g)
}
