package engine

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strings"
)

// Route serves a method and a path. A GET runs in a read and needs the reader role;
// any other method runs in a write and needs the member role.
type Route struct {
	Dialect Dialect
	Method  string
	// Path is below the version, with wildcards as in net/http.
	Path string
	// Status is that of success, 200 by default.
	Status    int
	AdminOnly bool
	// Raw routes get their body as Request.RawBody.
	Raw bool
	// Handle returns a Document, or what to send as JSON, or nil for no body.
	Handle func(tx *Tx) (any, error)
}

// Document is a reply that is not JSON.
type Document struct {
	ContentType string
	Content     []byte
}

// Request is what a client sent.
type Request struct {
	// Location is the absolute URL without the query, and Root is its part up to the version.
	Location, Root string
	Header         http.Header
	// PathValue returns a wildcard of the path.
	PathValue func(name string) string
	Query     url.Values
	// Body is empty if the request had none.
	Body    Input
	RawBody []byte
	// Revisions are those in If-Match. If there are any, the object's must be among them.
	Revisions []int64
}

// AsksFor reports whether the query has no such filter, or one with this value.
func (tx *Tx) AsksFor(name, value string) bool {
	return !tx.Query.Has(name) || slices.Contains(tx.Query[name], value)
}

// Flag reads a boolean of the query, which is false by default.
func (tx *Tx) Flag(name string) (bool, error) {
	set, err := ParseBool(cmp.Or(tx.Query.Get(name), "false"))
	if err != nil {
		return false, BadRequest("Invalid input for %s: %v.", name, err)
	}
	return set, nil
}

// ForAdmins refuses every other caller.
func (r *Route) ForAdmins() *Route {
	r.AdminOnly = true
	return r
}

// TakesBytes is for a route whose body is not JSON.
func (r *Route) TakesBytes() *Route {
	r.Raw = true
	return r
}

// Lists is for a route that answers with one list of Objects, under any key. The query filters
// the list by its objects' attributes and picks their fields, and whatever else it has is
// refused, unless the handler reads that parameter itself.
func (r *Route) Lists(handlersOwn ...string) *Route {
	handle := r.Handle
	r.Handle = func(tx *Tx) (any, error) {
		reply, err := handle(tx)
		if err != nil {
			return nil, err
		}
		filters := maps.Clone(tx.Query)
		for _, name := range append([]string{"fields", "verbose"}, handlersOwn...) {
			delete(filters, name)
		}
		narrowed := Object{}
		for key, list := range reply.(Object) {
			if narrowed[key], err = narrow(list.([]Object), filters, tx.Query["fields"]); err != nil {
				return nil, err
			}
		}
		return narrowed, nil
	}
	return r
}

func narrow(objects []Object, filters url.Values, fields []string) ([]Object, error) {
	fields = strings.FieldsFunc(strings.Join(fields, ","), func(r rune) bool { return r == ',' })
	kept := []Object{}
	for _, object := range objects {
		matches := true
		for name, values := range filters {
			value, known := object[name]
			if !known {
				return nil, BadRequest("%s is not an attribute that this list can be filtered by, and it is neither sorted nor paged.", Quote(name))
			}
			if truth, isBool := value.(bool); isBool {
				matches = matches && slices.ContainsFunc(values, func(text string) bool {
					wanted, err := ParseBool(text)
					return err == nil && wanted == truth
				})
			} else {
				matches = matches && matchesAny(value, values)
			}
		}
		if matches {
			object = maps.Clone(object)
			maps.DeleteFunc(object, func(name string, _ any) bool { return len(fields) > 0 && !slices.Contains(fields, name) })
			kept = append(kept, object)
		}
	}
	return kept, nil
}

// Answers sets the status of success.
func (r *Route) Answers(status int) { r.Status = status }

// Route adds a route, such as "GET quotas/{project_id}".
func (r *Registry) Route(dialect Dialect, pattern string, handle func(*Tx) (any, error)) *Route {
	method, path, _ := strings.Cut(pattern, " ")
	route := &Route{Dialect: dialect, Method: method, Path: path, Handle: handle}
	r.Routes = append(r.Routes, route)
	return route
}

// Action adds a route whose path is one object's, or below it. The object is looked up first,
// and must be the caller's own unless the method is GET.
func (r *Resource[T]) Action(registry *Registry, pattern string, handle func(*Tx, *T) (any, error)) *Route {
	method, path, _ := strings.Cut(pattern, " ")
	return registry.Route(r.spec.Dialect, strings.TrimSuffix(method+" "+r.spec.Path+"/{id}/"+path, "/"), func(tx *Tx) (any, error) {
		find := r.Owned
		if method == http.MethodGet {
			find = r.Lookup
		}
		object, err := r.resolve(tx, find)
		if err != nil {
			return nil, err
		}
		return handle(tx, object)
	})
}

// Advertise lists an extension of Neutron's API that works, for the clients that ask.
func (r *Registry) Advertise(alias, name, description string) {
	at := sort.Search(len(r.extensions), func(i int) bool { return r.extensions[i]["alias"].(string) > alias })
	r.extensions = slices.Insert(r.extensions, at, Object{
		"alias": alias, "name": name, "description": description, "updated": "2026-01-01T00:00:00-00:00", "links": []any{},
	})
}

// ServeExtensions adds the routes that show what is advertised.
func (r *Registry) ServeExtensions() {
	r.Route(Neutron, "GET extensions", func(*Tx) (any, error) { return Object{"extensions": r.extensions}, nil }).Lists()
	r.Route(Neutron, "GET extensions/{alias}", showExtension)
}

func showExtension(tx *Tx) (any, error) {
	alias := tx.PathValue("alias")
	for _, extension := range tx.engine.extensions {
		if extension["alias"] == alias {
			return Object{"extension": extension}, nil
		}
	}
	return nil, NotFound("ExtensionNotFound", "Extension with alias %s does not exist.", Quote(alias))
}
