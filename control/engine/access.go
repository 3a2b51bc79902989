package engine

import (
	"cmp"
	"net/http"

	"neutrino/control/store"
)

// This file decides who may see, use and change an object. sharing.go keeps the policies that it reads.

// Access is what a caller has to an object. Each level includes those before it.
type Access int

const (
	// NoAccess makes the object look as if it did not exist.
	NoAccess Access = iota
	// Offered lets the caller see and use the object, by the choice of another project. The caller
	// was not asked, so such an object never takes a name from one of a higher level.
	Offered
	// Granted is the same by an admin's choice.
	Granted
	// Own also lets it change the object.
	Own
)

// GrantedIf is the access that an attribute which only an admin sets gives to everyone.
func GrantedIf(set bool) Access {
	if set {
		return Granted
	}
	return NoAccess
}

// AccessTo returns the most that the caller has, by any way.
func (r *Resource[T]) AccessTo(tx *Tx, object *T) (access Access, err error) {
	switch {
	case r.spec.AdminOnly && !tx.Caller.IsAdmin():
		return NoAccess, nil
	case tx.Caller.Owns(MetaOf(object).ProjectID):
		return Own, nil
	case r.rules(tx).Shared != nil:
		if access, err = r.rules(tx).Shared(tx, object); err != nil {
			return NoAccess, err
		}
	}
	for _, s := range r.rules(tx).Sharing {
		granted, err := r.AccessOf(tx, tx.Caller.ProjectID, object, s.Action)
		if err != nil {
			return NoAccess, err
		}
		access = max(access, granted)
	}
	return access, nil
}

// AccessFor returns what the caller has for one action.
func (r *Resource[T]) AccessFor(tx *Tx, object *T, action Action) (Access, error) {
	if tx.Caller.Owns(MetaOf(object).ProjectID) {
		return Own, nil
	}
	return r.AccessOf(tx, tx.Caller.ProjectID, object, action)
}

// AccessOf returns what policies give a project, whether or not it owns the object.
func (r *Resource[T]) AccessOf(tx *Tx, projectID string, object *T, action Action) (Access, error) {
	if r.forEveryone(r.sharing(tx, action), object).Bool() {
		return Granted, nil
	}
	policy, err := r.PolicyFor(tx, projectID, object, action)
	switch {
	case policy == nil:
		return NoAccess, err
	case policy.ByAdmin:
		return Granted, nil
	}
	return Offered, nil
}

// PolicyFor returns the policy that names a project, or nil.
func (r *Resource[T]) PolicyFor(tx *Tx, projectID string, object *T, action Action) (*RBACPolicy, error) {
	if !MetaOf(object).HasTargets(action) {
		return nil, nil
	}
	return findPolicy(tx, r.ID(object), action, projectID)
}

// Visible reports whether the caller may see an object.
func (r *Resource[T]) Visible(tx *Tx, object *T) (bool, error) {
	access, err := r.AccessTo(tx, object)
	return access > NoAccess, err
}

// Lookup returns an object that the caller may see, or a 404. Every id that comes from
// a client goes through Lookup or Owned.
func (r *Resource[T]) Lookup(tx *Tx, id string) (*T, error) {
	object, err := r.Maybe(tx, id)
	if object == nil {
		return nil, cmp.Or(err, r.NotFound(id))
	}
	if visible, err := r.Visible(tx, object); err != nil || !visible {
		return nil, cmp.Or(err, r.NotFound(id))
	}
	return object, nil
}

// Owned is Lookup, and refuses an object that the caller may see but not change.
func (r *Resource[T]) Owned(tx *Tx, id string) (*T, error) {
	object, err := r.Lookup(tx, id)
	switch {
	case err != nil:
		return nil, err
	case !tx.Caller.Owns(MetaOf(object).ProjectID):
		return nil, Refuse(cmp.Or(r.spec.NotOwnedStatus, http.StatusForbidden), "PolicyNotAuthorized",
			"%s %s belongs to another project: only its owner may do this.", r.spec.Title, id)
	case r.rules(tx).Locked != nil && !tx.Caller.IsAdmin():
		err = r.rules(tx).Locked(tx, object)
	}
	return object, err
}

// deletable is Owned, unless seeing the object is enough.
func (r *Resource[T]) deletable(tx *Tx, id string) (*T, error) {
	if r.rules(tx).SharedMayDelete {
		return r.Lookup(tx, id)
	}
	return r.Owned(tx, id)
}

// NotFound is the 404 for an id.
func (r *Resource[T]) NotFound(id string) error {
	return NotFound(r.spec.Title+"NotFound", "%s %.80s could not be found.", r.spec.Title, id)
}

// SharedIDs returns the objects that have a policy for the caller's project, or for everyone.
func (r *Resource[T]) SharedIDs(tx *Tx) (ids []string, err error) {
	if r.rules(tx).Sharing == nil {
		return nil, nil
	}
	for _, target := range []string{tx.Caller.ProjectID, Everyone} {
		policies, err := RBACPolicies.List(tx, store.Query{Key: targetKey(r.spec.RBACType, target)})
		if err != nil {
			return nil, err
		}
		for _, policy := range policies {
			ids = append(ids, policy.ObjectID)
		}
	}
	return sortedSet(ids), nil
}

// isShadowed reports whether an object is only Offered, and its name is also that of one with a better claim.
func (r *Resource[T]) isShadowed(tx *Tx, object *T) (bool, error) {
	if access, err := r.AccessTo(tx, object); access != Offered {
		return false, err
	}
	name := MetaOf(object).Name
	return Once(tx, r.Kind+" named "+name, func() (taken bool, err error) {
		err = r.Each(tx, "name", name, func(namesake *T) error {
			access, err := r.AccessTo(tx, namesake)
			taken = taken || access > Offered
			return err
		})
		return taken, err
	})
}
