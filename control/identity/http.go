package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// Prefix is the path under which Handler serves Keystone's API.
const Prefix = "/identity"

const mostBodyBytes = 64 << 10

func refuse(status int, format string, arguments ...any) error {
	return engine.Refuse(status, "", format, arguments...)
}

var errNotAdmin = refuse(http.StatusForbidden, "Only an admin may do this.")

type object = map[string]any

// call is one request, with its token's session where the route needs one.
type call struct {
	*http.Request
	response http.Header
	session  session
}

func (c call) isAdmin() bool { return c.session.caller().IsAdmin() }

// access is who may use a route.
type access int

const (
	anyone access = iota
	anyUser
	adminOnly
)

type route struct {
	pattern string
	access  access
	status  int
	serve   func(call) (object, error)
}

func (s *Service) routes() []route {
	const grant = " /v3/projects/{project}/users/{user}/roles"
	const credentials = " /v3/users/{user}/application_credentials"
	return []route{
		{"GET ", anyone, http.StatusMultipleChoices, listVersions},
		{"GET /v3", anyone, http.StatusOK, showVersion},
		{"POST /v3/auth/tokens", anyone, http.StatusCreated, s.createToken},
		{"GET /v3/auth/tokens", anyUser, http.StatusOK, s.showToken},
		{"DELETE /v3/auth/tokens", anyUser, http.StatusNoContent, s.deleteToken},
		{"GET /v3/auth/catalog", anyUser, http.StatusOK, showCatalog},
		{"GET /v3/auth/projects", anyUser, http.StatusOK, s.listUserProjects},
		{"GET /v3/domains", anyUser, http.StatusOK, listDomains},
		{"GET /v3/domains/{domain}", anyUser, http.StatusOK, showDomain},
		{"GET /v3/roles", anyUser, http.StatusOK, listRoles},
		{"GET /v3/roles/{role}", anyUser, http.StatusOK, showRole},
		{"GET /v3/projects", anyUser, http.StatusOK, s.listProjects},
		{"POST /v3/projects", adminOnly, http.StatusCreated, s.saveProject},
		{"GET /v3/projects/{project}", anyUser, http.StatusOK, s.showProject},
		{"PATCH /v3/projects/{project}", adminOnly, http.StatusOK, s.saveProject},
		{"DELETE /v3/projects/{project}", adminOnly, http.StatusNoContent, s.deleteProject},
		{"GET /v3/users", adminOnly, http.StatusOK, s.listUsers},
		{"POST /v3/users", adminOnly, http.StatusCreated, s.saveUser},
		{"GET /v3/users/{user}", anyUser, http.StatusOK, s.showUser},
		{"PATCH /v3/users/{user}", adminOnly, http.StatusOK, s.saveUser},
		{"DELETE /v3/users/{user}", adminOnly, http.StatusNoContent, s.deleteUser},
		{"GET /v3/users/{user}/projects", anyUser, http.StatusOK, s.listUserProjects},
		{"POST /v3/users/{user}/password", anyone, http.StatusNoContent, s.changePassword},
		{"GET" + credentials, anyUser, http.StatusOK, s.listCredentials},
		{"POST" + credentials, anyUser, http.StatusCreated, s.createCredential},
		{"GET" + credentials + "/{credential}", anyUser, http.StatusOK, s.showCredential},
		{"DELETE" + credentials + "/{credential}", anyUser, http.StatusNoContent, s.deleteCredential},
		{"GET" + grant, adminOnly, http.StatusOK, s.listGrants},
		{"GET" + grant + "/{role}", adminOnly, http.StatusNoContent, s.checkGrant},
		{"PUT" + grant + "/{role}", adminOnly, http.StatusNoContent, s.grant},
		{"DELETE" + grant + "/{role}", adminOnly, http.StatusNoContent, s.grant},
		{"GET /v3/role_assignments", adminOnly, http.StatusOK, s.listAssignments},
	}
}

