package core

import (
	"cmp"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// SecurityGroup is a set of rules that allow traffic.
type SecurityGroup struct {
	engine.Meta
	Stateful bool `json:"stateful" api:"create,update,default=true"`
	// DefaultOf is empty unless this is a project's default group.
	DefaultOf string   `json:"default_of,omitempty" api:"hidden,key"`
	Shared    bool     `json:"shared,omitempty"`
	Rules     []Object `json:"security_group_rules,omitempty" api:"derived"`
}

// SecurityGroups can be shared, which lets another project put its ports in one and name it in rules.
var SecurityGroups = engine.Declare[SecurityGroup](engine.Spec{Singular: "security_group", RBACType: "security_group", Quota: true})

const defaultGroupName = "default"

var groupRules = engine.Rules[SecurityGroup]{
	Create: func(tx *Tx, g *SecurityGroup, _ Input) error {
		if _, err := defaultSecurityGroup(tx, g.ProjectID); err != nil {
			return err
		}
		return g.check()
	},
	Created: func(tx *Tx, g *SecurityGroup, _ Input) error {
		if err := addInitialRules(tx, g); err != nil {
			return err
		}
		return SecurityGroupRules.CheckQuota(tx, g.ProjectID)
	},
	Update: updateSecurityGroup,
	Delete: deleteSecurityGroup,
	Expand: func(tx *Tx, g *SecurityGroup) error {
		rules, err := SecurityGroupRules.Find(tx, "security_group_id", g.ID)
		if err == nil {
			g.Rules, err = SecurityGroupRules.RenderAll(tx, rules)
		}
		return err
	},
	Sharing:    sharedBy(usersOfSecurityGroup),
	BeforeList: ensureListedDefaultGroup,
}

func logSecurityGroup(tx *Tx, before, after *SecurityGroup) error {
	logObject(tx, rpc.SecurityGroupRuleUpdated, cmp.Or(before, after).ID)
	return nil
}

func (g *SecurityGroup) check() error {
	switch isDefault := g.DefaultOf != ""; {
	case isDefault && g.Name != defaultGroupName:
		return engine.Conflict("SecurityGroupCannotUpdateDefault", "The default security group cannot be renamed.")
	case !isDefault && g.Name == defaultGroupName:
		return engine.Conflict("SecurityGroupDefaultAlreadyExists", "Default security group already exists: choose another name.")
	}
	return nil
}

func updateSecurityGroup(tx *Tx, old, g *SecurityGroup, _ Input) error {
	if err := g.check(); err != nil || g.Stateful == old.Stateful {
		return err
	}
	port, err := Ports.First(tx, "security_groups", g.ID)
	if port != nil {
		return engine.Conflict("SecurityGroupInUse", "Security Group %s is in use, so stateful cannot change: remove it from its ports first.", g.ID)
	}
	return err
}

// keepGroupsOfOneKind is a hook, and so also sees a port that is given to a load balancer.
func keepGroupsOfOneKind(tx *Tx, before, p *Port) error {
	if before != nil && before.DeviceOwner == p.DeviceOwner && slices.Equal(before.SecurityGroupIDs, p.SecurityGroupIDs) {
		return nil
	}
	byKind := map[bool]string{}
	for _, id := range p.SecurityGroupIDs {
		group, err := SecurityGroups.Peek(tx, id)
		if err != nil {
			return err
		}
		byKind[group.Stateful] = id
	}
	switch stateful, stateless := byKind[true], byKind[false]; {
	case stateless != "" && p.DeviceOwner == model.OwnerVIP:
		return engine.BadRequest("Security group %s is stateless, and a load balancer tracks every connection: give the VIP's port %s stateful groups.", stateless, p.ID)
	case stateless != "" && stateful != "":
		return engine.Conflict("SecurityGroupConflict", "Security group %s is stateless and %s is stateful: give a port groups of one kind.", stateless, stateful)
	}
	return nil
}

// ensureListedDefaultGroup lets a project that lists its groups find its default one.
func ensureListedDefaultGroup(tx *Tx) error {
	projectID := tx.Caller.ProjectID
	for _, name := range []string{"project_id", "tenant_id"} {
		if asked := tx.Query.Get(name); asked != "" && len(asked) <= engine.MaxTextLength && engine.IsText(asked) && tx.Caller.IsAdmin() {
			projectID = asked
		}
	}
	if projectID == "" {
		return nil
	}
	_, err := defaultSecurityGroup(tx, projectID)
	return err
}

// defaultOf is never empty, so always indexed.
func defaultOf(projectID string) string { return "project " + projectID }

// defaultSecurityGroup returns a project's default group, making it on first use.
func defaultSecurityGroup(tx *Tx, projectID string) (*SecurityGroup, error) {
	owner := defaultOf(projectID)
	group, err := SecurityGroups.First(tx, "default_of", owner)
	if group != nil || err != nil {
		return group, err
	}
	if err := tx.NeedWrite(); err != nil {
		return nil, err
	}
	group = &SecurityGroup{
		Meta:     engine.Meta{Name: defaultGroupName, Description: "Default security group", ProjectID: projectID},
		Stateful: true, DefaultOf: owner,
	}
	if err := SecurityGroups.Insert(tx, group); err != nil {
		return nil, err
	}
	return group, addInitialRules(tx, group)
}

// addInitialRules allows all egress, and lets a default group's ports reach each other.
func addInitialRules(tx *Tx, g *SecurityGroup) error {
	for _, etherType := range []string{"IPv4", "IPv6"} {
		rules := []SecurityGroupRule{{Direction: model.Egress}}
		if g.DefaultOf != "" {
			rules = append(rules, SecurityGroupRule{Direction: model.Ingress, RemoteGroupID: g.ID})
		}
		for _, rule := range rules {
			rule.ProjectID, rule.GroupID, rule.EtherType = g.ProjectID, g.ID, etherType
			if err := SecurityGroupRules.Insert(tx, &rule); err != nil {
				return err
			}
		}
	}
	return nil
}

func deleteSecurityGroup(tx *Tx, g *SecurityGroup) error {
	port, err := Ports.First(tx, "security_groups", g.ID)
	switch {
	case err != nil:
		return err
	case port != nil:
		return engine.Conflict("SecurityGroupInUse", "Security Group %s in use: remove it from its ports first.", g.ID)
	case g.DefaultOf != "" && !tx.Caller.IsAdmin():
		return engine.Conflict("SecurityGroupCannotRemoveDefault", "Only an admin may remove a project's default security group.")
	}
	naming, err := projectsWith(tx, SecurityGroupRules, "remote_group_id", g.ID)
	if err != nil {
		return err
	} else if slices.ContainsFunc(naming, func(projectID string) bool { return !tx.Caller.Owns(projectID) }) {
		return engine.Conflict("SecurityGroupInUse", "Security Group %s is named by another project's rules: have it delete those first.", g.ID)
	}
	if err := SecurityGroupRules.RemoveAll(tx, "security_group_id", g.ID); err != nil {
		return err
	}
	return SecurityGroupRules.RemoveAll(tx, "remote_group_id", g.ID)
}
