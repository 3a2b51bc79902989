package engine

import (
	"maps"
	"math"
	"reflect"
	"slices"
)

// ServeQuotas adds the routes that show and set the quotas of every resource that has Spec.Quota.
func (r *Registry) ServeQuotas() {
	api := quotaAPI{Neutron, "quota"}
	r.Route(Neutron, "GET quotas", api.list).Lists()
	r.Route(Neutron, "GET quotas/{project_id}", withQuota(api.show))
	r.Route(Neutron, "GET quotas/{project_id}/default", withQuota(func(tx *Tx, _ *projectQuota) (any, error) { return api.showDefaults(tx) }))
	r.Route(Neutron, "GET quotas/{project_id}/details", withQuota(api.showUsage))
	r.Route(Neutron, "PUT quotas/{project_id}", withQuota(api.update)).ForAdmins()
	r.Route(Neutron, "DELETE quotas/{project_id}", withQuota(api.reset)).ForAdmins().Answers(204)
	lb := quotaAPI{Octavia, "quota"}
	r.Route(Octavia, "GET lbaas/quotas", lb.list).Lists()
	r.Route(Octavia, "GET lbaas/quotas/defaults", lb.showDefaults)
	r.Route(Octavia, "GET lbaas/quotas/{project_id}", withQuota(lb.show))
	r.Route(Octavia, "PUT lbaas/quotas/{project_id}", withQuota(lb.update)).ForAdmins().Answers(202)
	r.Route(Octavia, "DELETE lbaas/quotas/{project_id}", withQuota(lb.reset)).ForAdmins().Answers(202)
	own, keys := quotaAPI{Barbican, "quotas"}, quotaAPI{Barbican, "project_quotas"}
	r.Route(Barbican, "GET quotas", own.showOwn)
	r.Route(Barbican, "GET project-quotas/{project_id}", withQuota(keys.show))
	r.Route(Barbican, "PUT project-quotas/{project_id}", withQuota(keys.update)).ForAdmins().Answers(204)
	r.Route(Barbican, "DELETE project-quotas/{project_id}", withQuota(keys.reset)).ForAdmins().Answers(204)
}

// quotaAPI serves the quotas of one dialect's resources.
type quotaAPI struct {
	dialect Dialect
	bodyKey string
}

func (api quotaAPI) resources(tx *Tx) map[string]Collection {
	limited := map[string]Collection{}
	for _, c := range tx.engine.Collections {
		if spec := c.Spec(); spec.Quota && spec.Dialect == api.dialect {
			limited[spec.Singular] = c
		}
	}
	return limited
}

func (api quotaAPI) render(tx *Tx, quota *projectQuota) Object {
	shown := Object{}
	for name, resource := range api.resources(tx) {
		shown[name] = quota.limit(name)
		if alias := resource.Spec().QuotaAlias; alias != "" {
			shown[alias] = shown[name]
		}
		if api.dialect == Barbican {
			delete(shown, name)
		}
	}
	return shown
}

// withQuota gives a handler the quota of the project in the path, if the caller may see it.
func withQuota(handle func(*Tx, *projectQuota) (any, error)) func(*Tx) (any, error) {
	return func(tx *Tx) (any, error) {
		var target struct {
			ProjectID string `json:"project_id"`
		}
		if err := (Input{"project_id": tx.PathValue("project_id")}).Decode(&target); err != nil {
			return nil, err
		}
		if !tx.Caller.Owns(target.ProjectID) {
			return nil, Forbidden("Only an admin may see another project's quota.")
		}
		quota, err := quotaOf(tx, target.ProjectID)
		if err != nil {
			return nil, err
		}
		return handle(tx, quota)
	}
}

func (api quotaAPI) list(tx *Tx) (any, error) {
	quotas, err := projectQuotas.All(tx)
	shown, resources := []Object{}, api.resources(tx)
	for _, quota := range quotas {
		differs := slices.ContainsFunc(slices.Collect(maps.Keys(quota.Limits)), func(name string) bool { return resources[name] != nil })
		if differs && tx.Caller.Owns(quota.ProjectID) {
			if err := quota.loadDefaults(tx); err != nil {
				return nil, err
			}
			entry := api.render(tx, quota)
			entry["project_id"], entry["tenant_id"] = quota.ProjectID, quota.ProjectID
			shown = append(shown, entry)
		}
	}
	return Object{"quotas": shown}, err
}

