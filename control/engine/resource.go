package engine

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"neutrino/control/model"
	"neutrino/control/store"
)

// Meta is what every resource has. Its keys are "name" and "project_id".
type Meta struct {
	ID          string       `json:"id"`
	Name        string       `json:"name,omitempty" api:"create,update,key"`
	Description string       `json:"description,omitempty" api:"create,update"`
	ProjectID   string       `json:"project_id" api:"create,key"`
	Tags        []string     `json:"tags,omitempty"`
	Revision    int64        `json:"revision_number"`
	CreatedAt   time.Time    `json:"created_at"`
	UpdatedAt   time.Time    `json:"updated_at"`
	Number      model.Number `json:"number" api:"hidden"`
	// Targeted are the actions that RBAC policies give to single projects.
	Targeted []Action `json:"targeted,omitempty" api:"hidden"`
}

// BareMeta is the Spec.Omit of a resource that shows only its id and project.
var BareMeta = []string{"name", "description", "tags", "revision_number", "created_at", "updated_at"}

func (m *Meta) meta() *Meta { return m }

// MetaOf returns the Meta that an object embeds.
func MetaOf[T any](object *T) *Meta { return any(object).(interface{ meta() *Meta }).meta() }

// Spec says how a resource appears in the API.
type Spec struct {
	Dialect Dialect
	// Singular is the kind in the store, and the name of the quota.
	Singular string
	// BodyKey is the key of one object in a body. It is Singular by default.
	BodyKey string
	// Plural is Singular and an s by default.
	Plural string
	// Path is below the version, and is Plural with hyphens by default. A nested
	// collection names its ParentAttribute: "lbaas/pools/{pool_id}/members".
	Path string
	// TagPath, if set, is a second Path for its tags alone.
	TagPath string
	// Title starts messages and error types. It is Singular in CamelCase by default.
	Title string
	// Parent must be visible to whoever uses a nested collection. A new object takes
	// its project, and has its id in ParentAttribute, which should be a key.
	Parent          Collection
	ParentAttribute string
	// Omit names the attributes of Meta that clients do not see.
	Omit []string
	// AdminOnly shows other callers an empty collection.
	AdminOnly bool
	// RBACType is the object_type of its policies, if it has Rules.Sharing.
	RBACType string
	// NotOwnedStatus refuses a change to an object that is only shared with the caller. It is 403 by default.
	NotOwnedStatus int
	// Quota lets projects be limited in how many they have.
	Quota bool
	// QuotaAlias is a second name that clients use for the quota.
	QuotaAlias string
	// QuotaUnit tells a refused client what the quota counts. It is Plural by default.
	QuotaUnit string
	// TagsOnCreate lets a create carry tags, which Neutron otherwise takes only in a second request.
	TagsOnCreate bool
}

// Resource is one type of object. The methods of its Table ignore the caller, and
// Put and Delete run no hooks: rules write through Insert, Save and Remove.
type Resource[T any] struct {
	store.Table[T]
	spec   Spec
	schema schema
}

// Declare describes a resource whose struct embeds Meta.
func Declare[T any](spec Spec) *Resource[T] {
	spec.BodyKey = cmp.Or(spec.BodyKey, spec.Singular)
	spec.Plural = cmp.Or(spec.Plural, spec.Singular+"s")
	spec.Path = cmp.Or(spec.Path, strings.ReplaceAll(spec.Plural, "_", "-"))
	if spec.Title == "" {
		for word := range strings.SplitSeq(spec.Singular, "_") {
			spec.Title += strings.ToUpper(word[:1]) + word[1:]
		}
	}
	r := &Resource[T]{spec: spec, schema: parseSchema(reflect.TypeFor[T]())}
	for _, a := range r.schema {
		switch {
		case slices.Contains(spec.Omit, a.name) || spec.Dialect == Octavia && a.name == "revision_number":
			if a.flags = a.flags&keyed | hidden; a.name == "project_id" {
				a.flags |= filterable // or nobody could find what a deleted project has left
			}
		case spec.Dialect == Octavia && a.name == "tags":
			a.flags |= onCreate | onUpdate
		case spec.TagsOnCreate && a.name == "tags":
			a.flags |= onCreate
		}
	}
	r.Table = store.Table[T]{
		Kind: spec.Singular,
		ID:   func(object *T) string { return MetaOf(object).ID },
		Keys: func(object *T) []store.Key { return r.schema.keys(reflect.ValueOf(object).Elem()) },
	}
	return r
}

