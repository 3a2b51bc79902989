package api_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"neutrino/control/api"
	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/rpc"
	"neutrino/control/sealing"
	"neutrino/control/store"
)

var (
	variable = regexp.MustCompile(`\$[a-z_0-9]+`)
	registry = core.Register()
	wildcard = regexp.MustCompile(`\{[a-z_0-9]+\}`)
)

// callers are keyed by their tokens.
var callers = map[string]engine.Caller{
	"admin":  {ProjectID: "operators", Roles: []string{engine.RoleAdmin}},
	"alice":  {ProjectID: "alpha", Roles: []string{engine.RoleMember}},
	"reader": {ProjectID: "alpha", Roles: []string{engine.RoleReader}},
	"bob":    {ProjectID: "beta", Roles: []string{engine.RoleMember}},
	"carol":  {ProjectID: "gamma", Roles: []string{engine.RoleMember}},
}

// cloud is the real handler on a real store. Paths and bodies may say $name for the id
// of an object that make has created, and ' for ".
type cloud struct {
	testing.TB
	core    *core.Core
	handler *api.Handler
	ids     map[string]string
	casts   []rpc.Change
}

func newCloud(t *testing.T) *cloud {
	t.Parallel()
	return openCloud(t, filepath.Join(t.TempDir(), "db"))
}

func openCloud(t testing.TB, location string) *cloud {
	t.Helper()
	s, err := store.Open(t.Context(), location)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	c := &cloud{TB: t, ids: map[string]string{}}
	if c.core, err = core.New(s, core.Config{SecretsKey: sealing.KeyFile(filepath.Join(t.TempDir(), "key"))}); err != nil {
		t.Fatal(err)
	}
	s.OnCommit(func(changes []rpc.Change) { c.casts = changes })
	c.handler = api.New(c.core.Engine, api.Options{
		Log:          slog.New(slog.NewTextHandler(t.Output(), nil)),
		Authenticate: authenticate,
	})
	return c
}

func authenticate(_ context.Context, token string) (engine.Caller, error) {
	if caller, ok := callers[token]; ok {
		return caller, nil
	}
	return engine.Caller{}, identity.ErrUnauthenticated
}

type reply struct {
	status int
	text   string
}

