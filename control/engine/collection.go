package engine

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// Collection is a Resource of any type. Its methods act on what the request's path names.
type Collection interface {
	Spec() Spec
	CreateObject(tx *Tx, given Input) (Object, error)
	ShowObject(tx *Tx) (Object, error)
	UpdateObject(tx *Tx, given Input) (Object, error)
	DeleteObject(tx *Tx) error
	ListObjects(tx *Tx, query ListQuery) (Page, error)
	// ShowListed returns what shows the objects of a Page, which can take several transactions. An
	// object that has gone meanwhile, or no longer matches the query, is nil.
	ShowListed(tx *Tx, query ListQuery) (func(id string) (Object, error), error)
	// EditTags replaces an object's tags with what edit makes of them.
	EditTags(tx *Tx, edit func([]string) ([]string, error)) ([]string, error)

	shareable
	lookupMeta(tx *Tx, id string) (*Meta, error)
	countUsed(tx *Tx, quota *projectQuota) (int, error)
	owners(tx *Tx) ([]string, error)
}

// Spec returns the resource's description, with its defaults filled in.
func (r *Resource[T]) Spec() Spec { return r.spec }

func (r *Resource[T]) lookupMeta(tx *Tx, id string) (*Meta, error) {
	object, err := r.Lookup(tx, id)
	if err != nil {
		return nil, err
	}
	return MetaOf(object), nil
}

func (r *Resource[T]) parentID(tx *Tx) string { return tx.PathValue(r.spec.ParentAttribute) }

// resolve finds the object in the request's path, with Lookup or Owned.
func (r *Resource[T]) resolve(tx *Tx, find func(*Tx, string) (*T, error)) (*T, error) {
	object, err := find(tx, tx.PathValue("id"))
	if err != nil {
		return nil, err
	}
	if r.spec.Parent != nil && r.parentField(object).String() != r.parentID(tx) {
		return nil, r.NotFound(tx.PathValue("id"))
	}
	if revision := MetaOf(object).Revision; tx.Revisions != nil && !slices.Contains(tx.Revisions, revision) {
		return nil, Refuse(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed",
			"Constrained to %d, but current revision is %d: read the object again.", tx.Revisions[0], revision)
	}
	return object, nil
}

func (r *Resource[T]) parentField(object *T) reflect.Value {
	return r.schema.find(r.spec.ParentAttribute).of(reflect.ValueOf(object).Elem())
}

// SetDefaults sets every attribute whose tag has a default.
func (r *Resource[T]) SetDefaults(object *T) {
	for _, a := range r.schema {
		if a.initial != "" {
			a.reset(a.of(reflect.ValueOf(object).Elem()))
		}
	}
}

// Parse decodes a create into a new object, but neither runs Rules.Create nor stores it.
func (r *Resource[T]) Parse(tx *Tx, given Input) (*T, error) {
	object := new(T)
	r.SetDefaults(object)
	return object, r.apply(tx, object, given, onCreate)
}

// CreateFrom does all that a client's create does. parentID is empty unless the
// collection is nested.
func (r *Resource[T]) CreateFrom(tx *Tx, parentID string, given Input) (*T, error) {
	if r.spec.AdminOnly && !tx.Caller.IsAdmin() {
		return nil, Forbidden("Only an admin may create %s.", r.spec.Plural)
	}
	if admit := r.rules(tx).BeforeCreate; admit != nil {
		if err := admit(tx, parentID); err != nil {
			return nil, err
		}
	}
	given, err := mergeProjectAttributes(given)
	if err != nil {
		return nil, err
	}
	object, err := r.Parse(tx, given)
	if err != nil {
		return nil, err
	}
	m := MetaOf(object)
	m.ID, m.ProjectID = NewID(), cmp.Or(m.ProjectID, tx.Caller.ProjectID)
	if !tx.Caller.Owns(m.ProjectID) {
		return nil, r.refuseOtherProject()
	}
	if r.spec.Parent != nil {
		parent, err := r.spec.Parent.lookupMeta(tx, parentID)
		if err != nil {
			return nil, err
		}
		m.ProjectID = parent.ProjectID
		r.parentField(object).SetString(parentID)
	}
	if r.rules(tx).Create != nil {
		if err := r.rules(tx).Create(tx, object, given); err != nil {
			return nil, err
		}
	}
	if err := r.Insert(tx, object); err != nil {
		return nil, err
	}
	if r.rules(tx).Created != nil {
		if err := r.rules(tx).Created(tx, object, given); err != nil {
			return nil, err
		}
	}
	if err := r.CheckQuota(tx, m.ProjectID); err != nil {
		return nil, err
	}
	return r.Get(tx, m.ID)
}