func (api quotaAPI) show(tx *Tx, quota *projectQuota) (any, error) {
	return Object{api.bodyKey: api.render(tx, quota)}, nil
}

func (api quotaAPI) showOwn(tx *Tx) (any, error) {
	quota, err := quotaOf(tx, tx.Caller.ProjectID)
	if err != nil {
		return nil, err
	}
	return api.show(tx, quota)
}

func (api quotaAPI) showDefaults(tx *Tx) (any, error) {
	quota := &projectQuota{}
	if err := quota.loadDefaults(tx); err != nil {
		return nil, err
	}
	return api.show(tx, quota)
}

func (api quotaAPI) showUsage(tx *Tx, quota *projectQuota) (any, error) {
	shown := Object{}
	for name, resource := range api.resources(tx) {
		used, err := resource.countUsed(tx, quota)
		if err != nil {
			return nil, err
		}
		shown[name] = Object{"limit": quota.limit(name), "used": used, "reserved": 0}
	}
	return Object{"quota": shown}, nil
}

func (api quotaAPI) update(tx *Tx, quota *projectQuota) (any, error) {
	given, ok := tx.Body[api.bodyKey].(map[string]any)
	if !ok {
		return nil, BadRequest(`The body must be {"%s": {RESOURCE: LIMIT, ...}}.`, api.bodyKey)
	}
	// A limit may be below the usage, unless the client asks for that check in either spelling.
	options := struct {
		Force      bool `json:"force"`
		CheckLimit bool `json:"check_limit"`
	}{Force: true}
	limits, flags := maps.Clone(given), Input{}
	for _, name := range []string{"force", "check_limit"} {
		if delete(limits, name); given[name] != nil {
			flags[name] = given[name]
		}
	}
	if err := flags.Decode(&options); err != nil {
		return nil, err
	}
	for name, raw := range limits {
		for _, c := range tx.engine.Collections {
			if spec := c.Spec(); name != "" && spec.QuotaAlias == name {
				name = spec.Singular
			}
		}
		if err := api.setLimit(tx, quota, name, raw); err != nil {
			return nil, err
		}
		if options.CheckLimit || !options.Force {
			if err := api.checkUsage(tx, quota, name); err != nil {
				return nil, err
			}
		}
	}
	return Object{api.bodyKey: api.render(tx, quota)}, projectQuotas.Put(tx, quota)
}

func (api quotaAPI) checkUsage(tx *Tx, quota *projectQuota, name string) error {
	used, err := api.resources(tx)[name].countUsed(tx, quota)
	if limit := quota.limit(name); err == nil && limit != Unlimited && used > limit {
		return BadRequest("The limit of %d for %s is below the %d that the project uses: delete some first, or force it.", limit, name, used)
	}
	return err
}

func (api quotaAPI) setLimit(tx *Tx, quota *projectQuota, name string, raw any) error {
	if api.resources(tx)[name] == nil {
		return BadRequest("There is no quota for %s.", Quote(name))
	}
	if quota.unset(name); raw == nil {
		return nil
	}
	var limit int
	bounds := attribute{min: new(int64(Unlimited)), max: new(int64(math.MaxInt32))}
	if err := bounds.decode(raw, reflect.ValueOf(&limit).Elem()); err != nil {
		return BadRequest("Invalid input for %s. Reason: %v.", name, err)
	}
	quota.Limits[name] = limit
	return nil
}

func (api quotaAPI) reset(tx *Tx, quota *projectQuota) (any, error) {
	for name := range api.resources(tx) {
		quota.unset(name)
	}
	if len(quota.Limits)+len(quota.Grandfathered) == 0 {
		return nil, projectQuotas.Delete(tx, quota.ProjectID)
	}
	return nil, projectQuotas.Put(tx, quota)
}