// get follows a path such as "port.fixed_ips.0.ip_address", where "*" is every entry of
// a list, and prints what it finds.
func (r reply) get(path string) string {
	var value any
	decoder := json.NewDecoder(strings.NewReader(r.text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return fmt.Sprint(follow(value, strings.Split(path, ".")))
}

func follow(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	switch typed := value.(type) {
	case map[string]any:
		if entry, ok := typed[path[0]]; ok {
			return follow(entry, path[1:])
		}
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i < len(typed) {
			return follow(typed[i], path[1:])
		} else if path[0] == "*" {
			all := []any{}
			for _, entry := range typed {
				all = append(all, follow(entry, path[1:]))
			}
			return all
		}
	}
	return "<absent>"
}

func (c *cloud) expand(text string) string {
	return variable.ReplaceAllStringFunc(strings.ReplaceAll(text, "'", `"`), func(name string) string {
		id, ok := c.ids[name[1:]]
		if !ok {
			c.Fatalf("nothing is called %s", name)
		}
		return id
	})
}

// send takes a request such as "PUT ports/$p", below the version of its API.
func (c *cloud) send(who, request, body string, headers ...string) reply {
	method, path, _ := strings.Cut(c.expand(request), " ")
	switch {
	case strings.HasPrefix(path, "lbaas/"):
		path = api.LoadBalancerPrefix + "/v2.0/" + path
	case strings.HasPrefix(path, "secrets") || strings.HasPrefix(path, "containers"):
		path = api.KeyManagerPrefix + "/v1/" + path
	case !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "http"):
		path = api.NetworkPrefix + "/v2.0/" + path
	}
	return c.serve(httptest.NewRequestWithContext(c.Context(), method, path, strings.NewReader(c.expand(body))), who, headers...)
}

func (c *cloud) serve(r *http.Request, who string, headers ...string) reply {
	r.Header.Set("X-Auth-Token", who)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return reply{w.Code, w.Body.String()}
}

// expect sends a request and checks its status, then pairs of a path in the reply and its value.
func (c *cloud) expect(status int, who, request, body string, pairs ...string) reply {
	c.Helper()
	got := c.send(who, request, body)
	if got.status != status {
		c.Fatalf("%s: %s %.200s: got %d %s, want %d", who, request, body, got.status, got.text, status)
	}
	for i := 0; i < len(pairs); i += 2 {
		if value, want := got.get(pairs[i]), c.expand(pairs[i+1]); value != want {
			c.Errorf("%s %.200s: %s is %s, want %s", request, body, pairs[i], value, want)
		}
	}
	return got
}

// refused checks a refusal's status and type, and that nothing was written.
func (c *cloud) refused(status int, errorType, who, request, body string) {
	c.Helper()
	before := c.sequence()
	c.expect(status, who, request, body, "NeutronError.type", errorType)
	if c.sequence() != before {
		c.Errorf("%s %s was refused, yet wrote", request, body)
	}
}

// told checks a refusal's status and its whole message.
func (c *cloud) told(status int, who, request, body, message string) {
	c.Helper()
	if got, want := c.expect(status, who, request, body).get("NeutronError.message"), variable.ReplaceAllStringFunc(message, c.expand); got != want {
		c.Errorf("%s: %s: got %q, want %q", who, request, got, want)
	}
}

func specAt(path string) engine.Spec {
	for _, collection := range registry.Collections {
		if spec := collection.Spec(); wildcard.ReplaceAllString(spec.Path, "") == variable.ReplaceAllString(path, "") {
			return spec
		}
	}
	panic("no collection is at " + path)
}

func wrap(path, attributes string) string {
	if specAt(path).Dialect == engine.Barbican {
		return "{" + attributes + "}"
	}
	return "{'" + specAt(path).BodyKey + "':{" + attributes + "}}"
}

// make creates an object and names it. The pairs' paths start inside the object.
func (c *cloud) make(name, who, path, attributes string, pairs ...string) reply {
	c.Helper()
	singular := specAt(path).BodyKey
	for i := 0; i < len(pairs); i += 2 {
		pairs[i] = singular + "." + pairs[i]
	}
	got := c.expect(http.StatusCreated, who, "POST "+path, wrap(path, attributes), pairs...)
	if c.ids[name] = got.get(singular + ".id"); specAt(path).Dialect == engine.Barbican {
		c.ids[name] = filepath.Base(got.get(singular + "_ref"))
	}
	return got
}

func (c *cloud) write(change func(*core.Tx) error) {
	c.Helper()
	if err := c.core.Write(c.Context(), engine.System, change); err != nil {
		c.Fatal(err)
	}
}

func (c *cloud) sequence() (sequence int64) {
	err := c.core.Store.Read(c.Context(), func(tx *store.Tx) error {
		clock, err := tx.Clock()
		sequence = clock.Sequence
		return err
	})
	if err != nil {
		c.Fatal(err)
	}
	return sequence
}

// routed gives alice $net and $sub (10.0.0.0/24) behind $router, whose $interface is on
// $sub and whose gateway is on $public.
func routed(t *testing.T) *cloud { return newCloud(t).route() }

func (c *cloud) route() *cloud {
	c.make("public", "admin", "networks", `'router:external':true,'provider:network_type':'flat','provider:physical_network':'wan'`)
	c.make("publicsub", "admin", "subnets", `'network_id':'$public','ip_version':4,'cidr':'203.0.113.0/24'`)
	c.make("net", "alice", "networks", ``)
	c.make("sub", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.make("router", "alice", "routers", `'external_gateway_info':{'network_id':'$public'}`)
	c.ids["interface"] = c.expect(200, "alice", "PUT routers/$router/add_router_interface", `{'subnet_id':'$sub'}`).get("port_id")
	return c
}