func (r *Resource[T]) refuseOtherProject() error {
	const message = "Specifying 'project_id' or 'tenant_id' other than the authenticated project requires admin privileges."
	if r.spec.Dialect == Octavia {
		return Forbidden(message)
	}
	return BadRequest(message)
}

// mergeProjectAttributes turns tenant_id into project_id.
func mergeProjectAttributes(given Input) (Input, error) {
	if !given.Has("tenant_id") {
		return given, nil
	}
	if given.Has("project_id") && !reflect.DeepEqual(given["project_id"], given["tenant_id"]) {
		return nil, BadRequest("'project_id' and 'tenant_id' do not match")
	}
	merged := maps.Clone(given)
	merged["project_id"] = given["tenant_id"]
	delete(merged, "tenant_id")
	return merged, nil
}

// apply decodes a request into an object. when is onCreate or onUpdate.
func (r *Resource[T]) apply(tx *Tx, object *T, given Input, when flag) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		a := r.schema.find(name)
		switch {
		case a == nil || a.is(hidden) && !a.is(onCreate|onUpdate):
			return BadRequest("Unrecognized attribute(s) %s.", Quote(name))
		case !a.is(when) && when == onCreate:
			return BadRequest("Attribute '%s' not allowed in POST.", name)
		case !a.is(when):
			return BadRequest("Cannot update read-only attribute %s.", name)
		}
		if err := r.applyAttribute(tx, a, object, given[name]); err != nil {
			return err
		}
	}
	for _, a := range r.schema {
		if when == onCreate && a.is(required) && given[a.name] == nil {
			return BadRequest("Failed to parse request. Required attribute '%s' not specified.", a.name)
		}
	}
	if !given.Has("tags") {
		return nil
	}
	return r.normaliseTags(MetaOf(object))
}

func (r *Resource[T]) applyAttribute(tx *Tx, a *attribute, object *T, raw any) error {
	field := a.of(reflect.ValueOf(object).Elem())
	before := field.Interface()
	if raw == nil && r.spec.Dialect != Neutron && !a.is(required) {
		a.reset(field)
	} else if err := a.decode(raw, field); err != nil {
		return BadRequest("Invalid input for %s. Reason: %v.", a.name, err)
	}
	if !tx.Caller.IsAdmin() && (a.is(private) || a.is(adminOnly) && !reflect.DeepEqual(before, field.Interface())) {
		return Forbidden("Only an admin may set the %s attribute '%s'.", r.spec.Singular, a.name)
	}
	return nil
}

// UpdateFrom does all that a client's update does, to an object that the caller owns.
func (r *Resource[T]) UpdateFrom(tx *Tx, id string, given Input) (*T, error) {
	old, err := r.Owned(tx, id)
	if err != nil {
		return nil, err
	}
	next, err := r.Get(tx, id)
	if err != nil {
		return nil, err
	}
	if err := r.apply(tx, next, given, onUpdate); err != nil {
		return nil, err
	}
	if r.rules(tx).Update != nil {
		if err := r.rules(tx).Update(tx, old, next, given); err != nil {
			return nil, err
		}
	}
	if err := r.Save(tx, next); err != nil {
		return nil, err
	}
	return r.Get(tx, id)
}

// UpdateIfDifferent is UpdateFrom with those attributes of a parsed create that an update
// may set. It stores nothing if the object already has their values.
func (r *Resource[T]) UpdateIfDifferent(tx *Tx, object *T, given Input) error {
	maps.DeleteFunc(given, func(name string, _ any) bool { return !r.schema.find(name).is(onUpdate) })
	next := *object
	if err := r.apply(tx, &next, given, onUpdate); err != nil || reflect.DeepEqual(&next, object) {
		return err
	}
	_, err := r.UpdateFrom(tx, r.ID(object), given)
	return err
}

