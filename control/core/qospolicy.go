package core

import (
	"cmp"
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// QoSPolicy is a set of rules that limit and mark traffic. qosrule.go has those, and
// qos_attachments.go says who may put a policy on what.
type QoSPolicy struct {
	engine.Meta
	Shared bool `json:"shared" api:"create,update,admin"`
	// IsDefault gives the policy to each new network of its project.
	IsDefault bool     `json:"is_default" api:"create,update,key"`
	Rules     []Object `json:"rules,omitempty" api:"derived"`
	// ByAdmin means that an admin created it, or made it the default.
	ByAdmin bool `json:"by_admin,omitempty" api:"hidden"`
}

// QoSPolicies can be shared.
var QoSPolicies = engine.Declare[QoSPolicy](engine.Spec{
	Singular: "qos_policy", BodyKey: "policy", Plural: "policies", Path: "qos/policies", TagPath: "policies", Title: "QosPolicy", RBACType: "qos_policy",
	Quota: true, QuotaUnit: "QoS policies",
})

const keyQoSPolicy = "qos_policy_id"

var qosPolicyRules = engine.Rules[QoSPolicy]{
	Create: func(tx *Tx, p *QoSPolicy, _ Input) error {
		p.ByAdmin = tx.Caller.IsAdmin()
		return p.checkOnlyDefault(tx)
	},
	Update: updateQoSPolicy,
	Delete: deleteQoSPolicy,
	Expand: func(tx *Tx, p *QoSPolicy) error {
		for _, kind := range qosRuleTypes {
			shown, err := kind.renderAll(tx, p.ID)
			if err != nil {
				return err
			}
			p.Rules = append(p.Rules, shown...)
		}
		return nil
	},
	Sharing: sharedBy(usersOfQoSPolicy),
	Locked:  checkQoSPolicyUnlocked,
}

func logQoSPolicy(tx *Tx, before, after *QoSPolicy) error {
	logObject(tx, rpc.QoSPolicyUpdated, cmp.Or(before, after).ID)
	return nil
}

// checkQoSPolicyUnlocked also covers a project's own policy that an admin has attached, which it could otherwise empty.
func checkQoSPolicyUnlocked(tx *Tx, p *QoSPolicy) error {
	if p.ByAdmin {
		return engine.Forbidden("QoS policy %s is an admin's: only an admin may change it or its rules.", p.ID)
	}
	uses, err := usesOfQoSPolicy(tx, keyImposedQoS, p.ID)
	if len(uses) > 0 && uses[0].kept {
		return engine.Forbidden("An admin has attached QoS policy %s, and it %s.", p.ID, uses[0].explain(tx))
	} else if len(uses) > 0 {
		return engine.Forbidden("An admin has attached QoS policy %s to a %s: only an admin may change it or its rules meanwhile.", p.ID, uses[0].kind)
	}
	return err
}

// defaultQoSPolicy returns nil if the project has none.
func defaultQoSPolicy(tx *Tx, projectID string) (*QoSPolicy, error) {
	found, err := QoSPolicies.FindBoth(tx, store.By("project_id", projectID), store.By("is_default", "true"))
	return cmp.Or(found...), err
}

func (p *QoSPolicy) checkOnlyDefault(tx *Tx) error {
	if !p.IsDefault {
		return nil
	}
	other, err := defaultQoSPolicy(tx, p.ProjectID)
	if other != nil && other.ID != p.ID {
		return engine.Conflict("QoSPolicyDefaultAlreadyExists", "QoS policy %s is already the default of project %s: clear its is_default first.", other.ID, p.ProjectID)
	}
	return err
}

func updateQoSPolicy(tx *Tx, old, p *QoSPolicy, given Input) error {
	if old.Shared && !p.Shared {
		// As in Neutron, here even the owner's use counts. The engine looks at the other projects'.
		if uses, err := usesOfQoSPolicy(tx, keyQoSPolicy, p.ID); err != nil {
			return err
		} else if i := slices.IndexFunc(uses, func(u qosUse) bool { return u.ProjectID == p.ProjectID }); i >= 0 {
			return engine.Conflict("RbacPolicyInUse", "QoS policy %s must stay shared, since it %s, or delete the RBAC policy for everyone instead.", p.ID, uses[i].explain(tx))
		}
	}
	if tx.Caller.IsAdmin() && p.IsDefault && given.Has("is_default") {
		p.ByAdmin = true
	}
	return p.checkOnlyDefault(tx)
}

func deleteQoSPolicy(tx *Tx, p *QoSPolicy) error {
	uses, err := usesOfQoSPolicy(tx, keyQoSPolicy, p.ID)
	if err != nil {
		return err
	} else if len(uses) > 0 {
		return engine.Conflict("QosPolicyInUse", "QoS policy %s %s.", p.ID, uses[0].explain(tx))
	}
	for _, kind := range qosRuleTypes {
		if err := kind.removeAll(tx, p.ID); err != nil {
			return err
		}
	}
	return nil
}

// ViewQoSPolicies returns policies with their rules.
func ViewQoSPolicies(tx *Tx, ids []string) ([]model.QoSPolicy, error) {
	return viewAll(tx, QoSPolicies, ids, func(tx *Tx, p *QoSPolicy) (view model.QoSPolicy, err error) {
		view = model.QoSPolicy{ID: p.ID, Name: p.Name, ProjectID: p.ProjectID, Number: p.Number}
		for _, kind := range qosRuleTypes {
			err = errors.Join(err, kind.view(tx, &view))
		}
		return view, err
	})
}
