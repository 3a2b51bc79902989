package engine

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"neutrino/control/store"
)

// Unlimited is the quota that allows any number.
const Unlimited = -1

// projectQuota holds the limits that differ from the defaults, by resource.
type projectQuota struct {
	ProjectID string         `json:"project_id"`
	Limits    map[string]int `json:"limits"`
	// Grandfathered are the resources to which neither Engine.BuiltinQuotas nor Rules.AlsoUses
	// applies, because the project is older than they are and no admin has set that limit since.
	Grandfathered []string `json:"grandfathered,omitempty"`

	configured, builtin map[string]int
}

var projectQuotas = store.Table[projectQuota]{Kind: "quota", ID: func(q *projectQuota) string { return q.ProjectID }}

func quotaOf(tx *Tx, projectID string) (*projectQuota, error) {
	quota, err := projectQuotas.Maybe(tx, projectID)
	if err != nil {
		return nil, err
	}
	quota = cmp.Or(quota, &projectQuota{ProjectID: projectID, Limits: map[string]int{}})
	return quota, quota.loadDefaults(tx)
}

func (q *projectQuota) loadDefaults(tx *Tx) (err error) {
	if q.configured = tx.engine.DefaultQuotas; tx.engine.BuiltinQuotas != nil {
		q.builtin, err = tx.engine.BuiltinQuotas(tx, q.ProjectID)
	}
	return err
}

func (q *projectQuota) limit(resource string) int {
	for _, limits := range []map[string]int{q.Limits, q.configured} {
		if limit, ok := limits[resource]; ok {
			return limit
		}
	}
	if limit, ok := q.builtin[resource]; ok && !slices.Contains(q.Grandfathered, resource) {
		return limit
	}
	return Unlimited
}

// unset gives the project the limit of a new one.
func (q *projectQuota) unset(resource string) {
	delete(q.Limits, resource)
	q.Grandfathered = slices.DeleteFunc(q.Grandfathered, func(name string) bool { return name == resource })
}

// GrandfatherQuotas lets these projects, and all that own anything, keep the limits that they
// had before there were BuiltinQuotas.
func GrandfatherQuotas(tx *Tx, projectIDs []string) error {
	var resources []string
	for _, c := range tx.engine.Collections {
		if !c.Spec().Quota {
			continue
		}
		owners, err := c.owners(tx)
		if err != nil {
			return err
		}
		resources, projectIDs = append(resources, c.Spec().Singular), append(projectIDs, owners...)
	}
	for _, id := range sortedSet(projectIDs) {
		if id == "" { // the server's own ports
			continue
		}
		quota, err := quotaOf(tx, id)
		if err != nil {
			return err
		}
		quota.Grandfathered = resources
		if err := projectQuotas.Put(tx, quota); err != nil {
			return err
		}
	}
	return nil
}

func (r *Resource[T]) owners(tx *Tx) (projectIDs []string, err error) {
	for page := (store.Query{Limit: 1000}); ; {
		objects, err := r.List(tx, page)
		if len(objects) == 0 {
			return projectIDs, err
		}
		for _, object := range objects {
			projectIDs, page.After = append(projectIDs, MetaOf(object).ProjectID), r.ID(object)
		}
		projectIDs = sortedSet(projectIDs)
	}
}

// usage is how much of one quota a project uses. A transaction counts that once and then
// follows its own changes, so that a bulk's work is linear.
type usage struct {
	// used means nothing if there is no limit.
	limit, used   int
	grandfathered bool
}

type usageKey struct{ resource, projectID string }

func (r *Resource[T]) countUsed(tx *Tx, quota *projectQuota) (int, error) {
	owned, err := r.Count(tx, store.By("project_id", quota.ProjectID))
	if err != nil || r.rules(tx).AlsoUses == nil || slices.Contains(quota.Grandfathered, r.Kind) {
		return owned, err
	}
	further, err := r.rules(tx).AlsoUses(tx, quota.ProjectID)
	return owned + further, err
}

func (r *Resource[T]) usageOf(tx *Tx, projectID string) (*usage, error) {
	key := usageKey{r.Kind, projectID}
	if known := tx.usages[key]; known != nil {
		return known, nil
	}
	quota, err := quotaOf(tx, projectID)
	if err != nil {
		return nil, err
	}
	u := &usage{limit: quota.limit(r.Kind), grandfathered: slices.Contains(quota.Grandfathered, r.Kind)}
	if u.limit != Unlimited {
		if u.used, err = r.countUsed(tx, quota); err != nil {
			return nil, err
		}
	}
	tx.usages[key] = u
	return u, nil
}

// noteUsage follows an insert or a removal.
func (r *Resource[T]) noteUsage(tx *Tx, object *T, change int) {
	if u := tx.usages[usageKey{r.Kind, MetaOf(object).ProjectID}]; u != nil {
		u.used += change
	}
}

// Spare returns how much of its quota a project has left, or Unlimited.
func (r *Resource[T]) Spare(tx *Tx, projectID string) (int, error) {
	u, err := r.usageOf(tx, projectID)
	if err != nil || u.limit == Unlimited {
		return Unlimited, err
	}
	return max(u.limit-u.used, 0), nil
}

// CheckQuota runs after an insert, and so counts the new object.
func (r *Resource[T]) CheckQuota(tx *Tx, projectID string) error {
	if !r.spec.Quota {
		return nil
	}
	u, err := r.usageOf(tx, projectID)
	if err != nil {
		return err
	}
	return r.refuseExcess(projectID, u, r.spec.Dialect)
}

// Charge follows a stored change to what Rules.AlsoUses counts. It refuses, in the dialect
// of the object that has changed, an increase that leaves the project over its quota.
func (r *Resource[T]) Charge(tx *Tx, projectID string, change int, dialect Dialect) error {
	if u := tx.usages[usageKey{r.Kind, projectID}]; u != nil && !u.grandfathered {
		u.used += change
	}
	if change <= 0 {
		return nil
	}
	u, err := r.usageOf(tx, projectID)
	if err != nil || u.grandfathered {
		return err
	}
	return r.refuseExcess(projectID, u, dialect)
}

func (r *Resource[T]) refuseExcess(projectID string, u *usage, dialect Dialect) error {
	if u.limit == Unlimited || u.used <= u.limit {
		return nil
	}
	status := http.StatusConflict
	if dialect != Neutron {
		status = http.StatusForbidden
	}
	return Refuse(status, "OverQuota", "Quota exceeded for resources: ['%s']. Project %s may have %d %s: delete some, or ask an admin to raise it.",
		r.spec.Singular, projectID, u.limit, cmp.Or(r.spec.QuotaUnit, strings.ReplaceAll(r.spec.Plural, "_", " ")))
}
