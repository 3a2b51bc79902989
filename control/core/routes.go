package core

import (
	"net/http"
	"slices"
	"strings"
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

var routes []Route

// AddRoute adds a route to the API. It is for init functions.
func AddRoute(route Route) { routes = append(routes, route) }

// Routes returns what AddRoute and Action have added.
func Routes() []Route { return slices.Clone(routes) }

// Action adds a route whose Path is below one object. The object is looked up first,
// and must be the caller's own unless the method is GET.
func (r *Resource[T]) Action(route Route, handle func(tx *Tx, object *T, request Request) (any, error)) {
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
	AddRoute(route)
}

// Extension is a part of Neutron's API that clients can ask about.
type Extension struct {
	Alias       string `json:"alias"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Updated     string `json:"updated"`
	Links       []any  `json:"links"`
}

var extensions []Extension

// Advertise lists an extension that works. It is for init functions.
func Advertise(alias, name, description string) {
	extensions = append(extensions, Extension{alias, name, description, "2026-01-01T00:00:00-00:00", []any{}})
	slices.SortFunc(extensions, func(a, b Extension) int { return strings.Compare(a.Alias, b.Alias) })
}

func init() {
	Advertise("empty-string-filtering", "Empty String Filtering Extension", "An empty filter matches an empty attribute.")
	Advertise("filter-validation", "Filter parameters validation", "An unknown filter is refused.")
	Advertise("pagination", "Pagination support", "Lists take limit, marker and page_reverse.")
	Advertise("project-id", "project_id field enabled", "Objects have project_id as well as tenant_id.")
	Advertise("revision-if-match", "If-Match constraints based on revision_number", "A write can depend on a revision.")
	Advertise("sorting", "Sorting support", "Lists take sort_key and sort_dir.")
	Advertise("sort-key-validation", "Sort keys validation", "An unknown sort key is refused.")
	Advertise("standard-attr-description", "standard-attr-description", "Objects have a description.")
	Advertise("standard-attr-revisions", "Resource revision numbers", "Objects have a revision_number.")
	Advertise("standard-attr-tag", "Tag support for resources with standard attribute", "Objects have tags.")
	Advertise("standard-attr-timestamp", "Resource timestamps", "Objects have created_at and updated_at.")

	AddRoute(Route{Method: "GET", Path: "extensions", Handle: func(*Tx, Request) (any, error) {
		return Object{"extensions": extensions}, nil
	}})
	AddRoute(Route{Method: "GET", Path: "extensions/{alias}", Handle: showExtension})
}

func showExtension(_ *Tx, request Request) (any, error) {
	alias := request.PathValue("alias")
	for _, extension := range extensions {
		if extension.Alias == alias {
			return Object{"extension": extension}, nil
		}
	}
	return nil, NotFound("ExtensionNotFound", "Extension with alias %s does not exist.", quote(alias))
}
