package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
)

// cloud is a whole server, with a clock that only the test moves. Paths, bodies and
// expectations may say $name for the id of what make has created, and ' for ".
type cloud struct {
	testing.TB
	*Server
	settings Config
	token    string
	ids      map[string]string
	elapsed  atomic.Int64
	// features are what each host's agents report.
	features    map[string][]model.Feature
	withHAProxy []string

	mutex sync.Mutex
	casts []rpc.Change
}

func newCloud(t testing.TB, config Config) *cloud {
	t.Helper()
	c := &cloud{TB: t, ids: map[string]string{}}
	began := time.Now()
	config.StateDir = cmp.Or(config.StateDir, t.TempDir())
	config.Log = cmp.Or(config.Log, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	config.Now = func() time.Time { return began.Add(time.Duration(c.elapsed.Load())) }
	config.OnCast = func(change rpc.Change) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.casts = append(c.casts, change)
	}
	c.settings = config
	c.start()
	c.token = c.logIn(http.StatusCreated, "admin", must(c.Identity.AdminPassword(t.Context())), "admin")
	return c
}

// start starts the server, at the addresses that it had before if it has run.
func (c *cloud) start() {
	c.Helper()
	started, err := Start(c.Context(), c.settings)
	if err != nil {
		c.Fatal(err)
	}
	c.Cleanup(func() { c.check(started.Close()) })
	c.Server, c.settings.Listen = started, []string{strings.TrimPrefix(started.URL(), "http://")}
	c.settings.BusListen = strings.TrimPrefix(started.Bus.URLs("localhost")[0], "nats://")
	http.DefaultClient.CloseIdleConnections()
}

// credentialFor gives a host its credential, as neutrino join-token and an agent do together.
func (c *cloud) credentialFor(host string) rpc.Credential {
	return must(rpc.Join(c.Context(), c.URL(), must(c.Identity.JoinToken(c.Context(), time.Minute)), host))
}

func (c *cloud) caller(host string) rpc.Caller { return rpctest.Caller(c.Mux, c.Origin, host) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *cloud) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cloud) equal(what string, got any, want string) {
	c.Helper()
	if text := fmt.Sprint(got); text != c.expand(want) {
		c.Errorf("%s: got %s, want %s", what, text, c.expand(want))
	}
}

func (c *cloud) fails(err error, want string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		c.Errorf("got the error %v, want one with %q", err, want)
	}
}

func (c *cloud) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatal("timed out waiting until " + what)
		}
	}
}

var variable = regexp.MustCompile(`\$[a-z_0-9]+`)

func (c *cloud) expand(text string) string {
	return variable.ReplaceAllStringFunc(strings.ReplaceAll(text, "'", `"`), func(name string) string {
		if c.ids[name[1:]] == "" {
			panic("nothing is called " + name)
		}
		return c.ids[name[1:]]
	})
}

type reply struct {
	status int
	header http.Header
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
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	if entry, ok := object[path[0]]; ok {
		return follow(entry, path[1:])
	} else if i, err := strconv.Atoi(path[0]); err == nil && i < len(list) {
		return follow(list[i], path[1:])
	} else if path[0] != "*" {
		return "<absent>"
	}
	for i, entry := range list {
		list[i] = follow(entry, path[1:])
	}
	return list
}

// send takes a request such as "PUT ports/$p", and works out which API it is for.
func (c *cloud) send(token, request, body string, headers ...string) (reply, error) {
	method, path, _ := strings.Cut(c.expand(request), " ")
	switch {
	case strings.HasPrefix(path, "lbaas/"):
		path = "/load-balancer/v2.0/" + path
	case strings.HasPrefix(path, "v3/"):
		path = "/identity/" + path
	case !strings.HasPrefix(path, "/"):
		path = "/network/v2.0/" + path
	}
	r := must(http.NewRequestWithContext(c.Context(), method, c.URL()+path, strings.NewReader(c.expand(body))))
	r.Header.Set("X-Auth-Token", token)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(text)}, err
}