// WithKeys indexes a resource by more than its attributes.
func (r *Resource[T]) WithKeys(more func(*T) []store.Key) *Resource[T] {
	tagged := r.Keys
	r.Keys = func(object *T) []store.Key { return append(tagged(object), more(object)...) }
	return r
}

// NewID draws an id, for a rule that needs an object's before it calls Insert.
func NewID() string { return uuid.NewString() }

// Insert stores a new object, giving it a number, its times and, if it has none, an id.
func (r *Resource[T]) Insert(tx *Tx, object *T) (err error) {
	m := MetaOf(object)
	if m.ID == "" {
		m.ID = NewID()
	}
	if m.Number, err = tx.NextNumber(); err != nil {
		return err
	}
	m.Revision, m.CreatedAt, m.UpdatedAt = 1, tx.Now.Truncate(time.Second), tx.Now.Truncate(time.Second)
	return r.write(tx, nil, object)
}

// Save stores a changed object with its next revision.
func (r *Resource[T]) Save(tx *Tx, object *T) error {
	m := MetaOf(object)
	before, err := r.Get(tx, m.ID)
	if err != nil {
		return err
	}
	m.Revision, m.UpdatedAt = MetaOf(before).Revision+1, tx.Now.Truncate(time.Second)
	return r.write(tx, before, object)
}

// SaveStatus is Save without a new revision, for what agents report.
func (r *Resource[T]) SaveStatus(tx *Tx, object *T) error {
	before, err := r.Get(tx, MetaOf(object).ID)
	if err != nil {
		return err
	}
	return r.write(tx, before, object)
}

// Touch saves an object unchanged, because a part of it that is stored elsewhere has
// changed. It ignores one that is gone.
func (r *Resource[T]) Touch(tx *Tx, id string) error {
	object, err := r.Maybe(tx, id)
	if object == nil {
		return err
	}
	return r.Save(tx, object)
}

func (r *Resource[T]) write(tx *Tx, before, after *T) error {
	if err := runHooks(tx, r.rules(tx).before, before, after); err != nil {
		return err
	}
	stored := *after
	for _, a := range r.schema {
		if a.is(derived | inputOnly) {
			a.of(reflect.ValueOf(&stored).Elem()).SetZero()
		}
	}
	if err := r.Put(tx, &stored); err != nil {
		return err
	}
	if before == nil {
		r.noteUsage(tx, after, 1)
	}
	if err := r.followObject(tx, before, after); err != nil {
		return err
	}
	return runHooks(tx, r.rules(tx).after, before, after)
}

// Remove deletes an object, if it exists, and frees the claims made in its id.
func (r *Resource[T]) Remove(tx *Tx, id string) error {
	before, err := r.Maybe(tx, id)
	if before == nil {
		return err
	}
	if err := errors.Join(r.Delete(tx, id), tx.ReleaseAll(id)); err != nil {
		return err
	}
	r.noteUsage(tx, before, -1)
	if err := r.followObject(tx, before, nil); err != nil {
		return err
	}
	return runHooks(tx, r.rules(tx).after, before, nil)
}

// RemoveAll removes every object that has a key.
func (r *Resource[T]) RemoveAll(tx *Tx, name, value string) error {
	return r.Each(tx, name, value, func(object *T) error { return r.Remove(tx, r.ID(object)) })
}

func runHooks[T any](tx *Tx, hooks []Hook[T], before, after *T) error {
	for _, hook := range hooks {
		if err := hook(tx, before, after); err != nil {
			return err
		}
	}
	return nil
}
