// Package api serves an engine's resources over HTTP, as Neutron under /network,
// as Octavia under /load-balancer and as Barbican under /key-manager.
package api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/identity"
)

// The prefixes to mount the handler on, and to put in the catalog.
const (
	NetworkPrefix      = "/network"
	LoadBalancerPrefix = "/load-balancer"
	KeyManagerPrefix   = "/key-manager"
)

// Options are what the handler needs beside the rules.
type Options struct {
	// Authenticate returns who holds an X-Auth-Token, or identity.ErrUnauthenticated.
	Authenticate func(ctx context.Context, token string) (engine.Caller, error)
	// Log is slog.Default by default.
	Log *slog.Logger
	// MemoryBytes is what the requests in progress share. It is 128 MiB by default.
	MemoryBytes int
}

// Handler serves the three APIs. It expects paths with their prefixes.
type Handler struct {
	// Routes are all that needs a token, with their whole paths.
	Routes  []engine.Route
	engine  *engine.Engine
	options Options
	mux     *http.ServeMux
	memory  memory
}

// New returns the handler of every collection and route in the engine's registry.
func New(rules *engine.Engine, options Options) *Handler {
	options.Log = cmp.Or(options.Log, slog.Default())
	options.MemoryBytes = cmp.Or(options.MemoryBytes, defaultMemoryBytes)
	h := &Handler{engine: rules, options: options, mux: http.NewServeMux(), memory: memory{free: options.MemoryBytes, held: map[string]int{}}}
	h.addVersions()
	for _, collection := range h.engine.Collections {
		h.addCollection(collection)
	}
	for _, route := range h.engine.Routes {
		h.add(*route)
	}
	h.mux.HandleFunc("/", h.serveUnknown)
	return h
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimSuffix(strings.TrimRight(r.URL.EscapedPath(), "/"), ".json")
	if rest, ok := strings.CutPrefix(path+"/", LoadBalancerPrefix+"/v2/"); ok {
		path = strings.TrimSuffix(versionPath(engine.Octavia)+"/"+rest, "/")
	}
	canonical, location := *r, *r.URL
	location.RawPath = cmp.Or(path, "/")
	location.Path, _ = url.PathUnescape(location.RawPath) // EscapedPath is always well-formed
	canonical.URL = &location
	w.Header().Set("X-Openstack-Request-Id", "req-"+engine.NewID())
	h.mux.ServeHTTP(w, &canonical)
}

func versionPath(dialect engine.Dialect) string {
	switch dialect {
	case engine.Octavia:
		return LoadBalancerPrefix + "/v2.0"
	case engine.Barbican:
		return KeyManagerPrefix + "/v1"
	}
	return NetworkPrefix + "/v2.0"
}

func dialectOf(path string) engine.Dialect {
	switch {
	case strings.HasPrefix(path, LoadBalancerPrefix):
		return engine.Octavia
	case strings.HasPrefix(path, KeyManagerPrefix):
		return engine.Barbican
	}
	return engine.Neutron
}

func (h *Handler) add(route engine.Route) {
	route.Path = versionPath(route.Dialect) + "/" + route.Path
	h.Routes = append(h.Routes, route)
	h.mux.HandleFunc(route.Method+" "+route.Path, func(w http.ResponseWriter, r *http.Request) {
		if err := h.serve(w, r, route); err != nil {
			h.writeError(w, r, err)
		}
	})
}

func (h *Handler) authorise(r *http.Request, route engine.Route) (engine.Caller, error) {
	token := r.Header.Get("X-Auth-Token")
	if token == "" {
		return engine.Caller{}, identity.ErrUnauthenticated
	}
	caller, err := h.options.Authenticate(r.Context(), token)
	switch {
	case err != nil:
	case route.AdminOnly && !caller.IsAdmin():
		err = engine.Forbidden("This request needs the admin role.")
	case route.Method != http.MethodGet && !caller.CanWrite():
		err = engine.Forbidden("This request needs the member role in a project.")
	case !caller.CanRead():
		err = engine.Forbidden("This request needs the reader role in a project.")
	}
	return caller, err
}

func (h *Handler) serveUnknown(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		other := *r
		other.Method = method
		if _, pattern := h.mux.Handler(&other); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		h.writeError(w, r, notServed(r.URL.Path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	h.writeError(w, r, engine.Refuse(http.StatusMethodNotAllowed, "HTTPMethodNotAllowed",
		"This path takes only %s.", strings.Join(allowed, ", ")))
}
