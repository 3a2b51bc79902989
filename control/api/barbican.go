package api

import (
	"cmp"
	"maps"
	"net/http"
	"strconv"

	"neutrino/control/engine"
)

// Barbican's pages.
const defaultPageSize, maxPageSize = 10, 100

// addBareCollection serves a resource as Barbican does: no key wraps an object, a create answers with only
// the new object's URL, which is its attribute SINGULAR_ref, there is no update, and pages go by offset.
func (h *Handler) addBareCollection(c collection) {
	add := func(method, path string, status int, handle func(*engine.Tx) (any, error)) {
		h.add(engine.Route{Dialect: c.spec.Dialect, Method: method, Path: c.spec.Path + path, Status: status, Handle: handle})
	}
	add("GET", "", http.StatusOK, c.listByOffset)
	add("POST", "", http.StatusCreated, func(tx *engine.Tx) (any, error) {
		if tx.Body == nil {
			return nil, engine.BadRequest("The body must be an object.")
		}
		object, err := c.CreateObject(tx, tx.Body)
		return keepFields(object, []string{c.spec.Singular + "_ref"}), err
	})
	add("GET", "/{id}", http.StatusOK, func(tx *engine.Tx) (any, error) { return c.ShowObject(tx) })
	add("DELETE", "/{id}", http.StatusNoContent, c.delete)
}

func parseOffsetQuery(tx *engine.Tx) (query engine.ListQuery, offset, limit int, err error) {
	query.Filters = maps.Clone(tx.Query)
	for _, name := range []string{"offset", "limit", "sort"} {
		delete(query.Filters, name)
	}
	for _, name := range []string{"created", "updated", "expiration"} {
		if query.Filters.Has(name) {
			return query, 0, 0, engine.BadRequest("Lists cannot be filtered by %s: sort by it instead.", name)
		}
	}
	offset, offsetErr := strconv.Atoi(cmp.Or(tx.Query.Get("offset"), "0"))
	limit, limitErr := strconv.Atoi(cmp.Or(tx.Query.Get("limit"), "0"))
	if offsetErr != nil || limitErr != nil || offset < 0 || limit < 0 {
		return query, 0, 0, engine.BadRequest("The offset and the limit must be integers, 0 or greater.")
	}
	if query.Sort, err = parseSort(tx.Query, engine.Barbican); query.Sort == nil {
		query.Sort = []engine.SortKey{{Name: "created"}}
	}
	return query, offset, min(cmp.Or(limit, defaultPageSize), maxPageSize), err
}

func (c collection) listByOffset(tx *engine.Tx) (any, error) {
	query, offset, limit, err := parseOffsetQuery(tx)
	if err != nil {
		return nil, err
	}
	var ids []string
	for page := (engine.Page{More: true}); page.More; {
		if page, err = c.ListObjects(tx, query); err != nil {
			return nil, err
		}
		if ids = append(ids, page.IDs...); page.More {
			query.Marker = ids[len(ids)-1]
		}
	}
	show, err := c.ShowListed(tx, query)
	offset = min(offset, len(ids))
	objects := make([]engine.Object, min(limit, len(ids)-offset))
	for i := 0; err == nil && i < len(objects); i++ {
		objects[i], err = show(ids[offset+i])
	}
	reply := engine.Object{c.spec.Plural: objects, "total": len(ids)}
	link := func(name string, to int) {
		values := maps.Clone(tx.Query)
		values.Set("offset", strconv.Itoa(to))
		values.Set("limit", strconv.Itoa(limit))
		reply[name] = tx.Location + "?" + values.Encode()
	}
	if offset+limit < len(ids) {
		link("next", offset+limit)
	}
	if offset > 0 {
		link("previous", max(offset-limit, 0))
	}
	return reply, err
}
