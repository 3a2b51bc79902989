package engine

import (
	"net/http"
	"slices"
)

// Route is a request other than a collection's create, list, show, update, delete and
// tags. A GET runs in a read and needs the reader role; any other method runs in a
// write and needs the member role.
type Route struct {
	Dialect Dialect
	Method  string
	// Path is below the version, with wildcards as in net/http.
	Path string
	// Status is that of success, 200 by default.
	Status    int
	AdminOnly bool
	// Handle returns what to send as JSON, or nil for no body.
	Handle func(tx *Tx, request Request) (any, error)
}

// Request is what a Route is given. Its query string is in the Tx.
type Request struct {
	// PathValue returns a wildcard of the path.
	PathValue func(name string) string
	// Body is empty if the request had none.
	Body Input
	// Revisions are those in If-Match.
	Revisions []int64
}

// Add adds routes to the API.
func (r *Registry) Add(routes ...Route) { r.Routes = append(r.Routes, routes...) }

// Action makes a route whose Path is below one object. The object is looked up first,
// and must be the caller's own unless the method is GET.
func (r *Resource[T]) Action(route Route, handle func(tx *Tx, object *T, request Request) (any, error)) Route {
	route.Dialect, route.Path = r.spec.Dialect, r.spec.Path+"/{id}/"+route.Path
	route.Handle = func(tx *Tx, request Request) (any, error) {
		find := r.Owned
		if route.Method == http.MethodGet {
			find = r.Lookup
		}
		target := Target{request.PathValue("id"), request.PathValue(r.spec.ParentAttribute), request.Revisions}
		object, err := r.resolve(tx, target, find)
		if err != nil {
			return nil, err
		}
		return handle(tx, object, request)
	}
	return route
}

// Advertise lists an extension of Neutron's API that works, for the clients that ask.
func (r *Registry) Advertise(alias, name, description string) {
	r.extensions = append(r.extensions, Object{
		"alias": alias, "name": name, "description": description, "updated": "2026-01-01T00:00:00-00:00", "links": []any{},
	})
	slices.SortFunc(r.extensions, func(a, b Object) int { return compareValues(a["alias"], b["alias"]) })
}

// ExtensionRoutes show what is advertised.
func ExtensionRoutes() []Route {
	list := func(tx *Tx, _ Request) (any, error) { return Object{"extensions": tx.engine.extensions}, nil }
	return []Route{{Method: "GET", Path: "extensions", Handle: list}, {Method: "GET", Path: "extensions/{alias}", Handle: showExtension}}
}

func showExtension(tx *Tx, request Request) (any, error) {
	alias := request.PathValue("alias")
	for _, extension := range tx.engine.extensions {
		if extension["alias"] == alias {
			return Object{"extension": extension}, nil
		}
	}
	return nil, NotFound("ExtensionNotFound", "Extension with alias %s does not exist.", Quote(alias))
}
