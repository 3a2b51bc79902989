package core_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

var (
	admin = engine.System
	alice = engine.Caller{ProjectID: "alpha", Roles: []string{engine.RoleMember}}
	bob   = engine.Caller{ProjectID: "beta", Roles: []string{engine.RoleMember}}
)

// fixture is the rules on a real store, with a clock that only the test moves. Attributes
// are JSON with ' for ", and say $name for the id of the object that was created with that name.
type fixture struct {
	*testing.T
	*core.Core
	now time.Time
	ids map[string]string
	// logged is the latest write that logged anything.
	logged []rpc.Change
	hosts  int
	// written is the transaction of the latest request.
	written *store.Tx
}

func newFixture(t *testing.T, config core.Config) *fixture {
	t.Parallel()
	return openFixture(t, config)
}

func openFixture(t *testing.T, config core.Config) *fixture {
	database := must(store.Open(t.Context(), filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { _ = database.Close() })
	f := &fixture{T: t, Core: must(core.New(database, config)), now: time.Now(), ids: map[string]string{}}
	f.Now = func() time.Time { return f.now }
	database.OnCommit(func(changes []rpc.Change) { f.logged = changes })
	return f
}

// routed gives alice $net and $sub (10.0.0.0/24) behind $router, whose gateway is on $public.
func routed(t *testing.T, config core.Config) *fixture { return newFixture(t, config).route() }

func (f *fixture) route() *fixture {
	create(f, admin, core.Networks, "public", `'router:external':true,'provider:network_type':'flat','provider:physical_network':'wan'`)
	create(f, admin, core.Subnets, "publicsub", `'network_id':'$public','ip_version':4,'cidr':'203.0.113.0/24'`)
	create(f, alice, core.Networks, "net", ``)
	create(f, alice, core.Subnets, "sub", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	create(f, alice, core.Routers, "router", `'external_gateway_info':{'network_id':'$public'}`)
	f.check(f.act(alice, "PUT routers/{id}/add_router_interface", "router", `'subnet_id':'$sub'`))
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// equal prints a value with objects' names for their ids.
func (f *fixture) equal(what string, got any, want string) {
	f.Helper()
	text := fmt.Sprint(got)
	for name, id := range f.ids {
		text = strings.ReplaceAll(text, id, name)
	}
	if text != want {
		f.Errorf("%s:\n got %s\nwant %s", what, text, want)
	}
}

func (f *fixture) refused(err error, errorType string) {
	f.Helper()
	if refusal, ok := errors.AsType[*engine.Error](err); !ok || refusal.Type != errorType {
		f.Errorf("got the error %v, want a %s", err, errorType)
	}
}

// expectLog compares the latest entries of the change log, in their order. Each is written "verb id@scope".
func (f *fixture) expectLog(want ...string) {
	f.Helper()
	var got []string
	for _, c := range f.logged {
		got = append(got, fmt.Sprintf("%s %s@%s", c.Verb, c.ID, strings.TrimPrefix(string(c.Scope), "object.")))
	}
	f.logged = nil
	f.equal("the change log", strings.Join(got, ", "), strings.Join(want, ", "))
}

func (f *fixture) input(attributes string) (given engine.Input) {
	for name, id := range f.ids {
		attributes = strings.ReplaceAll(attributes, "'$"+name+"'", "'"+id+"'")
	}
	decoder := json.NewDecoder(strings.NewReader("{" + strings.ReplaceAll(attributes, "'", `"`) + "}"))
	decoder.UseNumber()
	f.check(decoder.Decode(&given))
	return given
}

// tryCreate takes "parent/name" for an object of a nested collection.
func tryCreate[T any](f *fixture, who engine.Caller, r *engine.Resource[T], name, attributes string) (object *T, err error) {
	parent, name := filepath.Split(name)
	err = f.Write(f.Context(), who, func(tx *core.Tx) error {
		object, err = r.CreateFrom(tx, f.ids[strings.TrimSuffix(parent, "/")], f.input(attributes))
		return err
	})
	if err == nil {
		f.ids[name] = r.ID(object)
	}
	return object, err
}

func create[T any](f *fixture, who engine.Caller, r *engine.Resource[T], name, attributes string) *T {
	f.Helper()
	object, err := tryCreate(f, who, r, name, attributes)
	f.check(err)
	return object
}

func refuseCreate[T any](f *fixture, errorType string, who engine.Caller, r *engine.Resource[T], attributes string) {
	f.Helper()
	_, err := tryCreate(f, who, r, "refused", attributes)
	f.refused(err, errorType)
}

func get[T any](f *fixture, r *engine.Resource[T], name string) *T {
	return read(f, func(tx *core.Tx) (*T, error) { return r.Get(tx, f.ids[name]) })
}

func read[T any](f *fixture, get func(*core.Tx) (T, error)) (value T) {
	f.check(f.Read(f.Context(), admin, func(tx *core.Tx) (err error) {
		value, err = get(tx)
		return err
	}))
	return value
}

// request runs a write whose path names an object.
func (f *fixture) request(who engine.Caller, name string, handle func(*core.Tx) error) error {
	return f.Write(f.Context(), who, func(tx *core.Tx) error {
		f.written = tx.Tx
		tx.PathValue = func(string) string { return f.ids[name] }
		return handle(tx)
	})
}

func (f *fixture) update(who engine.Caller, c engine.Collection, name, attributes string) error {
	return f.request(who, name, func(tx *core.Tx) error {
		_, err := c.UpdateObject(tx, f.input(attributes))
		return err
	})
}

func (f *fixture) remove(who engine.Caller, c engine.Collection, name string) error {
	return f.request(who, name, c.DeleteObject)
}

// act runs a registered route on an object.
func (f *fixture) act(who engine.Caller, pattern, name, attributes string) error {
	for _, route := range f.Routes {
		if route.Method+" "+route.Path == pattern {
			return f.request(who, name, func(tx *core.Tx) error {
				tx.Body = f.input(attributes)
				_, err := route.Handle(tx)
				return err
			})
		}
	}
	panic("no route is registered as " + pattern)
}

// addHost registers a host with an L3 agent.
func (f *fixture) addHost(name, zone string, physicalNetworks ...string) {
	f.hosts++
	endpoint := rpc.Endpoint{TunnelIP: netip.AddrFrom4([4]byte{192, 0, 2, byte(f.hosts)}), PhysicalNetworks: physicalNetworks}
	f.check(f.Write(f.Context(), admin, func(tx *core.Tx) error { return core.SyncTunnel(tx, name, endpoint) }))
	f.heartbeat(name, zone)
}

func (f *fixture) heartbeat(host, zone string) {
	_, _, err := f.CreateOrUpdateAgent(f.Context(), host, model.AgentState{AgentType: model.AgentL3, AvailabilityZone: zone})
	f.check(err)
}