// expectAs checks a request's status, then pairs of a path in the reply and its value.
func (c *cloud) expectAs(token string, status int, request, body string, pairs ...string) reply {
	c.Helper()
	got, err := c.send(token, request, body)
	if err != nil || got.status != status {
		c.Fatalf("%s %.300s: got %d %s %v, want %d", request, body, got.status, got.text, err, status)
	}
	for pair := range slices.Chunk(pairs, 2) {
		c.equal(request+": "+pair[0], got.get(pair[0]), pair[1])
	}
	return got
}

func (c *cloud) expect(status int, request, body string, pairs ...string) reply {
	c.Helper()
	return c.expectAs(c.token, status, request, body, pairs...)
}

// singular is the key of the objects at a path, whether it names them all or one.
func singular(path string) string {
	parts := slices.DeleteFunc(strings.Split(path, "/"), variable.MatchString)
	return strings.NewReplacer("-", "_", "policie", "policy").Replace(strings.TrimSuffix(parts[len(parts)-1], "s"))
}

func wrap(path, attributes string) string { return "{'" + singular(path) + "':{" + attributes + "}}" }

func (c *cloud) make(name, path, attributes string) {
	c.Helper()
	c.ids[name] = c.expect(http.StatusCreated, "POST "+path, wrap(path, attributes)).get(singular(path) + ".id")
}

func (c *cloud) set(path, attributes string) {
	c.Helper()
	c.expect(http.StatusOK, "PUT "+path, wrap(path, attributes))
}

// shows checks pairs of one object's attribute and its value.
func (c *cloud) shows(path string, pairs ...string) {
	c.Helper()
	for i := 0; i < len(pairs); i += 2 {
		pairs[i] = singular(path) + "." + pairs[i]
	}
	c.expect(http.StatusOK, "GET "+path, "", pairs...)
}

func (c *cloud) logIn(status int, user, password, project string) (token string) {
	c.Helper()
	body := fmt.Sprintf(`{'auth':{'identity':{'methods':['password'],'password':{'user':{'name':'%s','password':'%s','domain':{'name':'Default'}}}},
		'scope':{'project':{'name':'%s','domain':{'id':'default'}}}}}`, user, password, project)
	return c.expectAs("", status, "POST v3/auth/tokens", body).header.Get("X-Subject-Token")
}

// tenant makes a user with a role in a project, making that too if it is new, and logs in.
func (c *cloud) tenant(user, project, role string) (token string) {
	c.Helper()
	if c.ids[project] == "" {
		c.make(project, "v3/projects", `'name':'`+project+`'`)
	}
	c.make(user, "v3/users", `'name':'`+user+`','password':'secret'`)
	c.expect(http.StatusNoContent, "PUT v3/projects/$"+project+"/users/$"+user+"/roles/"+role, "")
	return c.logIn(http.StatusCreated, user, "secret", project)
}

func call[Request, Reply any](c *cloud, host string, verb rpc.Call[Request, Reply], request Request) Reply {
	c.Helper()
	answer, err := verb.Do(c.Context(), c.caller(host), request)
	c.check(err)
	return answer
}

func (c *cloud) named(names ...string) (ids rpc.IDs) {
	for _, name := range names {
		ids.IDs = append(ids.IDs, c.expand("$"+name))
	}
	return ids
}

func (c *cloud) port(name string) model.Port {
	return call(c, "any", rpc.GetDevicesDetailsList, c.named(name))[0]
}

func (c *cloud) router(name string) model.Router {
	return call(c, "any", rpc.SyncRouters, c.named(name))[0]
}

func (c *cloud) balancer(name string) model.LoadBalancer {
	return call(c, "any", rpc.GetLogicalDevice, c.named(name))[0]
}

// host is named h1, h2 and so on.
type host struct {
	name, zone       string
	physicalNetworks []string
}

