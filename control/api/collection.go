package api

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"neutrino/control/engine"
)

// collection serves one resource.
type collection struct {
	engine.Collection
	spec engine.Spec
}

func (h *Handler) addCollection(resource engine.Collection) {
	c := collection{resource, resource.Spec()}
	if c.spec.Dialect == engine.Barbican {
		h.addBareCollection(c)
		return
	}
	add := func(method, path string, status int, handle func(*engine.Tx) (any, error)) {
		h.add(engine.Route{Dialect: c.spec.Dialect, Method: method, Path: path, Status: status, Handle: handle})
	}
	add("GET", c.spec.Path, http.StatusOK, c.list)
	add("POST", c.spec.Path, http.StatusCreated, c.create)
	add("GET", c.spec.Path+"/{id}", http.StatusOK, c.show)
	add("PUT", c.spec.Path+"/{id}", http.StatusOK, c.update)
	add("DELETE", c.spec.Path+"/{id}", http.StatusNoContent, c.delete)
	if c.spec.Dialect == engine.Octavia || slices.Contains(c.spec.Omit, "tags") {
		return
	}
	for _, path := range slices.Compact([]string{c.spec.Path, cmp.Or(c.spec.TagPath, c.spec.Path)}) {
		tags := path + "/{id}/tags"
		add("GET", tags, http.StatusOK, c.listTags)
		add("PUT", tags, http.StatusOK, c.replaceTags)
		add("POST", tags, http.StatusOK, c.addTags)
		add("DELETE", tags, http.StatusNoContent, c.clearTags)
		add("GET", tags+"/{tag}", http.StatusNoContent, c.checkTag)
		add("PUT", tags+"/{tag}", http.StatusCreated, c.addTag)
		add("DELETE", tags+"/{tag}", http.StatusNoContent, c.removeTag)
	}
}

// write passes the one object in the body to CreateObject or UpdateObject.
func (c collection) write(tx *engine.Tx, save func(*engine.Tx, engine.Input) (engine.Object, error)) (any, error) {
	given, ok := tx.Body[c.spec.BodyKey].(map[string]any)
	if !ok || len(tx.Body) != 1 {
		return nil, engine.BadRequest(`The body must be {"%s": {...}}.`, c.spec.BodyKey)
	}
	object, err := save(tx, given)
	return engine.Object{c.spec.BodyKey: object}, err
}

func (c collection) create(tx *engine.Tx) (any, error) {
	if list, ok := tx.Body[c.spec.Plural].([]any); ok && len(tx.Body) == 1 && c.spec.Dialect == engine.Neutron {
		return c.createBulk(tx, list)
	}
	return c.write(tx, c.CreateObject)
}

func (c collection) createBulk(tx *engine.Tx, list []any) (any, error) {
	if len(list) == 0 || len(list) > MaxBulk {
		return nil, engine.BadRequest("A bulk request takes from 1 to the limit of %d %s, not %d.", MaxBulk, c.spec.Plural, len(list))
	}
	objects := make([]engine.Object, len(list))
	for i, item := range list {
		given, ok := item.(map[string]any)
		if !ok {
			return nil, engine.BadRequest("Entry %d of %s is not an object.", i, c.spec.Plural)
		}
		if wrapped, ok := given[c.spec.BodyKey].(map[string]any); ok && len(given) == 1 {
			given = wrapped
		}
		var err error
		if objects[i], err = c.CreateObject(tx, given); err != nil {
			return nil, err
		}
	}
	return engine.Object{c.spec.Plural: objects}, nil
}

func (c collection) show(tx *engine.Tx) (any, error) {
	object, err := c.ShowObject(tx)
	return engine.Object{c.spec.BodyKey: keepFields(object, splitCommas(tx.Query["fields"]))}, err
}

func (c collection) update(tx *engine.Tx) (any, error) {
	return c.write(tx, c.UpdateObject)
}

func (c collection) delete(tx *engine.Tx) (any, error) {
	return nil, c.DeleteObject(tx)
}

// keepFields removes the attributes that a request with fields did not ask for.
func keepFields(object engine.Object, fields []string) engine.Object {
	if len(fields) > 0 {
		maps.DeleteFunc(object, func(name string, _ any) bool { return !slices.Contains(fields, name) })
	}
	return object
}
