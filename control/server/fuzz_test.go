package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// callSeeds has a request for each kind of call. They say $name as the tests do.
var callSeeds = map[string]string{
	"report_state":               `{'agent_type':'L3 agent','configurations':{'routers':1},'resource_versions':{'Port':['1.0']}}`,
	"get_changes":                `{'after':1,'scopes':['all','object.$net']}`,
	"tunnel_sync":                `{'tunnel_ip':'192.0.2.1','underlay_mtu':1500,'physical_networks':['wan'],'resource_versions':['1.0']}`,
	"update_device_down":         `{'ids':['$port','$theirs'],'unplugged':true}`,
	"hand_over_device":           `{'id':'$theirs','to':'h3','moves':0,'snat':{'$router':'64-70'}}`,
	"update_floatingip_statuses": `{'router_id':'$router','port_id':'$port','fip_statuses':{'$fip':'ACTIVE'}}`,
	"update_router_status":       `{'router_id':'$router','ports':{'$interface':'ACTIVE'},'firewall_groups':{'x':1}}`,
	"lend_snat_blocks":           `{'router_id':'$router','port_id':'$port','blocks':3}`,
	"pool_deployed":              `{'loadbalancer_id':'$lb','revision_number':1}`,
	"update_status":              `[{'obj_type':'vip','obj_id':'$lb','status':'ERROR'}]`,
	"update_pool_stats":          `{'counter_id':'1','listeners':[{'listener_id':'$listener'}]}`,
	"plug_vip_port":              `{'id':'$sub','resource_versions':['1.0']}`,
}

// anyFetch suits every other call.
const anyFetch = `{'id':'$port','ids':['$port','$theirs','$net','$router','$lb'],'network_id':'$net','resource_versions':['1.0']}`

// FuzzCall sends any bytes as h1's request. The server must not panic or fail in its database,
// must change nothing of another host's, and must still be able to show what it stores.
func FuzzCall(f *testing.F) {
	c := routed(f, Config{Log: slog.New(slog.DiscardHandler)})
	c.register(host{"h1", "", wan}, host{"h2", "", wan})
	c.make("port", "ports", `'network_id':'$net','binding:host_id':'h1'`)
	c.make("theirs", "ports", `'network_id':'$net','binding:host_id':'h2'`)
	c.make("fip", "floatingips", `'floating_network_id':'$public','port_id':'$port'`)
	c.make("lb", "lbaas/loadbalancers", `'vip_subnet_id':'$sub'`)
	c.make("listener", "lbaas/listeners", `'loadbalancer_id':'$lb','protocol':'TCP','protocol_port':80`)
	call(c, "h2", rpc.UpdateDeviceUp, c.named("theirs"))
	pairs := []string{"'", `"`}
	for name, id := range c.ids {
		pairs = append(pairs, "$"+name+"'", id+`"`)
	}
	expand := strings.NewReplacer(pairs...)
	for _, verb := range c.Mux.Verbs() {
		f.Add(verb, cmp.Or(callSeeds[verb], anyFetch))
		f.Add(verb, `null`)
	}
	f.Add("no_such_verb", `{}`)
	f.Fuzz(func(t *testing.T, verb, request string) {
		reply, err := c.Mux.Dispatch(t.Context(), "h1", verb, []byte(expand.Replace(request)))
		if errors.Is(err, store.ErrUnavailable) || err == nil && !json.Valid(reply) {
			t.Errorf("got %s, %v", reply, err)
		}
		c.TB = t
		if theirs := c.port("theirs"); theirs.Host != "h2" || theirs.Status != model.StatusActive {
			t.Errorf("h2's port became %+v", theirs)
		}
		c.router("router")
		c.balancer("lb")
		c.expect(http.StatusOK, "GET agents", "")
		c.expect(http.StatusOK, "GET lbaas/loadbalancers/$lb/stats", "")
		c.TB = f
	})
}

// FuzzJoin sends any bytes as a request to join. Without a token's proof, none may succeed or be the server's fault.
func FuzzJoin(f *testing.F) {
	c := newCloud(f, Config{Log: slog.New(slog.DiscardHandler)})
	for _, seed := range []string{``, `null`, `{"host":"h1","proof":"a.b","secret":"0123456789abcdefghijklmnop"}`, `{"host":"\u0000","proof":""}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		response := httptest.NewRecorder()
		c.Handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodPost, rpc.JoinPath, strings.NewReader(body)))
		if response.Code/100 != 4 {
			t.Errorf("got %d %s", response.Code, response.Body)
		}
	})
}