// Handler serves the paths under Prefix.
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.routes() {
		method, path, _ := strings.Cut(route.pattern, " ")
		serve := func(w http.ResponseWriter, r *http.Request) {
			body, err := s.serve(route, call{Request: r, response: w.Header()})
			s.answer(w, r, route.status, body, err)
		}
		mux.HandleFunc(method+" "+Prefix+path, serve)
		mux.HandleFunc(method+" "+Prefix+path+"/{$}", serve)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.answer(w, r, 0, nil, refuse(http.StatusNotFound,
			"There is no %s %s: this service has tokens, projects, users, application credentials and three fixed roles in one domain.", r.Method, r.URL.Path))
	})
	return mux
}

func (s *Service) serve(route route, c call) (body object, err error) {
	if route.access != anyone {
		if c.session, err = s.resume(c.Context(), c.Header.Get("X-Auth-Token")); err != nil {
			return nil, err
		}
	}
	if route.access == adminOnly && !c.isAdmin() {
		return nil, errNotAdmin
	}
	return route.serve(c)
}

// refusalFor hides the server's own failures from the client, and logs them.
func (s *Service) refusalFor(r *http.Request, err error) *engine.Error {
	if refused, ok := errors.AsType[*engine.Error](err); ok {
		return refused
	}
	if r.Context().Err() == nil {
		s.Log.Error("identity request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	if errors.Is(err, store.ErrFull) {
		return &engine.Error{Status: http.StatusServiceUnavailable, Message: "The database's disk is full: an operator must free some space."}
	}
	return &engine.Error{Status: http.StatusServiceUnavailable, Message: "The database is unavailable: try again, or see the server's log."}
}

func (s *Service) answer(w http.ResponseWriter, r *http.Request, status int, body any, err error) {
	if err != nil {
		refused := s.refusalFor(r, err)
		status = refused.Status
		body = object{"error": object{"code": status, "title": http.StatusText(status), "message": refused.Message}}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if status != http.StatusNoContent {
		_ = json.NewEncoder(w).Encode(body) // the client has gone
	}
}

func readJSON(r *http.Request, into any) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, mostBodyBytes+1))
	if len(body) > mostBodyBytes {
		return refuse(http.StatusRequestEntityTooLarge, "The body is larger than the limit of %d bytes.", mostBodyBytes)
	} else if err == nil {
		err = json.Unmarshal(body, into)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return refuse(http.StatusBadRequest, "The field %q cannot be a JSON %s.", mismatch.Field, mismatch.Value)
	} else if err != nil {
		return refuse(http.StatusBadRequest, "The body is not valid JSON: %v.", err)
	}
	return nil
}

// BaseURL is the address that the client used, so that one catalog suits every listener.
func BaseURL(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func (c call) link(path string) object {
	return object{"self": BaseURL(c.Request) + Prefix + "/v3/" + path}
}

// list answers with the items that match the query's filters.
func (c call) list(collection string, items []object) object {
	kept := []object{}
next:
	for _, item := range items {
		for _, field := range []string{"name", "domain_id", "parent_id", "enabled"} {
			wanted := c.URL.Query().Get(field)
			if wanted != "" && wanted != "None" && !strings.EqualFold(wanted, fmt.Sprint(item[field])) {
				continue next
			}
		}
		kept = append(kept, item)
	}
	return object{collection: kept, "links": object{"self": BaseURL(c.Request) + c.URL.RequestURI(), "previous": nil, "next": nil}}
}

func (c call) describeAccount(collection string, a account) object {
	return object{
		"id": a.ID, "name": a.Name, "description": a.Description, "enabled": a.Enabled,
		"domain_id": domainID, "options": object{}, "links": c.link(collection + "/" + a.ID),
	}
}

func describeAll[T any](records []T, describe func(T) object) (described []object) {
	for _, record := range records {
		described = append(described, describe(record))
	}
	return described
}
