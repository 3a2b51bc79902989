package engine

import (
	"cmp"
	"strings"

	"neutrino/control/store"
)

// Action is what a policy lets its target do with an object.
type Action string

// The actions. Only a network has the second.
const (
	AsShared   Action = "access_as_shared"
	AsExternal Action = "access_as_external"
)

// Everyone is the target that stands for every project.
const Everyone = "*"

// RBACPolicy shares one object with one project, or with all.
type RBACPolicy struct {
	Meta
	ObjectType string `json:"object_type" api:"required"`
	ObjectID   string `json:"object_id" api:"required,key"`
	Action     Action `json:"action" api:"required"`
	Target     string `json:"target_tenant" api:"required,update,min=1,alias=target_project"`
	// ByAdmin means that an admin chose the target.
	ByAdmin bool `json:"by_admin,omitempty" api:"hidden"`
}

// RBACPolicies are visible only to the project that made them.
var RBACPolicies = Declare[RBACPolicy](Spec{Singular: "rbac_policy", Plural: "rbac_policies", Omit: BareMeta, Quota: true}).
	WithKeys(func(p *RBACPolicy) []store.Key {
		return []store.Key{grantKey(p.ObjectID, p.Action, p.Target), targetKey(p.ObjectType, p.Target), targetedKey(p)}
	})

func grantKey(objectID string, action Action, target string) store.Key {
	return store.By("grant", objectID+"/"+string(action)+"/"+target)
}

func targetKey(objectType, target string) store.Key { return store.By("target", objectType+"/"+target) }

// targetedKey is shared by an object's policies of one action, except that for everyone.
func targetedKey(p *RBACPolicy) store.Key {
	if p.Target == Everyone {
		return store.Key{}
	}
	return store.By("targeted", p.ObjectID+"/"+string(p.Action))
}

// findPolicy returns nil if there is none.
func findPolicy(tx *Tx, objectID string, action Action, target string) (*RBACPolicy, error) {
	key := grantKey(objectID, action, target)
	return RBACPolicies.First(tx, key.Name, key.Value)
}

// shareable is the side of a Collection that policies see.
type shareable interface {
	admitPolicy(tx *Tx, p *RBACPolicy) error
	followPolicy(tx *Tx, before, after *RBACPolicy) error
	repairSharing(tx *Tx) error
}

// ServeRBAC adds the policies, for the resources that have Rules.Sharing.
func (r *Registry) ServeRBAC() {
	RBACPolicies.Register(r, Rules[RBACPolicy]{
		Create: func(tx *Tx, p *RBACPolicy, _ Input) error {
			p.ObjectType = strings.ToLower(strings.TrimSpace(p.ObjectType))
			return settlePolicy(tx, p)
		},
		Update: func(tx *Tx, old, p *RBACPolicy, _ Input) error {
			if p.Target == old.Target {
				return nil
			}
			return settlePolicy(tx, p)
		},
		Locked: func(_ *Tx, p *RBACPolicy) error { return p.refuseEveryone() },
	}).After(func(tx *Tx, before, after *RBACPolicy) error {
		collection, err := tx.engine.shareable(cmp.Or(after, before).ObjectType)
		if err != nil {
			return err
		}
		return collection.followPolicy(tx, before, after)
	})
}

func (r *Registry) shareable(objectType string) (shareable, error) {
	var known []string
	for _, c := range r.Collections {
		if name := c.Spec().RBACType; name == "" {
			continue
		} else if known = append(known, name); name == objectType {
			return c, nil
		}
	}
	return nil, Invalid("%s is not a valid RBAC object type: use one of %s.", Quote(objectType), strings.Join(known, ", "))
}

func (p *RBACPolicy) refuseEveryone() error {
	if p.Target != Everyone {
		return nil
	}
	return Forbidden("Only an admin may share %s %s with every project, or end that: name one project.", p.ObjectType, Quote(p.ObjectID))
}

func settlePolicy(tx *Tx, p *RBACPolicy) error {
	collection, err := tx.engine.shareable(p.ObjectType)
	if err != nil {
		return err
	}
	if p.ByAdmin = tx.Caller.IsAdmin(); !p.ByAdmin {
		if err := p.refuseEveryone(); err != nil {
			return err
		}
	}
	if err := collection.admitPolicy(tx, p); err != nil {
		return err
	}
	same, err := findPolicy(tx, p.ObjectID, p.Action, p.Target)
	if same != nil {
		return Conflict("DuplicateRbacPolicy", "An RBAC policy already gives %s %s to %s %s.", Quote(p.Target), p.Action, p.ObjectType, p.ObjectID)
	}
	return err
}

// RepairSharing makes objects and policies agree after a release that has no policies has written.
// An object's attribute decides whether it is for everyone, and the policies decide the rest.
func RepairSharing(tx *Tx) error {
	for _, c := range tx.engine.Collections {
		if c.Spec().RBACType == "" {
			continue
		}
		if err := c.repairSharing(tx); err != nil {
			return err
		}
	}
	return nil
}
