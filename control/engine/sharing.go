package engine

import (
	"cmp"
	"reflect"
	"slices"

	"neutrino/control/store"
)

// Sharing is one action that policies can grant on a resource's objects.
type Sharing[T any] struct {
	Action Action
	// Attribute names the boolean that is stored true while there is a policy for everyone. Either can be written, and the
	// other follows. Earlier releases know only the attribute, and so share nothing that is meant for single projects.
	Attribute string
	// OwnerSeesAny shows the owner the attribute as true while there is any policy.
	OwnerSeesAny bool
	// Users returns the projects that depend on the action. Their policies cannot be withdrawn.
	Users func(tx *Tx, object *T) ([]string, error)
	// InUse is the type of that refusal if the request cleared the attribute. It is RbacPolicyInUse by default.
	InUse string
	// Check, if set, may refuse a new target.
	Check func(tx *Tx, object *T, target string) error
}

const policyInUse = "RbacPolicyInUse"

// HasTargets reports whether a policy gives the action to a single project.
func (m *Meta) HasTargets(action Action) bool { return slices.Contains(m.Targeted, action) }

// sharing returns nil if the resource lacks the action.
func (r *Resource[T]) sharing(tx *Tx, action Action) *Sharing[T] {
	all := r.rules(tx).Sharing
	if i := slices.IndexFunc(all, func(s Sharing[T]) bool { return s.Action == action }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (r *Resource[T]) forEveryone(s *Sharing[T], object *T) reflect.Value {
	return r.schema.find(s.Attribute).of(reflect.ValueOf(object).Elem())
}

// Shows returns the value that an action's attribute has for the caller.
func (r *Resource[T]) Shows(tx *Tx, object *T, action Action) (bool, error) {
	if m := MetaOf(object); r.sharing(tx, action).OwnerSeesAny && m.HasTargets(action) && tx.Caller.Owns(m.ProjectID) {
		return true, nil
	}
	access, err := r.AccessOf(tx, tx.Caller.ProjectID, object, action)
	return access > NoAccess, err
}

func (r *Resource[T]) admitPolicy(tx *Tx, p *RBACPolicy) error {
	s := r.sharing(tx, p.Action)
	if s == nil {
		return BadRequestAs("InvalidActionForType", "%s is not an action for a %s: use %s.", Quote(p.Action), p.ObjectType, AsShared)
	}
	object, err := r.Lookup(tx, p.ObjectID)
	if err != nil {
		return err
	} else if !tx.Caller.Owns(MetaOf(object).ProjectID) {
		return Invalid("%s %s belongs to another project: only its owner may share it.", p.ObjectType, p.ObjectID)
	}
	if _, err := r.Owned(tx, p.ObjectID); err != nil || s.Check == nil {
		return err
	}
	return s.Check(tx, object, p.Target)
}

// followPolicy brings an object up to date with a stored change to one of its policies.
func (r *Resource[T]) followPolicy(tx *Tx, before, after *RBACPolicy) error {
	p := cmp.Or(after, before)
	object, err := r.Maybe(tx, p.ObjectID)
	if object == nil {
		return err
	}
	s := r.sharing(tx, p.Action)
	had, has := before != nil && before.Target == Everyone, after != nil && after.Target == Everyone
	if everyone := r.forEveryone(s, object); had != has {
		if everyone.Bool() == has && (before == nil || after == nil) {
			return nil // It is the policy that follows.
		}
		everyone.SetBool(has)
	}
	if _, err := r.noteTargets(tx, object); err != nil {
		return err
	}
	if before != nil && (after == nil || after.Target != before.Target) {
		// As in Neutron, only an external network's policy can be narrowed to the one project that uses it.
		var discounted string
		if after != nil && p.Action == AsShared {
			discounted = after.Target
		}
		if err := r.checkUnused(tx, s, object, withdrawal{before.Target, discounted, policyInUse}); err != nil {
			return err
		}
	}
	return r.Save(tx, object)
}

func (r *Resource[T]) noteTargets(tx *Tx, object *T) (changed bool, err error) {
	m := MetaOf(object)
	var targeted []Action
	for _, s := range r.rules(tx).Sharing {
		ids, err := RBACPolicies.IDs(tx, store.Query{Key: targetedKey(&RBACPolicy{ObjectID: m.ID, Action: s.Action}), Limit: 1})
		if err != nil {
			return false, err
		} else if len(ids) > 0 {
			targeted = append(targeted, s.Action)
		}
	}
	changed, m.Targeted = !slices.Equal(m.Targeted, targeted), targeted
	return changed, nil
}

// withdrawal is the end of a policy for target. The access that discounted has now does not make up for it.
type withdrawal struct{ target, discounted, errorType string }

func (r *Resource[T]) checkUnused(tx *Tx, s *Sharing[T], object *T, w withdrawal) error {
	users, err := s.Users(tx, object)
	for _, user := range sortedSet(users) {
		if user == "" || user == MetaOf(object).ProjectID || w.target != Everyone && w.target != user {
			continue
		}
		if access, err := r.AccessOf(tx, user, object, s.Action); err != nil {
			return err
		} else if access == NoAccess || user == w.discounted {
			return Conflict(w.errorType, "Project %s uses %s %s by this %s policy: have it stop, or give it another policy first.",
				user, r.spec.RBACType, r.ID(object), s.Action)
		}
	}
	return err
}

// followObject brings the policies up to date with a stored change to their object.
func (r *Resource[T]) followObject(tx *Tx, before, after *T) error {
	if after == nil && r.rules(tx).Sharing != nil {
		return RBACPolicies.RemoveAll(tx, "object_id", r.ID(before))
	}
	for _, s := range r.rules(tx).Sharing {
		had := before != nil && r.forEveryone(&s, before).Bool()
		if had == r.forEveryone(&s, after).Bool() {
			continue
		}
		if err := r.mirrorAttribute(tx, &s, after); err != nil {
			return err
		}
		if had {
			if err := r.checkUnused(tx, &s, after, withdrawal{target: Everyone, errorType: cmp.Or(s.InUse, policyInUse)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// mirrorAttribute adds or removes the policy for everyone.
func (r *Resource[T]) mirrorAttribute(tx *Tx, s *Sharing[T], object *T) error {
	m := MetaOf(object)
	policy, err := findPolicy(tx, m.ID, s.Action, Everyone)
	switch wanted := r.forEveryone(s, object).Bool(); {
	case err != nil || wanted == (policy != nil):
		return err
	case !wanted:
		return RBACPolicies.Remove(tx, policy.ID)
	}
	return RBACPolicies.Insert(tx, &RBACPolicy{
		Meta: Meta{ProjectID: m.ProjectID}, ObjectType: r.spec.RBACType, ObjectID: m.ID, Action: s.Action, Target: Everyone, ByAdmin: true,
	})
}

// WithdrawTargets removes an action's policies for single projects, from an object that is being updated.
func (r *Resource[T]) WithdrawTargets(tx *Tx, object *T, action Action) error {
	key := targetedKey(&RBACPolicy{ObjectID: r.ID(object), Action: action})
	if err := RBACPolicies.RemoveAll(tx, key.Name, key.Value); err != nil {
		return err
	}
	_, err := r.noteTargets(tx, object)
	return err
}

func (r *Resource[T]) repairSharing(tx *Tx) error {
	policies, err := RBACPolicies.All(tx)
	orphaned := map[string]bool{}
	for _, p := range policies {
		if p.ObjectType == r.spec.RBACType {
			orphaned[p.ObjectID] = true
		}
	}
	for page := (store.Query{Limit: 1000}); err == nil; {
		var objects []*T
		if objects, err = r.List(tx, page); len(objects) == 0 {
			break
		}
		for _, object := range objects {
			page.After = r.ID(object)
			if err := r.repairObject(tx, object, orphaned[page.After]); err != nil {
				return err
			}
			delete(orphaned, page.After)
		}
	}
	for id := range orphaned {
		if err == nil {
			err = RBACPolicies.RemoveAll(tx, "object_id", id)
		}
	}
	return err
}

func (r *Resource[T]) repairObject(tx *Tx, object *T, hasPolicies bool) error {
	for _, s := range r.rules(tx).Sharing {
		if hasPolicies || r.forEveryone(&s, object).Bool() {
			if err := r.mirrorAttribute(tx, &s, object); err != nil {
				return err
			}
		}
	}
	if !hasPolicies {
		return nil
	}
	if changed, err := r.noteTargets(tx, object); !changed {
		return err
	}
	return r.SaveStatus(tx, object)
}