func (c *cloud) beat(hosts ...host) {
	for _, h := range hosts {
		drivers := []string{model.ProviderEBPF}
		if slices.Contains(c.withHAProxy, h.name) {
			drivers = append(drivers, model.ProviderHAProxy)
		}
		for _, agentType := range []model.AgentType{model.AgentL2, model.AgentL3, model.AgentLB} {
			call(c, h.name, rpc.ReportState, model.AgentState{
				AgentType: agentType, AvailabilityZone: h.zone, Features: c.features[h.name],
				Configurations: map[string]any{"device_drivers": drivers},
			})
		}
	}
}

// register does what hosts' agents do when they start, and names their ids $h1_l3 and so on.
func (c *cloud) register(hosts ...host) {
	c.Helper()
	for _, h := range hosts {
		address := netip.MustParseAddr("192.0.2." + h.name[1:])
		call(c, h.name, rpc.TunnelSync, rpc.Endpoint{TunnelIP: address, PhysicalNetworks: h.physicalNetworks})
		c.beat(h)
		for short, agentType := range map[string]string{"l2": "Open+vSwitch+agent", "l3": "L3+agent", "lb": "Loadbalancer+agent"} {
			c.ids[h.name+"_"+short] = c.expect(http.StatusOK, "GET agents?host="+h.name+"&agent_type="+agentType, "").get("agents.0.id")
		}
	}
	c.check(c.Schedule(c.Context()))
}

// pass moves the clock as a running server would see it, while only some hosts report.
func (c *cloud) pass(duration time.Duration, reporting ...host) {
	c.Helper()
	for step := c.Core.Config.WatchInterval(); duration > 0; duration -= step {
		c.elapsed.Add(int64(step))
		c.beat(reporting...)
		c.check(c.Schedule(c.Context()))
	}
}

// heard returns the verbs that were cast in a scope since the last call of forgetCasts.
func (c *cloud) heard(scope rpc.Scope) (verbs []rpc.Cast) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, change := range c.casts {
		if change.Scope == scope {
			verbs = append(verbs, change.Verb)
		}
	}
	return verbs
}

func (c *cloud) heardAbout(name string) []rpc.Cast { return c.heard(rpc.ObjectScope(c.ids[name])) }

func (c *cloud) forgetCasts() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.casts = nil
}

func (c *cloud) sequence() int64 {
	return call(c, "any", rpc.GetChanges, rpc.ChangesRequest{After: -1}).Cursor
}

// routed has $net and $sub (10.0.0.0/24) behind $router, whose gateway is on $public,
// on the physical network wan.
func routed(t testing.TB, config Config) *cloud {
	t.Helper()
	return newCloud(t, config).route()
}

func (c *cloud) route() *cloud {
	c.Helper()
	c.make("public", "networks", `'router:external':true,'provider:network_type':'flat','provider:physical_network':'wan'`)
	c.make("publicsub", "subnets", `'network_id':'$public','ip_version':4,'cidr':'203.0.113.0/24'`)
	c.make("net", "networks", ``)
	c.make("sub", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.make("router", "routers", withGateway)
	c.ids["interface"] = c.expect(http.StatusOK, "PUT routers/$router/add_router_interface", `{'subnet_id':'$sub'}`).get("port_id")
	return c
}

const withGateway = `'external_gateway_info':{'network_id':'$public'}`

var wan = []string{"wan"}

// connect joins a host and returns its end of the real bus, once a call has gone through.
func (c *cloud) connect(name string) (*rpc.Client, rpc.Credential) {
	c.Helper()
	credential := c.credentialFor(name)
	conn := must(rpc.Dial(credential, nil))
	c.Cleanup(conn.Close)
	client := rpc.NewClient(conn, name)
	c.eventually(name+" is answered", func() bool { return answered(client) })
	return client, credential
}

func answered(client rpc.Caller) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, err := rpc.GetServicePluginList.Do(ctx, client, rpc.None{})
	return err == nil
}
