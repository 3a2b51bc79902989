package api_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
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

// try fails t if the request causes a 5xx other than a provider's 501, if it writes although it is a read or is refused,
// or if what it writes cannot be read back.
func (z fuzzer) try(t *testing.T, admin bool, method, path, query, body string) {
	z.TB = t
	defer z.rewind()
	who, prefix := "alice", api.NetworkPrefix+"/v2.0/"
	if admin {
		who = "admin"
	}
	if strings.HasPrefix(path, "lbaas/") {
		prefix = api.LoadBalancerPrefix + "/v2.0/"
	} else if strings.HasPrefix(path, api.KeyManagerPrefix) {
		prefix = ""
	}
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", strings.NewReader(z.substitute(body)))
	r.Method, r.URL.Path, r.URL.RawQuery = method, prefix+z.substitute(path), z.substitute(query)
	before := z.sequence()
	got := z.serve(r, who)
	wrote := z.sequence() != before
	onlyReads := method == http.MethodGet && !strings.HasPrefix(path, "security-group") // A list makes a project's default group.
	if got.status >= 500 && got.status != http.StatusNotImplemented || wrote && (got.status >= 400 || onlyReads) {
		t.Fatalf("got %d %s; wrote: %t", got.status, got.text, wrote)
	}
	if !wrote {
		return
	}
	for _, s := range samples {
		if !strings.HasPrefix(path, s.path) && s.path != "ports" {
			continue
		}
		if listed := z.send("admin", "GET "+s.path, ""); listed.status >= 500 {
			t.Fatalf("afterwards %s is %d %s", s.path, listed.status, listed.text)
		}
	}
}

// writes are requests, most of them valid, of the endpoints that read a body.
func (z fuzzer) writes() (all []attempt) {
	for _, endpoint := range z.handler.Routes {
		// Every collection's tags are the same code, and the samples make better updates.
		skipped := strings.Contains(endpoint.Path, "/tags") && !strings.Contains(endpoint.Path, "/ports/") || strings.HasSuffix(endpoint.Path, "/{id}")
		if !skipped && (endpoint.Method == http.MethodPost || endpoint.Method == http.MethodPut) {
			all = append(all, attemptAt(endpoint))
		}
	}
	for _, s := range samples {
		all = append(all, attempt{request: "PUT " + s.path + "/$" + specAt(s.path).Singular, body: wrap(s.path, s.attributes)})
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

var scalar = regexp.MustCompile(`:('[^']*'|\w+)[,}]`)

// FuzzValues changes one value in a valid body. Unlike most changes to its bytes, that gets past the decoder.
func FuzzValues(f *testing.F) {
	z := newFuzzer(f)
	writes := z.writes()
	for i, value := range append([]string{"65535", "10.0.0.0/31", "10.0.0.255", "fd00::1", "1:65535", "$net", "$interface", "$port", "UDP"}, awkwardValues...) {
		f.Add(uint8(3*i), uint8(i), value)
	}
	f.Fuzz(func(t *testing.T, route, position uint8, value string) {
		a := writes[int(route)%len(writes)]
		body := strings.ReplaceAll(a.body, "'", `"`)
		if !json.Valid([]byte(value)) {
			quoted, _ := json.Marshal(value)
			value = string(quoted)
		}
		if found := scalar.FindAllStringSubmatchIndex(a.body, -1); len(found) > 0 {
			at := found[int(position)%len(found)]
			body = body[:at[2]] + value + body[at[3]:]
		}
		method, path, _ := strings.Cut(a.request, " ")
		t.Log(method, path, body)
		z.try(t, true, method, path, "", body)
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
	for i, endpoint := range z.handler.Routes {
		_, path, _ := strings.Cut(attemptAt(endpoint).request, " ")
		switch {
		case strings.Contains(path, "/tags") && !strings.HasPrefix(path, "ports/"):
		case endpoint.Method == http.MethodDelete:
			f.Add(uint8(1), false, path, "cascade=true")
		case endpoint.Method == http.MethodGet && strings.Contains(path, "$"):
			f.Add(uint8(0), true, path, "fields=id")
		case endpoint.Method == http.MethodGet:
			f.Add(uint8(0), i%2 == 0, path, queries[i%len(queries)])
		}
	}
	for _, query := range queries {
		f.Add(uint8(0), true, "ports", query)
	}
	f.Fuzz(func(t *testing.T, method uint8, admin bool, path, query string) {
		z.try(t, admin, methods[int(method)%len(methods)], path, query, "")
	})
}
