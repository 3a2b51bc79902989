package api_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/control/api"
)

// fuzzer sends each input to the same world. Inputs say $name for an object's id, so that a
// saved one means the same in every run.
type fuzzer struct {
	*cloud
	rewind func()
}

func newFuzzer(f *testing.F) fuzzer {
	c := openCloud(f, filepath.Join(f.TempDir(), "db")).route().furnish()
	return fuzzer{c, c.checkpoint()}
}

func (z fuzzer) substitute(text string) string {
	return variable.ReplaceAllStringFunc(text, func(name string) string {
		if id, known := z.ids[name[1:]]; known {
			return id
		}
		return name
	})
}

// try fails t if the request causes a 5xx, if it writes although it is a read or is refused,
// or if what it writes cannot be read back.
func (z fuzzer) try(t *testing.T, admin bool, method, path, query, body string) {
	z.TB = t
	defer z.rewind()
	who, prefix := "alice", api.NetworkPrefix
	if admin {
		who = "admin"
	}
	if strings.HasPrefix(path, "lbaas/") {
		prefix = api.LoadBalancerPrefix
	}
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", strings.NewReader(z.substitute(body)))
	r.Method, r.URL.Path, r.URL.RawQuery = method, prefix+"/v2.0/"+z.substitute(path), z.substitute(query)
	before := z.sequence()
	got := z.serve(r, who)
	wrote := z.sequence() != before
	onlyReads := method == http.MethodGet && !strings.HasPrefix(path, "security-group") // A list makes a project's default group.
	if got.status >= 500 || wrote && (got.status >= 400 || onlyReads) {
		t.Fatalf("got %d %s; wrote: %t", got.status, got.text, wrote)
	}
	if !wrote {
		return
	}
	for _, s := range samples {
		if listed := z.send("admin", "GET "+s.path, ""); listed.status >= 500 {
			t.Fatalf("afterwards %s is %d %s", s.path, listed.status, listed.text)
		}
	}
}

// writes are a valid request of every endpoint that reads a body, and an update of every
// attribute that a sample sets.
func (z fuzzer) writes() (all []attempt) {
	for _, endpoint := range z.handler.Endpoints() {
		if endpoint.Method == http.MethodPost || endpoint.Method == http.MethodPut {
			all = append(all, attemptAt(endpoint))
		}
	}
	for _, s := range samples {
		object := "PUT " + s.path + "/$" + specAt(s.path).Singular
		all = append(all, attempt{request: object, body: wrap(s.path, s.attributes)}, attempt{request: object, body: wrap(s.path, `'description':'x'`)})
	}
	return append(all,
		attempt{request: "POST ports", body: `{'ports':[{'network_id':'$net'},{'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.99'}]}]}`},
		attempt{request: "POST subnets", body: `{'subnet':{'network_id':'$net','ip_version':6,'cidr':'fd00::/64','ipv6_address_mode':'slaac','ipv6_ra_mode':'slaac'}}`},
		attempt{request: "PUT subnets/$sub", body: `{'subnet':{'gateway_ip':'10.0.0.1','allocation_pools':[{'start':'10.0.0.2','end':'10.0.0.200'}]}}`},
		attempt{request: "PUT ports/$port", body: `{'port':{'fixed_ips':[{'ip_address':'10.0.0.2'}],'binding:host_id':'h1','binding:profile':{'a':[1]}}}`},
		attempt{request: "POST lbaas/loadbalancers", body: `{'loadbalancer':{'vip_subnet_id':'$sub','listeners':[{'protocol':'UDP','protocol_port':53,
			'default_pool':{'protocol':'UDP','lb_algorithm':'SOURCE_IP','members':[{'address':'10.0.0.9','protocol_port':53}]}}]}}`},
	)
}

func FuzzBodies(f *testing.F) {
	z := newFuzzer(f)
	writes := z.writes()
	for i, a := range writes {
		f.Add(uint8(i), i%2 == 0 || a.adminOnly, strings.ReplaceAll(a.body, "'", `"`))
	}
	f.Fuzz(func(t *testing.T, route uint8, admin bool, body string) {
		method, path, _ := strings.Cut(writes[int(route)%len(writes)].request, " ")
		t.Log(method, path)
		z.try(t, admin, method, path, "", body)
	})
}

func FuzzPathsAndQueries(f *testing.F) {
	z := newFuzzer(f)
	methods := []string{http.MethodGet, http.MethodDelete, http.MethodPut, http.MethodPost}
	queries := []string{
		"name=x&name=&id=$port&tenant_id=alpha", "limit=1&marker=$network&page_reverse=True", "sort_key=name&sort_dir=desc&fields=id",
		"sort=created_at:asc,id", "tags=x,y&not-tags-any=z", "admin_state_up=False&changed_since=2001-01-01T00:00:00",
		"fixed_ips=ip_address=10.0.0.2&fixed_ips=subnet_id=$sub&mac_address=02:00:00:00:00:01", "ip_version=4&cidr=10.0.0.0/24",
	}
	for _, endpoint := range z.handler.Endpoints() {
		_, path, _ := strings.Cut(attemptAt(endpoint).request, " ")
		switch {
		case endpoint.Method == http.MethodDelete:
			f.Add(uint8(1), false, path, "cascade=true")
		case endpoint.Method == http.MethodGet && strings.Contains(path, "$"):
			f.Add(uint8(0), true, path, "fields=id")
		case endpoint.Method == http.MethodGet:
			for i, query := range queries {
				f.Add(uint8(0), i%2 == 0, path, query)
			}
		}
	}
	f.Fuzz(func(t *testing.T, method uint8, admin bool, path, query string) {
		z.try(t, admin, methods[int(method)%len(methods)], path, query, "")
	})
}