// Render expands an object and shows it as the caller may see it.
func (r *Resource[T]) Render(tx *Tx, object *T) (Object, error) {
	if err := r.expand(tx, object); err != nil {
		return nil, err
	}
	shown, value := make(Object, len(r.schema)), reflect.ValueOf(object).Elem()
	for _, a := range r.schema {
		if a.shownTo(tx.Caller) {
			if shown[a.name] = a.render(value, r.spec.Dialect); a.is(quoted) {
				shown[a.name] = fmt.Sprint(shown[a.name])
			}
		}
	}
	for _, s := range r.rules(tx).Sharing {
		var err error
		if shown[s.Attribute], err = r.Shows(tx, object, s.Action); err != nil {
			return nil, err
		}
	}
	if project, ok := shown["project_id"]; ok {
		shown["tenant_id"] = project
	}
	return shown, nil
}

// RenderAll renders a list, which is never nil.
func (r *Resource[T]) RenderAll(tx *Tx, objects []*T) (shown []Object, err error) {
	shown = make([]Object, len(objects))
	for i, object := range objects {
		if shown[i], err = r.Render(tx, object); err != nil {
			return nil, err
		}
	}
	return shown, nil
}

func (r *Resource[T]) expand(tx *Tx, object *T) error {
	if r.rules(tx).Expand == nil {
		return nil
	}
	return r.rules(tx).Expand(tx, object)
}

// CreateObject implements Collection.
func (r *Resource[T]) CreateObject(tx *Tx, given Input) (Object, error) {
	object, err := r.CreateFrom(tx, r.parentID(tx), given)
	if err != nil {
		return nil, err
	}
	return r.Render(tx, object)
}

// ShowObject implements Collection.
func (r *Resource[T]) ShowObject(tx *Tx) (Object, error) {
	object, err := r.resolve(tx, r.Lookup)
	if err != nil {
		return nil, err
	}
	return r.Render(tx, object)
}

// UpdateObject implements Collection.
func (r *Resource[T]) UpdateObject(tx *Tx, given Input) (Object, error) {
	if _, err := r.resolve(tx, r.Owned); err != nil {
		// Neutron judges a body's form before it looks for the object.
		if malformed := r.apply(tx, new(T), given, onUpdate); r.spec.Dialect == Neutron && HasStatus(malformed, http.StatusBadRequest) {
			return nil, malformed
		}
		return nil, err
	}
	object, err := r.UpdateFrom(tx, tx.PathValue("id"), given)
	if err != nil {
		return nil, err
	}
	return r.Render(tx, object)
}

// DeleteObject implements Collection.
func (r *Resource[T]) DeleteObject(tx *Tx) error {
	object, err := r.resolve(tx, r.deletable)
	if err != nil {
		return err
	}
	if r.rules(tx).Delete != nil {
		if err := r.rules(tx).Delete(tx, object); err != nil {
			return err
		}
	}
	return r.Remove(tx, tx.PathValue("id"))
}

// EditTags implements Collection.
func (r *Resource[T]) EditTags(tx *Tx, edit func([]string) ([]string, error)) ([]string, error) {
	object, err := r.resolve(tx, r.Owned)
	if err != nil {
		return nil, err
	}
	m := MetaOf(object)
	if m.Tags, err = edit(m.Tags); err != nil {
		return nil, err
	}
	if err := r.normaliseTags(m); err != nil {
		return nil, err
	}
	return append([]string{}, m.Tags...), r.Save(tx, object)
}

func (r *Resource[T]) normaliseTags(m *Meta) error {
	m.Tags = sortedSet(m.Tags)
	if r.spec.Dialect == Octavia {
		// Kubernetes' controller clears a load balancer's tags by sending an empty one.
		m.Tags = slices.DeleteFunc(m.Tags, func(tag string) bool { return tag == "" })
	}
	if limit := r.spec.Dialect.maxTags(); len(m.Tags) > limit {
		return BadRequest("An object can have at most %d tags: remove some.", limit)
	}
	for _, tag := range m.Tags {
		if tag == "" || strings.Contains(tag, ",") {
			return BadRequest("The tag %s is empty or has a comma, so no filter could name it.", Quote(tag))
		}
	}
	return nil
}
